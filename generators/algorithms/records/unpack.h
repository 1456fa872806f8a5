// One matrix's records back into rows, as safetensors checkpoints store them.
#pragma once

#include "generators/algorithms/records/exact.h"

namespace halmoe::algorithms::records {

struct UnpackRecords {
  Var byte{"byte"}, row{"row"};
  /// (byte, row). `zeros` are all 0 for a layout that has none.
  Func codes{"row_codes"}, scales{"row_scales"}, zeros{"row_zeros"};
};

/// For a layout with codes of 4 or 8 bits, and one level of scales. Row r is column r.
inline UnpackRecords unpack_records(Packing packing, const Func& records) {
  UnpackRecords s;
  const RecordLayout& layout = layout_of(packing);
  const Expr column = s.row % kRecordColumns;
  const auto record = [&](const Expr& step) {
    return record_at(packing, records, s.row / kRecordColumns, step, 0);
  };
  // Signed bytes were packed with 128 added.
  const bool is_signed = layout.codes.bits == 8 && layout.codes.book == Codebook::linear;
  const auto as_stored = [&](const Expr& bits) {
    return cast<uint8_t>(bits ^ (is_signed ? 0x80 : 0));
  };

  const auto code = [&](const Expr& depth) {
    return record(depth / kRecordDepth).code(column, place_of(order_of(layout), depth));
  };
  s.codes(s.byte, s.row) = as_stored(
      layout.codes.bits == 8 ? code(s.byte) : code(2 * s.byte) | (code(2 * s.byte + 1) << 4));

  const auto number = [&](Factor of_group, Factor of_block) {
    const Factor factor = layout.has_groups() ? of_group : of_block;
    const int bytes = bytes_of(layout.scales.numbers[factor]);
    const int groups = layout.groups_of(factor);
    const Expr bits =
        record(s.byte / bytes / groups).number(factor, column, s.byte / bytes % groups);
    return bits >> cast<uint32_t>(s.byte % bytes * 8);
  };
  s.scales(s.byte, s.row) = cast<uint8_t>(number(layouts::kGroupScale, layouts::kBlockScale));
  s.zeros(s.byte, s.row) = layout.scales.has_zero_points
                               ? as_stored(number(layouts::kGroupOffset, layouts::kBlockOffset))
                               : cast<uint8_t>(0);
  return s;
}

}  // namespace halmoe::algorithms::records
