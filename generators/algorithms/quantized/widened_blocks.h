// Block panels as floats: in float32, or as pair panels for AMX.
#pragma once

#include "generators/algorithms/quantized/block_weights.h"

namespace halmoe::algorithms {

struct WidenBlocks {
  BlockWeights weights;
  Var column{"column"}, depth{"depth"}, group{"group"}, step{"step"}, panel{"panel"};
  Func out{"widened"};
  // For pair panels alone.
  Func scale{"final_scale"}, offset{"final_offset"};  ///< (column, group, step)
  Func rounded{"rounded"};

  explicit WidenBlocks(BlockWeights given) : weights(std::move(given)) {}

  [[nodiscard]] Expr group_of_depth() const { return depth / weights.format->scales.group_values; }
  /// A Func of the weights at `step`, which counts through all blocks.
  [[nodiscard]] Expr at_step(const Func& stage, const Expr& of_column, const Expr& index) const {
    return stage(of_column, index, step % weights.steps_in_block, step / weights.steps_in_block);
  }
};

/// out(position, depth, step, panel). This needs strict floats.
inline WidenBlocks widen_blocks(const BlockWeights& weights, int width) {
  WidenBlocks s(weights);
  const Expr column = s.panel * width + s.column;
  const Expr value = s.at_step(weights.floats, column, s.depth);
  s.out(s.column, s.depth, s.step, s.panel) =
      weights.are_floats_scaled() ? value
                                  : value * s.at_step(weights.scale, column, s.group_of_depth());
  return s;
}

/// out(position, pair, step, panel).
inline WidenBlocks blocks_to_pairs(const BlockWeights& weights, int width) {
  // A level is not converted, but placed in the mantissa of a power of two that has room for it.
  // The offset takes that in, with the level's zero.
  const layouts::Codes& codes = weights.format->codes;
  const bool is_integer = weights.levels.defined();
  const int bits = layouts::has_wide_levels(codes) ? 8 : 7;
  const int excess = is_integer ? (1 << bits) + codes.zero : 0;
  WidenBlocks s(weights);
  // Rounding to bfloat16 would carry some NaNs into a zero.
  const auto with_plain_nan = [&](const Func& factor) {
    const Expr value = s.at_step(factor, s.column, s.group);
    return reinterpret<float>(
        select(magnitude_bits(value) > 0x7f800000, 0x7fc00000, reinterpret<int32_t>(value)));
  };
  s.scale(s.column, s.group, s.step) = with_plain_nan(weights.scale);
  const Expr own = weights.offset.defined() ? with_plain_nan(weights.offset) : Expr(0.0f);
  s.offset(s.column, s.group, s.step) = own - s.scale(s.column, s.group, s.step) * excess;

  Expr level = s.at_step(weights.floats, s.column, s.depth);
  if (is_integer) {
    const Expr word = s.at_step(weights.levels, s.column, s.depth / 4);
    const Expr placed = (word << (23 - bits - s.depth % 4 * 8)) & Expr(0xffU << (23 - bits));
    level = reinterpret<float>(placed | ((127 + bits) << 23));
  }
  const Expr weight = level * s.scale(s.column, s.group_of_depth(), s.step) +
                      s.offset(s.column, s.group_of_depth(), s.step);
  // Ties round away from zero, which takes a single addition.
  s.rounded(s.column, s.depth, s.step) = reinterpret<uint32_t>(weight) + 0x8000;
  const auto half = [&](int which) {
    return s.rounded(s.panel * width + s.column, 2 * s.depth + which, s.step);
  };
  s.out(s.column, s.depth, s.step, s.panel) = (half(0) >> 16) | (half(1) & Expr(0xffff0000U));
  return s;
}

}  // namespace halmoe::algorithms
