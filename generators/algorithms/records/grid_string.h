// The string of bits that a lane has of one column in a codebook format. See layouts/records.h.
#pragma once

#include "generators/algorithms/quantized/stored_block.h"
#include "generators/algorithms/records/depth_order.h"

namespace halmoe::algorithms::records {

using Words = std::function<Expr(const Expr&)>;

/// Where the flag of a lane's weight lies in the string. One shift then takes the flags of a quad
/// to the tops of four bytes, or those of an octet to the nibbles of its entry.
inline Expr flag_bit(const RecordLayout& layout, const Expr& weight) {
  if (layout.grid.flags < kLaneDepth) return weight / (kLaneDepth / layout.grid.flags);
  return layout.codes.entry_values == 4 ? weight % 4 * 8 + 7 - weight / 4
                                        : weight % 8 * 4 + weight / 8;
}

inline Expr first_index_bit(const RecordLayout& layout, const Expr& entry) {
  return layout.grid.flags + entry * layout.grid.index_bits;
}

inline Expr first_scale_bit(const RecordLayout& layout, const Expr& group) {
  return first_index_bit(layout, layout.lane_entries()) + group * layout.grid.scale_bits;
}

/// In a record, of byte `byte` of those that hold a column's tails.
inline Expr tail_byte(const RecordLayout& layout, const Expr& column, const Expr& byte) {
  return (4 * kQuadLanes * layout.code_words() + byte) * kRecordColumns + column;
}

/// In a record, of word `word` of those that hold the tails of a lane's four columns.
inline Expr tail_word(const RecordLayout& layout, const Expr& column, const Expr& place,
                      const Expr& word) {
  return tail_byte(layout, column, place * layout.tail_nibbles() / 2 + word) / 4;
}

class GridString {
 public:
  /// `codes` gives the column's whole words, and `tails` the lane's words of `tail_word`.
  GridString(const RecordLayout& layout, const Expr& column, const Expr& place, Words codes,
             const Words& tails)
      : layout_(layout), codes_(std::move(codes)), tail_(cast<uint32_t>(0)) {
    const int nibbles = layout.tail_nibbles();
    for (int byte = 0; 2 * byte < nibbles; ++byte)
      tail_ = tail_ | (readers::bits_of(tails(byte), column % kLaneColumns * 8, 8) << (8 * byte));
    if (nibbles % 2 == 1) tail_ = tail_ >> cast<uint32_t>(place % 2 * 4);
  }

  [[nodiscard]] Expr flags() const { return codes_(0); }

  /// The ranks of one of the lane's entries. Any bits make an index that the grid has.
  [[nodiscard]] Expr ranks(const Words& grid, const Expr& entry) const {
    const int bits = layout_.grid.index_bits;
    return grid(
        index_below(cast<int32_t>(field(first_index_bit(layout_, entry), bits)), 1 << bits));
  }

  /// Of one of the lane's groups.
  [[nodiscard]] Expr scale(const Expr& of_block, const Expr& group) const {
    const Expr stored = field(first_scale_bit(layout_, group), layout_.grid.scale_bits);
    return (cast<float>(cast<int32_t>(stored)) + 0.5f) *
           (of_block * (2 / static_cast<float>(layout_.grid.divisor)));
  }

  /// The 4-bit code of one of the lane's weights.
  [[nodiscard]] Expr code(const Func& grid, const LanePlace& at) const {
    const int pairs = layout_.codes.entry_values / 2;
    const Expr rank =
        readers::bits_of(ranks(grid, at.pair / pairs), at.pair % pairs * 8 + at.half * 4, 3);
    return rank | (readers::bits_of(flags(), flag_bit(layout_, at.weight()), 1) << 3);
  }

 private:
  [[nodiscard]] Expr word(const Expr& index) const {
    const int whole = layout_.code_words();
    return select(index < whole, codes_(min(index, whole - 1)), tail_);
  }

  [[nodiscard]] Expr field(const Expr& first, int bits) const {
    const Expr shift = cast<uint32_t>(first % 32);
    const Expr low = word(first / 32) >> shift;
    const Expr both = low | (word(first / 32 + 1) << ((32 - shift) & 31));
    return readers::bits_of(select(first % 32 + bits > 32, both, low), 0, bits);
  }

  const RecordLayout& layout_;
  Words codes_;
  Expr tail_;
};

}  // namespace halmoe::algorithms::records
