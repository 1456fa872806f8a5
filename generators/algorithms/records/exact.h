// Records in float32 arithmetic, for any card: widened, and multiplied.
#pragma once

#include "generators/algorithms/records/codes.h"
#include "layouts/record_tiles.h"

namespace halmoe::algorithms::records {

/// The word of a record, from (word of all slabs, step, slot).
inline Record record_at(Packing packing, const Func& records, const Expr& slab, const Expr& step,
                        const Expr& slot, const Func& grid = {}) {
  const auto word = [=](const Expr& index) {
    return records(slab * layout_of(packing).words() + index, step, slot);
  };
  return {packing, word, grid};
}

struct WidenRecords {
  Var depth{"depth"}, row{"row"}, expert{"expert"};
  Func values{"values"}, out{"widened"};
};

/// Row r is column `column_of(r)`, times its factor.
inline WidenRecords widen_records(Packing packing, const Func& records, const Func& grid,
                                  const Func& column_of, const Func& column_factors, DType to) {
  WidenRecords s;
  const Expr column = column_of(s.row);
  const Record record =
      record_at(packing, records, column / kRecordColumns, s.depth / kRecordDepth, s.expert, grid);
  const LanePlace at = place_of(order_of(layout_of(packing)), s.depth);
  const Expr in_slab = column % kRecordColumns;
  Expr value = record.weight(in_slab, at, record.factors(in_slab, at));
  if (layout_of(packing).has_column_factors()) value *= column_factors(column, s.expert);
  s.values(s.depth, s.row, s.expert) = narrow(to, value);
  s.out(s.depth, s.row, s.expert) = s.values(s.depth, s.row, s.expert);
  return s;
}

/// A thread has the codes that the layout gives a lane, so four threads share a column's sum.
struct ExactMatmul {
  Var column{"column"}, row{"row"}, thread{"thread"}, work{"work"};
  Var half{"half"}, pair{"pair"}, group{"group"}, step{"step"};
  Func factors{"factors"};  ///< (column, group, step, thread, work)
  Func weights{"weights"};  ///< (column, half, pair, step, thread, work)
  RDom term;  ///< (half, pair of a group, group, step). With a grid, a group is an octet.
  Func partial{"partial"};  ///< (column, row, thread, work)
  RDom stored;              ///< (column of the tile, row, work)
  Func out{"stored_sums"};

  /// `record` and `is_multiplied` depend on `work`, and the first on `thread` and `step` too. `x`
  /// is (depth, row, work).
  void multiply(const RecordLayout& layout, const Record& record, const Func& x, const Expr& steps,
                const Expr& is_multiplied) {
    const int pairs = layout.codes.has_grid() ? 4 : layout.scales.group_values / 8;
    const Expr place = thread % kQuadLanes;
    const Expr in_slab = thread % kLanes / kQuadLanes * kLaneColumns + column;
    const Factors exact = record.factors(in_slab, {place, group * pairs, 0});
    factors(column, group, step, thread, work) = Tuple(exact.scale, exact.offset);
    const auto own = factors(column, pair / pairs, step, thread, work);
    weights(column, half, pair, step, thread, work) =
        record.weight(in_slab, {place, pair, half}, {own[0], own[1]});
    term = RDom({{0, 2}, {0, pairs}, {0, kLanePairs / pairs}, {0, steps}}, "term");
    term.where(is_multiplied);
    const Expr its_pair = term.z * pairs + term.y;
    const Expr depth =
        term.w * kRecordDepth + depth_of(order_of(layout), {place, its_pair, term.x});
    partial(column, row, thread, work) +=
        weights(column, term.x, its_pair, term.w, thread, work) * x(depth, row, work);
  }

  [[nodiscard]] Expr sum(const Expr& of_tile, const Expr& its_row, const Expr& its_work) const {
    const auto part = [&](int place) -> Expr {
      const Expr holder = of_tile / kLaneColumns * kQuadLanes + place;
      return partial(of_tile % kLaneColumns, its_row, holder, its_work);
    };
    return (part(0) + part(1)) + (part(2) + part(3));
  }
};

}  // namespace halmoe::algorithms::records
