// Floats to the GGUF blocks whose scales come from a search: q5_0, q4_k, q5_k and q6_k.
#pragma once

#include <functional>
#include <vector>

#include "generators/algorithms/quantized/scale_search.h"
#include "halmoe/quant_format.h"

namespace halmoe::algorithms {

struct SearchedBlocks {
  struct Field {
    RDom bytes;
    int size;
  };

  Var index{"index"}, block{"block"};
  Levels range{};
  int block_values = 0;
  int block_bytes = 0;
  ScaleSearch search;
  /// The k formats store each group's scale and minimum as a whole number of float16 units.
  Func largest{"largest"}, units{"units"};
  Func levels{"levels"};  ///< (index, block), counted from the lowest.
  Func bytes{"bytes"};    ///< (index, block). Each update writes one of `fields`.
  std::vector<Field> fields;
  Func out{"blocks"};

  [[nodiscard]] int groups() const { return block_values / range.group_values; }
  /// What the block stores for one of its groups.
  [[nodiscard]] Grid stored(const Expr& group) const {
    return winner_of(search.choosing, block * groups() + group);
  }
};

namespace detail {

/// The first float16 that is at least as far from zero, or else the last finite one. Rounding
/// towards zero would leave the largest values out of reach, and lose small ones altogether.
inline Expr half_reaching(const Expr& value) {
  const Expr size = min(abs(value), 65504.0f);
  const Expr nearest = narrow(DType::f16, size);
  const Expr reaching =
      widen(DType::f16, select(widen(DType::f16, nearest) < size, nearest + 1, nearest));
  return select(value < 0.0f, -reaching, reaching);
}

/// The whole number of units just below `value`, or if `side` is 1 just above it.
inline Expr units_beside(const Expr& value, const Expr& unit, const Expr& side, float lowest,
                         float highest) {
  return clamp(floor(ratio_or_zero(value, unit)) + cast<float>(side), lowest, highest);
}

inline void round_to_levels(SearchedBlocks& s, const Func& values, const Grid& units) {
  const Expr level = nearest_level(s.range, s.stored(s.index / s.range.group_values) * units,
                                   values(s.block * s.block_values + s.index));
  s.levels(s.index, s.block) = cast<uint8_t>(cast<int32_t>(level) - s.range.lowest);
}

/// Adds `size` bytes to the end of the block.
inline void append(SearchedBlocks& s, int size, const std::function<Expr(const Expr&)>& byte_at) {
  if (s.fields.empty()) s.bytes(s.index, s.block) = undef<uint8_t>();
  const RDom byte(0, size, "byte");
  s.fields.push_back({.bytes = byte, .size = size});
  s.bytes(s.block_bytes + byte, s.block) = cast<uint8_t>(byte_at(byte));
  s.block_bytes += size;
}

inline void append_half(SearchedBlocks& s, const Expr& value) {
  const Expr bits = narrow(DType::f16, value);
  append(s, 2, [&](const Expr& byte) { return select(byte == 0, bits, bits >> 8); });
}

/// Some bits of every level. A run of `run` bytes holds that many levels in its lowest bits, as
/// many again in the bits above, and so on.
struct BitPlane {
  int first_bit;
  int bits;
  int run;
};

inline void append_plane(SearchedBlocks& s, const BitPlane& plane) {
  const int per_byte = 8 / plane.bits;
  append(s, s.block_values / per_byte, [&](const Expr& byte) {
    const Expr first = byte / plane.run * plane.run * per_byte + byte % plane.run;
    Expr joined = cast<uint8_t>(0);
    for (int part = 0; part < per_byte; ++part) {
      const Expr level = s.levels(first + part * plane.run, s.block);
      joined = joined | ((level >> plane.first_bit) & ((1 << plane.bits) - 1)) << part * plane.bits;
    }
    return joined;
  });
}

/// The usual scale, which puts the largest value on the lowest level, is one of the choices. So no
/// block has more error than under that.
inline void write_q5_0(SearchedBlocks& s, const Func& values) {
  s.range = {.lowest = -16, .highest = 15, .group_values = 32};
  s.block_values = 32;
  s.search = start_search(s.range, values);
  fit_through_zero(s.search, s.range, 5);
  const Expr usual = widen(DType::f16, narrow(DType::f16, s.search.summary(s.search.group) / -16));
  const Expr fitted = half_reaching(winner_of(s.search.fitting, s.search.group).scale);
  const Grid units{.scale = 1.0f};
  choose(s.search, s.range, 2, {.scale = select(s.search.trial == 0, usual, fitted)}, units);
  round_to_levels(s, values, units);

  append_half(s, s.stored(0).scale);
  append_plane(s, {.first_bit = 4, .bits = 1, .run = 1});
  append_plane(s, {.first_bit = 0, .bits = 4, .run = 16});
}

/// Scales are signed bytes, so the one furthest from zero is -128 units.
inline void write_q6_k(SearchedBlocks& s, const Func& values) {
  s.range = {.lowest = -32, .highest = 31, .group_values = 16};
  s.block_values = 256;
  s.search = start_search(s.range, values);
  fit_through_zero(s.search, s.range, 16);
  const Grid each = winner_of(s.search.fitting, s.block * s.groups() + RDom(0, s.groups(), "each"));
  s.largest(s.block) = 0.0f;
  s.largest(s.block) = further_from_zero(s.largest(s.block), each.scale);
  s.units(s.block) = half_reaching(s.largest(s.block) / -128);

  const Grid fitted = winner_of(s.search.fitting, s.search.group);
  const Grid units{.scale = s.units(s.search.group / s.groups())};
  choose(s.search, s.range, 2,
         {.scale = units_beside(fitted.scale, units.scale, s.search.trial, -128, 127)}, units);
  round_to_levels(s, values, {.scale = s.units(s.block)});

  append_plane(s, {.first_bit = 0, .bits = 4, .run = 64});
  append_plane(s, {.first_bit = 4, .bits = 2, .run = 32});
  // Without the mask, Halide casts a negative float straight to uint8, which is undefined.
  append(s, s.groups(),
         [&](const Expr& byte) { return cast<int32_t>(s.stored(byte).scale) & 0xff; });
  append_half(s, s.units(s.block));
}

/// Eight scales and eight minimums of six bits, in twelve bytes. Those of the first four groups lie
/// whole in a byte each, under the top two bits of the last four's, whose nibbles come last.
inline void append_six_bit_counts(SearchedBlocks& s) {
  const auto scale = [&](const Expr& group) { return cast<int32_t>(s.stored(group).scale); };
  const auto minimum = [&](const Expr& group) { return cast<int32_t>(s.stored(group).minimum); };
  append(s, 4, [&](const Expr& i) { return scale(i) | scale(i + 4) >> 4 << 6; });
  append(s, 4, [&](const Expr& i) { return minimum(i) | minimum(i + 4) >> 4 << 6; });
  append(s, 4, [&](const Expr& i) { return (scale(i + 4) & 15) | minimum(i + 4) << 4; });
}

inline void write_q4_k_or_q5_k(SearchedBlocks& s, const Func& values, int bits) {
  constexpr float kMostUnits = 63;
  s.range = {.lowest = 0, .highest = (1 << bits) - 1, .group_values = 32};
  s.block_values = 256;
  s.search = start_search(s.range, values);
  fit_with_minimum(s.search, s.range);
  const Grid each = winner_of(s.search.fitting, s.block * s.groups() + RDom(0, s.groups(), "each"));
  s.largest(s.block) = Tuple(0.0f, 0.0f);
  s.largest(s.block) =
      Tuple(max(s.largest(s.block)[0], each.scale), max(s.largest(s.block)[1], each.minimum));
  s.units(s.block) = Tuple(half_reaching(s.largest(s.block)[0] / kMostUnits),
                           half_reaching(s.largest(s.block)[1] / kMostUnits));

  const auto units_of = [&](const Expr& block) {
    return Grid{.scale = s.units(block)[0], .minimum = s.units(block)[1]};
  };
  const Grid fitted = winner_of(s.search.fitting, s.search.group);
  const Grid units = units_of(s.search.group / s.groups());
  const Grid choice{
      .scale = units_beside(fitted.scale, units.scale, s.search.trial % 2, 0, kMostUnits),
      .minimum = units_beside(fitted.minimum, units.minimum, s.search.trial / 2, 0, kMostUnits)};
  choose(s.search, s.range, 4, choice, units);
  round_to_levels(s, values, units_of(s.block));

  append_half(s, s.units(s.block)[0]);
  append_half(s, s.units(s.block)[1]);
  append_six_bit_counts(s);
  if (bits == 5) append_plane(s, {.first_bit = 4, .bits = 1, .run = 32});
  append_plane(s, {.first_bit = 0, .bits = 4, .run = 32});
}

}  // namespace detail

/// out(index, block), from values(i).
inline SearchedBlocks quantize_by_search(QuantFormat format, const Func& values) {
  SearchedBlocks s;
  if (format == QuantFormat::q5_0) detail::write_q5_0(s, values);
  if (format == QuantFormat::q4_k) detail::write_q4_k_or_q5_k(s, values, 4);
  if (format == QuantFormat::q5_k) detail::write_q4_k_or_q5_k(s, values, 5);
  if (format == QuantFormat::q6_k) detail::write_q6_k(s, values);
  s.out(s.index, s.block) = s.bytes(s.index, s.block);
  return s;
}

}  // namespace halmoe::algorithms
