#include "runtime/src/cpu/xla/split.h"

#include <cstdlib>
#include <tuple>

#include "layouts/tile_budget.h"
#include "runtime/src/cpu/xla/walk.h"

namespace halmoe::internal::xla {
namespace {

/// Cores that write closer together than this fight over cache lines and prefetchers.
constexpr int64_t kShortestPartBytes = 2048;

/// Where nothing is repeated in each part, more parts than cores even out the load.
constexpr int kPartsPerThread = 4;

/// While the operand stays in cache, one core on the scalar path outruns fewer than this many that
/// each sift the indices.
constexpr int kPartsToBeatScalarPath = 4;
constexpr int64_t kCachedOperandBytes = int64_t{16} << 20;

/// One axis, cut into parts for the cores.
struct Split {
  enum class Kind : std::uint8_t { starts, window, batch };

  Kind kind = Kind::batch;
  int level = 0;
  int64_t size = 1;
  int64_t parts = 1;
  int64_t step_bytes = 0;
};

/// Prefers to keep every core busy; then loops, which share the work evenly whatever the indices
/// are; then the axis that leaves the longest stretches of memory in one part.
Split best_split(const Transfer& t, const Mover& mover, int threads) {
  const int64_t window_bytes = saturating_product(t.window.iterations(), mover.unit_bytes());
  // An index vector costs about as much as moving this much.
  constexpr int kVectorBytes = 16;
  const int64_t worthwhile =
      saturating_product(t.batch.iterations(), window_bytes + kVectorBytes) / layouts::kTileBudget;
  Split best;
  if (threads == 1 || worthwhile < 2) return best;
  const auto merit = [&](const Split& s) {
    return std::tuple(std::min<int64_t>(s.parts, threads), s.kind != Split::Kind::starts,
                      s.step_bytes);
  };
  const auto consider = [&](Split::Kind kind, int level, int64_t size, int64_t step, int64_t most) {
    const int64_t step_bytes = std::abs(step) * mover.unit_bytes();
    int64_t parts = std::min({size, most, worthwhile, size * step_bytes / kShortestPartBytes});
    if (parts > threads) parts -= parts % threads;
    const Split split{kind, level, size, parts, step_bytes};
    if (parts > 1 && merit(split) > merit(best)) best = split;
  };
  for (const auto& [kind, nest] :
       {std::pair(Split::Kind::batch, &t.batch), std::pair(Split::Kind::window, &t.window)}) {
    for (int level = 0; level < nest->depth(); ++level) {
      const Loop& loop = (*nest)[level];
      if (!loop.is_disjoint) continue;
      consider(kind, level, loop.size, mover.written(loop.step), kPartsPerThread * threads);
    }
  }
  // Each such part reads every index vector, which soon outweighs its share of small windows.
  const int64_t most = std::min<int64_t>(threads, 4 + window_bytes / kVectorBytes);
  if (most < kPartsToBeatScalarPath && has_scalar_path(t, mover) &&
      t.components()[0].owned.size() * mover.unit_bytes() <= kCachedOperandBytes) {
    return best;
  }
  for (int entry = 0; entry < t.component_count; ++entry) {
    const Component& c = t.components()[entry];
    const int64_t step = mover.written(t.window[c.axis].step);
    if (!t.window[c.axis].is_disjoint) {
      consider(Split::Kind::starts, entry, c.owned.size(), step, most);
    }
  }
  return best;
}

Transfer part_of(Transfer t, const Split& split, int64_t part) {
  const Range range{split.size * part / split.parts, split.size * (part + 1) / split.parts};
  if (split.kind == Split::Kind::starts) {
    Component& c = t.components()[split.level];
    c.owned = range;
    c.kept = {std::max(c.kept.begin, range.begin - c.window + 1), std::min(c.kept.end, range.end)};
    c.may_cut = c.window > 1;
  } else {
    Loop& loop = (split.kind == Split::Kind::batch ? t.batch : t.window)[split.level];
    t.origin = t.origin + loop.step * range.begin;
    loop.size = range.size();
  }
  return t;
}

}  // namespace

void run(const Executor& executor, const Transfer& transfer, const Mover& mover) {
  const Split split = best_split(transfer, mover, executor.threads());
  if (split.parts == 1) return walk(transfer, mover);
  executor.parallel(split.parts,
                    [&](int64_t part, int) { walk(part_of(transfer, split, part), mover); });
}

void copy_box(const Executor& executor, const Dims& shape, const Strided& from, const Strided& to) {
  Transfer t{.origin = {.operand = to.origin, .sequence = from.origin}};
  for (int axis = 0; axis < shape.size(); ++axis) {
    t.window.push_back({.size = shape[axis],
                        .step = {.operand = to.strides[axis], .sequence = from.strides[axis]},
                        .is_disjoint = true});
  }
  run(executor, t, Mover(executor, ReduceMode::replace, Direction::to_operand, to, from));
}

}  // namespace halmoe::internal::xla
