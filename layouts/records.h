// How packed weights lie on a CUDA device.
//
// A matrix is cut into records of 32 columns by 128 of depth, which lie as (slab of columns,
// step of depth), the first the fastest. One warp multiplies a record, and finds its codes in the
// order in which tensor cores take them: lane 4 g + q has columns 4 g to 4 g + 3, and of each the
// 16 pairs of depths 8 j + 2 q and 8 j + 2 q + 1.
//
//   codes     u32 (column % 4, lane, word). The low halves of a column's words hold the first code
//             of each pair, one after the other, and the high halves hold the second.
//   numbers   For each Factor that the format has: (column, group).
//
// A codebook format keeps its indices. One gives 4 or 8 adjacent weights, so there a lane has 32
// adjacent depths, and the activations are read in that order. For each of its columns it has a
// string of bits, which GridFields describes.
//
//   codes     u32 (column % 4, lane, word): the string's whole words.
//   tails     u8 (column, byte): the nibbles that are left, for each lane of a quad in turn.
//   numbers   The block's scale.
#pragma once

#include <optional>

#include "layouts/block_layout.h"

namespace halmoe::layouts::cuda {

inline constexpr int kRecordColumns = 32;
inline constexpr int kRecordDepth = 128;
inline constexpr int kLaneColumns = 4;
inline constexpr int kLanePairs = 16;
inline constexpr int kLaneDepth = 2 * kLanePairs;
/// The lanes that share their columns.
inline constexpr int kQuadLanes = 4;
/// What a warp decodes at once. A record has one run for each lane of a quad.
inline constexpr int kRunDepth = 32;

/// The rows of kRecordLayouts. A suffix is the depth that shares a scale. sym4 is int4 without
/// zeros.
enum class Packing : std::uint8_t {
  q8_0,
  q4_0,
  mxfp4,
  q4_k,
  q5_k,
  q6_k,
  q4_1,
  q5_0,
  q5_1,
  q2_k,
  q3_k,
  iq4_nl,
  iq4_xs,
  iq3_s,
  iq3_xxs,
  iq2_s,
  iq2_xs,
  iq2_xxs,
  iq1_m,
  iq1_s,
  nvfp4,
  fp8_32,
  fp8_128,
  int8_32,
  int8_128,
  int4_32,
  int4_128,
  int4_f16_32,
  int4_f16_128,
  int4_bf16_32,
  int4_bf16_128,
  sym4_f16_32,
  sym4_f16_128,
  sym4_bf16_32,
  sym4_bf16_128,
  f16,
  bf16,
  f32,
};

/// How weights are stored before they are packed: as GGUF's blocks, as codes whose scales lie
/// apart, or as floats.
enum class Source : std::uint8_t { blocks, apart, floats };

constexpr int bytes_of(Number number) {
  using enum Number;
  if (number == none) return 0;
  if (number == f32) return 4;
  return number == f16 || number == bf16 ? 2 : 1;
}

/// A lane's string has its flags, then an index for each entry, and then a scale for each group.
struct GridFields {
  int flags = 0;  ///< One for each weight, one for each octet, or one for all.
  int index_bits = 0;
  int scale_bits = 0;  ///< They hold n for a scale of 2 n + 1.
  int divisor = 1;     ///< Of the block's scale.
};

struct RecordLayout {
  std::string_view name;
  std::optional<Encoding> encoding;  ///< Floats have none: a code is the float.
  Codes codes;
  /// A block's factors hold for a whole record.
  Scales scales;
  GridFields grid = {};

  [[nodiscard]] constexpr bool has_groups() const { return scales.has(kGroupScale); }
  [[nodiscard]] constexpr int groups_of(Factor factor) const {
    return is_of_group(factor) ? kRecordDepth / scales.group_values : 1;
  }
  /// Whether a column's sums have a float32 factor of their own. It holds NVFP4's global scale, and
  /// is NaN for a column of FP8 that holds one.
  [[nodiscard]] constexpr bool has_column_factors() const {
    return encoding == Encoding::nvfp4 || encoding == Encoding::fp8;
  }

  /// Whether each column has a gain, which PairDecoder explains. The formats with offsets have
  /// float16 scales, and need none.
  [[nodiscard]] constexpr bool has_column_gains() const {
    return encoding && (!scales.has_offset() || scales.has_zero_points);
  }

  [[nodiscard]] constexpr int lane_entries() const { return kLaneDepth / codes.entry_values; }
  [[nodiscard]] constexpr int lane_groups() const { return kLaneDepth / scales.group_values; }
  /// What a lane has of one column.
  [[nodiscard]] constexpr int lane_nibbles() const {
    if (!codes.has_grid()) return kLaneDepth * codes.bits / 4;
    return (grid.flags + lane_entries() * grid.index_bits + lane_groups() * grid.scale_bits + 3) /
           4;
  }
  [[nodiscard]] constexpr int code_words() const { return lane_nibbles() / 8; }
  [[nodiscard]] constexpr int tail_nibbles() const { return lane_nibbles() % 8; }

