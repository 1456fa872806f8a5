// Where the codes and the numbers of a record lie, and their exact values. See layouts/records.h.
#pragma once

#include <map>

#include "generators/algorithms/quantized/block_weights.h"
#include "generators/algorithms/records/grid_string.h"

namespace halmoe::algorithms::records {

using layouts::Codebook;
using layouts::Factor;
using layouts::Number;

inline constexpr int kLanes = 32;

/// The bits of a half-word that hold a small float's sign, and the lowest of its magnitude.
struct FloatPlace {
  int sign, magnitude;
};

/// Of the four e2m1 in a half-word, one lies as bfloat16 has it, and another is one shift away.
inline constexpr std::array<FloatPlace, 4> kE2m1Places{{{15, 6}, {12, 3}, {13, 0}, {14, 9}}};
inline constexpr std::array<FloatPlace, 2> kE4m3Places{{{7, 0}, {15, 8}}};

/// Whether its levels are looked up, and are no floats by themselves.
inline bool is_table(Codebook book) {
  return book != Codebook::linear && book != Codebook::e2m1 && book != Codebook::e4m3;
}

/// Where a word's bit lies once it is arranged for its decoder.
inline int arranged_bit(Codebook book, int bit) {
  const int half = bit / 16;
  const int pair = bit % 16 / 4;
  if (book == Codebook::iq4) return pair * 8 + half * 4 + bit % 4;
  if (book != Codebook::e2m1) return bit;
  const FloatPlace& place = kE2m1Places.at(pair);
  return half * 16 + (bit % 4 == 3 ? place.sign : place.magnitude + bit % 4);
}

inline Expr shifted_left(const Expr& word, int distance) {
  return distance >= 0 ? word << distance : word >> -distance;
}

inline Expr arrange(Codebook book, const Expr& word, bool is_undone = false) {
  std::map<int, uint32_t> masks;  // By the distance that their bits move.
  for (int bit = 0; bit < 32; ++bit) {
    const int from = is_undone ? arranged_bit(book, bit) : bit;
    const int to = is_undone ? bit : arranged_bit(book, bit);
    masks[to - from] |= 1U << to;
  }
  if (masks.size() == 1) return word;
  Expr moved = cast<uint32_t>(0);
  for (const auto& [distance, mask] : masks)
    moved = moved | (shifted_left(word, distance) & Expr(mask));
  return moved;
}

/// In a record, of word `word` of those that hold a column's codes for lane `place` of its quad.
inline Expr code_word(const Expr& column, const Expr& place, const Expr& word) {
  const Expr lane = column / kLaneColumns * kQuadLanes + place;
  return (word * kLanes + lane) * kLaneColumns + column % kLaneColumns;
}

inline Expr number_byte(const RecordLayout& layout, Factor factor, const Expr& column,
                        const Expr& group) {
  const int bytes = bytes_of(layout.scales.numbers[factor]);
  return 4 * layout.start_of(factor) + (group * kRecordColumns + column) * bytes;
}

/// The number that starts at `byte` of `word`.
inline Expr number_in(Number number, const Expr& word, const Expr& byte) {
  const Expr bits = word >> cast<uint32_t>(8 * byte);
  if (number == Number::f32) return reinterpret<float>(word);
  if (number == Number::i8) return cast<float>(reinterpret<int8_t>(cast<uint8_t>(bits)));
  return widen_number(number, cast(UInt(8 * bytes_of(number)), bits));
}

/// weight = scale * level + offset, or with zero points, scale * (level - offset).
struct Factors {
  Expr scale, offset;
};

/// `number` gives the value of each Factor that the layout has.
inline Factors factors_of(const RecordLayout& layout, const std::function<Expr(Factor)>& number) {
  const auto product = [&](Factor of_group, Factor of_block, float otherwise) -> Expr {
    const bool has_group = layout.scales.has(of_group);
    if (!layout.scales.has(of_block)) return has_group ? number(of_group) : otherwise;
    return has_group ? number(of_group) * number(of_block) : number(of_block);
  };
  return {product(layouts::kGroupScale, layouts::kBlockScale, 1),
          product(layouts::kGroupOffset, layouts::kBlockOffset, 0)};
}

/// The exact weights of one record, whose words `word` gives. Column factors are left out.
class Record {
 public:
  /// `grid` is a codebook format's, as layouts/record_grids.h has it.
  Record(Packing packing, Words word, Func grid)
      : packing_(packing),
        layout_(layout_of(packing)),
        word_(std::move(word)),
        grid_(std::move(grid)) {}

