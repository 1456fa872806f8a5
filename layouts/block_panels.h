// Block panels: the packed layout of quantised weights, and the rows that meet them.
//
// A panel is one or two vectors of columns. Its depth is cut into steps of 32, which a matmul
// decodes into registers once, and then multiplies by every row. The codes and each of the four
// factors of block_layout.h lie in a plane of their own, indexed
//
//   codes(position, word, step, panel)         factor(position, group or block, panel)
//
// A word holds codes of one column. A quad is four consecutive codes, one in each byte of a word,
// as a dot-product instruction takes them. Codes under 8 bits wide share those bytes: in a part of
// b bits, quad q lies in word q % b, from bit q / b * b. 3, 5 and 6 bits take two parts.
//
// FP8 codes are bytes, (position, depth, step, panel), which convert a vector at a time.
//
// A codebook format would grow by up to 2.7 times as codes, so its panels hold its blocks as they
// are: codes(position, word, block, panel), with the words of the body and then one of the header.
// The factors stay among them.
#pragma once

#include "layouts/block_layout.h"
#include "layouts/tile_budget.h"

namespace halmoe::layouts {

inline constexpr int kStepValues = 32;
inline constexpr int kStepQuads = kStepValues / 4;

/// A block's factors serve 2^shift steps, up to this many values.
inline constexpr int kLongestBlock = 256;

/// The depth of one index along the third axis of the codes: a step, or a codebook format's block.
constexpr int run_values(const Format& format) {
  return format.codes.has_grid() ? format.block_values : kStepValues;
}

/// The words that a column has for it, or under FP8 the bytes.
constexpr int run_words(const Format& format) {
  if (format.codes.has_grid()) return (format.block_bytes + 3) / 4;
  return format.codes.book == Codebook::e4m3 ? kStepValues : format.codes.bits;
}

constexpr bool has_plane(const Format& format, Factor factor) {
  return format.scales.has(factor) && !format.codes.has_grid();
}

/// A step's levels take half of the registers.
constexpr int block_panel_width(const Registers& registers) {
  return registers.count / 2 / kStepQuads * registers.lanes(DType::f32);
}

/// The most rows in one launch. Their sums for a panel stay in L1.
inline constexpr int kBlockTileRows = 96;

/// Many rows go in bands, whose sums are independent chains that keep the multipliers busy. The
/// last band may read a little past the staged rows, for sums that nobody uses.
inline constexpr int kBandRows = 3;
inline constexpr int kFewestBandedRows = 8;
static_assert(kBlockTileRows % kBandRows == 0);

/// Float32 rows are staged in slices of 8 values. The slices of all rows at one depth lie side by
/// side, so a matmul reads them as one stream.
inline constexpr int kSliceValues = 8;

/// Int8 rows likewise, by steps: eight quads, and for each group its scale and a multiple of its
/// sum.
constexpr int rounded_step_words(int group_values) {
  return kStepQuads + 2 * (kStepValues / group_values);
}

constexpr DType stored_type(Number number) {
  if (number == Number::f32) return DType::f32;
  if (number == Number::f16 || number == Number::bf16) return DType::u16;
  return number == Number::i8 ? DType::i8 : DType::u8;
}

/// How a CPU sums products of bytes.
enum class ByteProducts : std::uint8_t {
  unsigned_by_signed,  ///< Levels are unsigned. vpdpbusd does it in one instruction.
  in_16_bits,          ///< The same without VNNI, where pairs of products must first fit 16 bits.
  signed_by_signed,    ///< Arm's sdot.
};

constexpr ByteProducts byte_products_of(Features features) {
  if (has(features, Features::neon)) return ByteProducts::signed_by_signed;
  const bool has_pairs_alone =
      (features & kVectorFeatures) != Features::baseline && !has(features, Features::avx512_vnni);
  return has_pairs_alone ? ByteProducts::in_16_bits : ByteProducts::unsigned_by_signed;
}

/// Levels past 127 need care in all but vpdpbusd. sdot takes them less their zero. For sums in 16
/// bits, rows are rounded so that two neighbouring codes add up to no more than one could be.
constexpr bool has_wide_levels(const Codes& codes) {
  return codes.largest_level() > 127;
}

}  // namespace halmoe::layouts
