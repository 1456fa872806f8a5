// Finds each column's gain, as PairDecoder takes it, from its packed scales.
#pragma once

#include "generators/algorithms/records/exact.h"
#include "generators/algorithms/records/pair_decoder.h"

namespace halmoe::algorithms::records {

struct ColumnGains {
  Var column{"column"}, expert{"expert"};
  /// The least exponent, from 0 on, whose power of two exceeds all of a column's finite scales.
  Func bound{"bound_of_scales"};
  Func out{"column_gains"};
};

inline ColumnGains column_gains(Packing packing, const Func& records, const Expr& steps) {
  ColumnGains s;
  const RecordLayout& layout = layout_of(packing);
  const int values =
      layout.has_groups() || layout.codes.has_grid() ? layout.scales.group_values : kRecordDepth;
  const RDom at({{0, kRecordDepth / values}, {0, steps}}, "scale");
  const Record record = record_at(packing, records, s.column / kRecordColumns, at.y, s.expert);
  const Expr scale =
      record.factors(s.column % kRecordColumns, place_of(order_of(layout), at.x * values)).scale;
  const Expr biased = cast<int32_t>(readers::bits_of(reinterpret<uint32_t>(scale), 23, 8));
  s.bound(s.column, s.expert) = 0;
  s.bound(s.column, s.expert) =
      max(s.bound(s.column, s.expert), select(biased == 255, 0, biased - 126));
  const PairDecoder decoder(layout, {DType::bf16, /*is_named=*/false});
  s.out(s.column, s.expert) = decoder.gain_for(s.bound(s.column, s.expert));
  return s;
}

}  // namespace halmoe::algorithms::records
