// Which depths of a record each lane of a quad has. See layouts/records.h.
#pragma once

#include "generators/algorithms/gpu/work.h"
#include "layouts/records.h"

namespace halmoe::algorithms::records {

using namespace layouts::cuda;

/// Weight `half` of pair `pair` of lane `place` of a quad.
struct LanePlace {
  Expr place, pair, half;

  /// Counts the lane's weights.
  [[nodiscard]] Expr weight() const { return 2 * pair + half; }
};

enum class DepthOrder : std::uint8_t {
  by_pair,  ///< As tensor cores take them.
  /// The last two lanes start in the middle of theirs, so that a quad reads its activations from
  /// different banks of shared memory.
  by_lane,
};

constexpr DepthOrder order_of(const RecordLayout& layout) {
  return layout.codes.has_grid() ? DepthOrder::by_lane : DepthOrder::by_pair;
}

inline Expr depth_of(DepthOrder order, const LanePlace& at) {
  if (order == DepthOrder::by_pair) return 8 * at.pair + 2 * at.place + at.half;
  const Expr pair = (at.pair + at.place / 2 * (kLanePairs / 2)) % kLanePairs;
  return at.place * kLaneDepth + 2 * pair + at.half;
}

/// `depth` may count through several records.
inline LanePlace place_of(DepthOrder order, const Expr& depth) {
  if (order == DepthOrder::by_pair)
    return {depth / 2 % kQuadLanes, depth / 8 % kLanePairs, depth % 2};
  const Expr place = depth / kLaneDepth % kQuadLanes;
  return {place, (depth / 2 + place / 2 * (kLanePairs / 2)) % kLanePairs, depth % 2};
}

/// Of activations (pair of depths, row), those that meet a codebook format's weights in the order
/// in which tensor cores take them.
inline Func reorder_depths(const Func& x) {
  constexpr int kWords = kRecordDepth / 2;
  const Var word("word");
  const Var row("row");
  const Expr depth = depth_of(DepthOrder::by_lane, place_of(DepthOrder::by_pair, 2 * word));
  Func out("reordered");
  out(word, row) = x(word / kWords * kWords + depth / 2, row);
  return out;
}

}  // namespace halmoe::algorithms::records
