// Block panels as floats: in float32, or as pair panels for AMX.
#pragma once

#include "generators/algorithms/block_weights.h"

namespace halmoe::algorithms {

struct WidenBlocks {
  BlockWeights weights;
  Var column{"column"}, depth{"depth"}, group{"group"}, step{"step"}, panel{"panel"};
  Func scale{"final_scale"}, offset{"final_offset"};  ///< (column, group, step)
  Func rounded{"rounded"}, out{"widened"};

  /// For levels that are `zero` too large, which the offset then takes in.
  WidenBlocks(BlockWeights given, int zero) : weights(std::move(given)) {
    // Rounding to bfloat16 would carry some NaNs into a zero.
    const auto with_plain_nan = [](const Expr& value) {
      return reinterpret<float>(
          select(magnitude_bits(value) > 0x7f800000, 0x7fc00000, reinterpret<int32_t>(value)));
    };
    scale(column, group, step) = with_plain_nan(weights.scale(column, group, 0, step));
    const Expr own = weights.offset.defined()
                         ? with_plain_nan(weights.offset(column, group, 0, step))
                         : Expr(0.0f);
    offset(column, group, step) = own - scale(column, group, step) * zero;
  }

  /// The weight at (column, depth, step).
  [[nodiscard]] Expr weight_of(const Expr& level) const {
    const Expr at_group = depth / weights.format->scales.group_values;
    return level * scale(column, at_group, step) + offset(column, at_group, step);
  }
};

/// out(position, depth, step, panel).
inline WidenBlocks widen_blocks(const BlockWeights& weights, int width) {
  WidenBlocks s(weights, 0);
  const layouts::Codes& codes = weights.format->codes;
  Func exact("exact");
  exact(s.column, s.depth, s.step) =
      s.weight_of(weights.float_levels(s.column, s.depth, 0, s.step) *
                      level_factor(s.depth, layouts::factor_per_byte(codes)) -
                  codes.zero);
  s.out(s.column, s.depth, s.step, s.panel) = exact(s.panel * width + s.column, s.depth, s.step);
  return s;
}

/// out(position, pair, step, panel).
inline WidenBlocks blocks_to_pairs(const BlockWeights& weights, int width) {
  // A level is not converted, but placed in the mantissa of a power of two that has room for it.
  const layouts::Codes& codes = weights.format->codes;
  const bool is_integer = weights.levels.defined();
  const int bits = layouts::has_wide_levels(codes) ? 8 : 7;
  WidenBlocks s(weights, is_integer ? (1 << bits) + codes.zero : 0);
  Expr level = weights.float_levels(s.column, s.depth, 0, s.step);
  if (is_integer) {
    const Expr word = weights.levels(s.column, s.depth / 4, 0, s.step);
    const Expr placed = (word << (23 - bits - s.depth % 4 * 8)) & Expr(0xffU << (23 - bits));
    level = reinterpret<float>(placed | ((127 + bits) << 23));
  }
  // Ties round away from zero, which takes a single addition.
  s.rounded(s.column, s.depth, s.step) = reinterpret<uint32_t>(s.weight_of(level)) + 0x8000;
  const auto half = [&](int which) {
    return s.rounded(s.panel * width + s.column, 2 * s.depth + which, s.step);
  };
  s.out(s.column, s.depth, s.step, s.panel) = (half(0) >> 16) | (half(1) & Expr(0xffff0000U));
  return s;
}

}  // namespace halmoe::algorithms