  /// The word of a record at which the numbers of a Factor start.
  [[nodiscard]] constexpr int start_of(std::size_t factor) const {
    int bytes = kQuadLanes * lane_nibbles() / 2;
    for (std::size_t earlier = 0; earlier < factor; ++earlier) {
      bytes += groups_of(kFactors[earlier]) * bytes_of(scales.numbers[earlier]);
    }
    return bytes * kRecordColumns / 4;
  }
  [[nodiscard]] constexpr int words() const { return start_of(kFactors.size()); }
};

inline constexpr auto kRecordLayouts = [] {
  using enum Encoding;
  // The CPU widens the float16 of a GGUF block of 256.
  const auto blocks = [](Encoding encoding) {
    const Format& format = format_of(encoding);
    Scales scales = format.scales;
    for (Number& number : scales.numbers) {
      if (number == Number::f32) number = Number::f16;
    }
    return RecordLayout{format.name, encoding, format.codes, scales};
  };
  const auto on_grid = [&](Encoding encoding, GridFields grid) {
    RecordLayout layout = blocks(encoding);
    layout.scales.numbers[kGroupScale] = Number::none;
    layout.grid = grid;
    return layout;
  };
  const auto apart = [](std::string_view name, Encoding encoding, Number scale, int depth) {
    const Format& format = format_of(encoding);
    Scales scales{.has_zero_points = format.scales.has_zero_points};
    const bool is_grouped = depth < kRecordDepth;
    scales.numbers[is_grouped ? kGroupScale : kBlockScale] = scale;
    if (scales.has_zero_points)
      scales.numbers[is_grouped ? kGroupOffset : kBlockOffset] = Number::u8;
    if (is_grouped) scales.group_values = depth;
    return RecordLayout{name, encoding, format.codes, scales};
  };
  const auto symmetric = [&](std::string_view name, Number scale, int depth) {
    RecordLayout layout = apart(name, int4, scale, depth);
    layout.codes.zero = 8;
    layout.scales.has_zero_points = false;
    layout.scales.numbers[kGroupOffset] = layout.scales.numbers[kBlockOffset] = Number::none;
    return layout;
  };
  return std::to_array<RecordLayout>({
      blocks(q8_0),
      blocks(q4_0),
      blocks(mxfp4),
      blocks(q4_k),
      blocks(q5_k),
      blocks(q6_k),
      blocks(q4_1),
      blocks(q5_0),
      blocks(q5_1),
      blocks(q2_k),
      blocks(q3_k),
      blocks(iq4_nl),
      blocks(iq4_xs),
      on_grid(iq3_s, {32, 9, 4, 1}),
      on_grid(iq3_xxs, {32, 8, 4, 2}),
      on_grid(iq2_s, {32, 10, 4, 8}),
      on_grid(iq2_xs, {32, 9, 4, 8}),
      on_grid(iq2_xxs, {32, 8, 4, 8}),
      on_grid(iq1_m, {4, 11, 3, 8}),
      on_grid(iq1_s, {1, 11, 3, 8}),
      apart("nvfp4", nvfp4, Number::half_e4m3, 16),
      apart("fp8_32", fp8, Number::f32, 32),
      apart("fp8_128", fp8, Number::f32, 128),
      apart("int8_32", int8, Number::f32, 32),
      apart("int8_128", int8, Number::f32, 128),
      apart("int4_32", int4, Number::f32, 32),
      apart("int4_128", int4, Number::f32, 128),
      apart("int4_f16_32", int4, Number::f16, 32),
      apart("int4_f16_128", int4, Number::f16, 128),
      apart("int4_bf16_32", int4, Number::bf16, 32),
      apart("int4_bf16_128", int4, Number::bf16, 128),
      symmetric("sym4_f16_32", Number::f16, 32),
      symmetric("sym4_f16_128", Number::f16, 128),
      symmetric("sym4_bf16_32", Number::bf16, 32),
      symmetric("sym4_bf16_128", Number::bf16, 128),
      {"f16", {}, {16}, {}},
      {"bf16", {}, {16}, {}},
      {"f32", {}, {32}, {}},
  });
}();

constexpr const RecordLayout& layout_of(Packing packing) {
  static_assert(kRecordLayouts.size() == static_cast<std::size_t>(Packing::f32) + 1);
  return kRecordLayouts.at(static_cast<std::size_t>(packing));
}

}  // namespace halmoe::layouts::cuda
