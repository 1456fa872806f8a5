// Software prefetch, as lowering passes. Halide 21's directive will not do: it steps in bytes where
// it means elements, and it asks for lines as non-temporal, which on Intel's cores skips L2 and
// costs a third of the bandwidth.
#pragma once

#include <Halide.h>

#include <set>
#include <string>
#include <utility>

namespace halmoe::schedules::cpu {

using namespace Halide;

/// Bytes [first, first + count) of some runs of memory, counted without the gaps between them. All
/// five are int64.
struct Upcoming {
  Expr address, run, gap, first, count;
};

// The passes rely on how this release represents loops and emits calls.
#if HALIDE_VERSION_MAJOR == 21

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

#endif

}  // namespace halmoe::schedules::cpu
