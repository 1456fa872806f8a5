// Software prefetch, as lowering passes. Halide 21's directive will not do: it steps in bytes where
// it means elements, and it asks for lines as non-temporal, which on Intel's cores skips L2 and
// costs a third of the bandwidth.
#pragma once

#include <Halide.h>

#include <limits>
#include <ranges>
#include <set>
#include <string>
#include <utility>

#include "schedules/passes/amx.h"

namespace halmoe::schedules::passes {

/// Bytes [first, first + count) of some runs of memory, counted without the gaps between them. All
/// five are int64.
struct Upcoming {
  Expr address, run, gap, first, count;
};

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
  /// An innermost loop with more than `most_stores` is left as it is.
  FetchAhead(std::string buffer, Expr bytes, Cache cache = Cache::first,
             int most_stores = std::numeric_limits<int>::max())
      : buffer_(std::move(buffer)),
        bytes_(std::move(bytes)),
        cache_(cache),
        most_stores_(most_stores) {}

 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    const ir::ScopedValue<Indices> in_this_loop(asked_for_, {});
    const ir::ScopedValue<int> in_this_step(stores_, 0);
    const int loops = ++loops_seen_;
    const ir::Stmt fetching = IRMutator::visit(loop);
    return loops == loops_seen_ && stores_ > most_stores_ ? loop : fetching;
  }

  ir::Stmt visit(const ir::Store* store) override {
    ++stores_;
    return IRMutator::visit(store);
  }

  Expr visit(const ir::Load* load) override {
    const auto* ramp = load->index.as<ir::Ramp>();
    // Unrolled rows repeat a load. LLVM merges those, but would keep each one's prefetch.
    if (load->name != buffer_ || ramp == nullptr || !asked_for_.insert(ramp->base).second) {
      return IRMutator::visit(load);
    }
    const Expr address = reinterpret<int64_t>(ir::Variable::make(Handle(), buffer_)) +
                         ramp->base * load->type.bytes() + bytes_;
    return ir::Call::make(load->type, ir::Call::return_second, {prefetch(address, cache_), load},
                          ir::Call::Intrinsic);
  }

 private:
  std::string buffer_;
  Expr bytes_;
  Cache cache_;
  int most_stores_;
  Indices asked_for_;
  int stores_ = 0;
  int loops_seen_ = 0;
};

/// Where a tile is loaded, in the loop over the depth.
struct TileStep {
  Expr step, steps;
};

class FetchTilesAhead : public ir::IRMutator {
 public:
  /// Gives the bytes from a tile to the one that is fetched beside it.
  using Distance = std::function<Expr(const TileStep&)>;

  FetchTilesAhead(std::string buffer, Cache cache, Expr is_wanted, Distance distance)
      : buffer_(std::move(buffer)),
        cache_(cache),
        is_wanted_(std::move(is_wanted)),
        distance_(std::move(distance)) {}

 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    const ir::ScopedValue<TileStep> in_this_loop(
        at_, {ir::Variable::make(Int(32), loop->name) - loop->min, loop->extent});
    return IRMutator::visit(loop);
  }

  ir::Stmt visit(const ir::Store* store) override {
    const ir::Call* load = tile_load_in(store);
    if (load == nullptr || !ir::expr_uses_var(load->args[kTileBuffer], buffer_)) return store;
    const Expr first =
        reinterpret<int64_t>(load->args[kTileBuffer]) + load->args[kTileOffset] + distance_(at_);
    std::vector<ir::Stmt> rows(layouts::kAmxTileSide);
    for (int row = 0; row < std::ssize(rows); ++row) {
      rows[row] = ir::Evaluate::make(prefetch(first + row * load->args[kTileStride], cache_));
    }
    return ir::Block::make(store, ir::IfThenElse::make(is_wanted_, ir::Block::make(rows)));
  }

 private:
  std::string buffer_;
  Cache cache_;
  Expr is_wanted_;
  Distance distance_;
  TileStep at_;
};

class FetchMeanwhile : public ir::IRMutator {
 public:
  FetchMeanwhile(Upcoming upcoming, bool has_long_steps)
      : upcoming_(std::move(upcoming)), has_long_steps_(has_long_steps) {}

 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    const Expr extent = cast<int64_t>(loop->extent);
    const Expr within = ir::Variable::make(Int(32), loop->name) - loop->min;
    const ir::ScopedValue<Expr> step(step_, step_ * extent + within);
    const ir::ScopedValue<Expr> steps(steps_, steps_ * extent);
    const int loops = ++loops_seen_;
    ir::Stmt body = mutate(loop->body);
    const auto around = [&](const ir::Stmt& statement) {
      return ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                           loop->partition_policy, loop->device_api, statement);
    };
    if (loops != loops_seen_) return around(body);

    // In fixed point, and named outside the loop, so that it is left with no division.
    std::vector<std::pair<std::string, Expr>> invariants;
    const auto invariant = [&](const Expr& value) {
      return ir::Variable::make(Int(64),
                                invariants.emplace_back(ir::unique_name('f'), value).first);
    };
    const auto ratio = [](const Expr& a, const Expr& b) {
      return ((a << kBits) + b - 1) / max(b, 1);
    };
    const Expr one(int64_t{1});
    const Expr lines =
        has_long_steps_ ? invariant((upcoming_.count / kLine + steps_ - 1) / max(steps_, 1)) : one;
    const Expr rate =
        invariant(min(ratio(upcoming_.count, steps_ * lines), (one * kLine) << kBits));
    const Expr runs_per_byte = invariant(ratio(one, upcoming_.run));

    const std::string line = ir::unique_name("line");
    const Expr share = step_ * lines + ir::Variable::make(Int(32), line);
    const Expr byte = upcoming_.first + ((share * rate) >> kBits);
    const Expr address =
        upcoming_.address + byte + ((byte * runs_per_byte) >> kBits) * upcoming_.gap;
    const ir::Stmt fetch =
        ir::For::make(line, 0, cast<int>(lines), ir::ForType::Serial, Partition::Never,
                      DeviceAPI::None, ir::Evaluate::make(prefetch(address, Cache::second)));
    ir::Stmt nest = around(ir::Block::make(fetch, body));
    for (const auto& [name, value] : std::views::reverse(invariants))
      nest = ir::LetStmt::make(name, value, nest);
    return nest;
  }

 private:
  static constexpr int kBits = 32;
  static constexpr int kLine = 64;

  Upcoming upcoming_;
  bool has_long_steps_;
  Expr step_{int64_t{0}};
  Expr steps_{int64_t{1}};
  int loops_seen_ = 0;
};

}  // namespace halmoe::schedules::passes