  [[nodiscard]] Factors factors(const Expr& column, const LanePlace& at) const {
    const int values = layout_.scales.group_values;
    Factors all = factors_of(layout_, [&](Factor factor) {
      const Expr group = is_of_group(factor) ? at.pair / (values / 8) : 0;
      const Expr byte = number_byte(layout_, factor, column, group);
      return number_in(layout_.scales.numbers[factor], word_(byte / 4), byte % 4);
    });
    if (layout_.codes.has_grid())
      all.scale = string(column, at.place).scale(all.scale, at.pair / (values / 2));
    return all;
  }

  /// In the low bits.
  [[nodiscard]] Expr number(Factor factor, const Expr& column, const Expr& group) const {
    const Expr byte = number_byte(layout_, factor, column, group);
    return word_(byte / 4) >> cast<uint32_t>(8 * (byte % 4));
  }

  [[nodiscard]] Expr weight(const Expr& column, const LanePlace& at, const Factors& factors) const {
    const Expr bits = code(column, at);
    if (packing_ == Packing::f32) return reinterpret<float>(bits);
    if (!layout_.encoding) {
      return widen(packing_ == Packing::f16 ? DType::f16 : DType::bf16, cast<uint16_t>(bits));
    }
    if (layout_.scales.has_zero_points) return (level(bits) - factors.offset) * factors.scale;
    const Expr scaled = level(bits) * factors.scale;
    return layout_.scales.has_offset() ? scaled + factors.offset : scaled;
  }

  [[nodiscard]] Expr code(const Expr& column, const LanePlace& at) const {
    if (layout_.codes.has_grid()) return string(column, at.place).code(grid_, at);
    const int bits = layout_.codes.bits;
    if (bits == 32) return word_(code_word(column, at.place, at.weight()));
    const auto half_of = [&](const Expr& word) {
      const Expr stored = word_(code_word(column, at.place, word));
      return readers::bits_of(arrange(layout_.codes.book, stored, true), 16 * at.half, 16);
    };
    const Expr first = at.pair * bits;
    Expr stream = half_of(first / 16);
    if (16 % bits != 0) stream = stream | (half_of(min(first / 16 + 1, bits - 1)) << 16);
    return readers::bits_of(stream, first % 16, bits);
  }

  [[nodiscard]] GridString string(const Expr& column, const Expr& place) const {
    return {layout_, column, place,
            [=, word = word_](const Expr& index) { return word(code_word(column, place, index)); },
            [&](const Expr& index) { return word_(tail_word(layout_, column, place, index)); }};
  }

 private:
  [[nodiscard]] Expr level(const Expr& code) const {
    const layouts::Codes& codes = layout_.codes;
    if (codes.book == Codebook::e4m3) return widen_e4m3(code);
    if (codes.book == Codebook::linear) return cast<float>(cast<int32_t>(code) - codes.zero);
    // As two constants, because a kernel would have to upload a table.
    std::array<uint64_t, 2> halves{};
    const Buffer<uint8_t> table = table_of(codes);
    for (int i = 0; i < 16; ++i) halves.at(i / 8) |= uint64_t{table(i)} << (i % 8 * 8);
    const Expr eight = select(code < 8, Expr(halves[0]), Expr(halves[1]));
    const Expr level = cast<uint8_t>(eight >> cast<uint64_t>(code % 8 * 8));
    return cast<float>(cast<int32_t>(level) - codes.zero);
  }

  Packing packing_;
  const RecordLayout& layout_;
  Words word_;
  Func grid_;
};

}  // namespace halmoe::algorithms::records
