// Software prefetch, as lowering passes. Halide 21's directive will not do: it steps in bytes where
// it means elements, and it asks for lines as non-temporal, which on Intel's cores skips L2 and
// costs a third of the bandwidth. A prefetch never faults, wherever it points.
#pragma once

#include <set>
#include <string>
#include <utility>

#include "schedules/cpu/tiles.h"

namespace halmoe::schedules::cpu {

/// How far ahead to ask for a long stream, and for each of kStreams short ones.
inline constexpr int kLongStreamLead = 2048;
inline constexpr int kShortStreamLead = 256;

/// Bytes [first, first + count) of some runs of memory, counted without the gaps between them. All
/// five are int64.
struct Upcoming {
  Expr address, run, gap, first, count;
};

namespace detail {

namespace ir = Halide::Internal;

/// LLVM's numbers for them.
enum class Cache : std::uint8_t { second = 2, first = 3 };

inline Expr prefetch(const Expr& address, Cache cache) {
  return ir::Call::make(Int(32), "llvm.prefetch.p0",
                        {reinterpret(Handle(), address), 0, static_cast<int>(cache), 1},
                        ir::Call::Extern);
}

/// Halide can call a function that returns nothing only once it has declared it for its own use.
class DeclarePrefetch : public ir::IRMutator {
 public:
  explicit DeclarePrefetch(std::string buffer) : buffer_(std::move(buffer)) {}

  using IRMutator::mutate;

  ir::Stmt mutate(const ir::Stmt& body) override {
    const Expr descriptor = ir::Variable::make(Handle(), buffer_ + ".buffer");
    const Expr own =
        ir::Call::make(UInt(8), ir::Call::prefetch, {descriptor, 0, 1, 1}, ir::Call::Intrinsic);
    return ir::Block::make(ir::Evaluate::make(own), body);
  }

 private:
  std::string buffer_;
};

class FetchAhead : public ir::IRMutator {
  using Indices = std::set<Expr, ir::IRDeepCompare>;

 public:
  FetchAhead(std::string buffer, Expr bytes)
      : buffer_(std::move(buffer)), bytes_(std::move(bytes)) {}

 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    const ir::ScopedValue<Indices> in_this_loop(asked_for_, {});
    return IRMutator::visit(loop);
  }

  Expr visit(const ir::Load* load) override {
    const auto* ramp = load->index.as<ir::Ramp>();
    // Unrolled rows repeat a load. LLVM merges those, but would keep each one's prefetch.
    if (load->name != buffer_ || ramp == nullptr || !asked_for_.insert(ramp->base).second) {
      return IRMutator::visit(load);
    }
    const Expr address = reinterpret<int64_t>(ir::Variable::make(Handle(), buffer_)) +
                         ramp->base * load->type.bytes() + bytes_;
    return ir::Call::make(load->type, ir::Call::return_second,
                          {prefetch(address, Cache::first), load}, ir::Call::Intrinsic);
  }

 private:
  std::string buffer_;
  Expr bytes_;
  Indices asked_for_;
};

class FetchMeanwhile : public ir::IRMutator {
 public:
  explicit FetchMeanwhile(Upcoming upcoming) : upcoming_(std::move(upcoming)) {}

 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    const Expr extent = cast<int64_t>(loop->extent);
    const Expr within = ir::Variable::make(Int(32), loop->name) - loop->min;
    const ir::ScopedValue<Expr> step(step_, step_ * extent + within);
    const ir::ScopedValue<Expr> steps(steps_, steps_ * extent);
    const int loops = ++loops_seen_;
    ir::Stmt body = mutate(loop->body);
    if (loops == loops_seen_) {
      body = ir::Block::make(ir::Evaluate::make(prefetch(address(), Cache::second)), body);
    }
    return ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                         loop->partition_policy, loop->device_api, body);
  }

 private:
  /// In fixed point, so that the loop is left with no division.
  [[nodiscard]] Expr address() const {
    constexpr int kBits = 32;
    constexpr int64_t kLine = 64;
    const auto ratio = [](const Expr& a, const Expr& b) { return ((a << kBits) + b - 1) / b; };
    const Expr rate = min(ratio(upcoming_.count, max(steps_, 1)), Expr(kLine << kBits));
    const Expr byte = upcoming_.first + ((step_ * rate) >> kBits);
    const Expr runs = (byte * ratio(Expr(int64_t{1}), max(upcoming_.run, 1))) >> kBits;
    return upcoming_.address + byte + runs * upcoming_.gap;
  }

  Upcoming upcoming_;
  Expr step_{int64_t{0}};
  Expr steps_{int64_t{1}};
  int loops_seen_ = 0;
};

}  // namespace detail

/// It does nothing on a target whose Registers do not prefetch.
class Prefetcher {
 public:
  /// The generator's outputs must be defined.
  explicit Prefetcher(Internal::GeneratorBase& generator)
      : pipeline_(generator.get_pipeline()),
        is_on_(registers_of(generator.context().target()).prefetches) {}

  /// Each vector load from `buffer` also asks for the line that lies `bytes` further on.
  void ahead(const ImageParam& buffer, const Expr& bytes) const {
    add<detail::FetchAhead>(buffer.name(), bytes);
    add<detail::DeclarePrefetch>(buffer.name());
  }

  /// Spreads the fetching of `upcoming` into L2 over the steps of a loop nest, a line a step at
  /// most.
  void meanwhile(const Upcoming& upcoming) const {
    add<detail::FetchMeanwhile>(upcoming);
    add<detail::DeclarePrefetch>(pipeline_.outputs().front().name());
  }

 private:
  template <class Pass>
  void add(const auto&... arguments) const {
    if (is_on_) Pipeline(pipeline_).add_custom_lowering_pass(new Pass(arguments...));
  }

  Pipeline pipeline_;
  bool is_on_;
};

}  // namespace halmoe::schedules::cpu
