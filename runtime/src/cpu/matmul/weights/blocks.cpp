#include "runtime/src/cpu/matmul/weights/blocks.h"

#include <numeric>

#include "runtime/src/cpu/dequantize.h"
#include "runtime/src/cpu/matmul/weights/block_panels.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

WeightType type_of(const QuantizedMatrix& whole) {
  // A weight counts for two bytes, which leaves room for the scales, and for AMX's decoded tile.
  WeightType type{kNarrowBlocks, 2, encoding_of(whole.format),
                  format_of(whole.format).block_values};
  if (format_of(whole.format).codes.bits == 8) type.kind = kWideBlocks;
  if (!whole.apart) return type;

  if (whole.format == QuantFormat::fp8) type.kind = kFloatBlocks;
  const int64_t group = whole.apart->block.columns;
  const bool is_one_group = group >= whole.values || whole.format == QuantFormat::nvfp4;
  if (whole.values % kStepValues != 0 || (!is_one_group && group % kStepValues != 0))
    return {kRaggedBlocks, size_of(DType::f32), std::nullopt, kStepValues};

  type.block_depth =
      is_one_group ? kLongestBlock : static_cast<int>(std::gcd(group, int64_t{kLongestBlock}));
  const DType scale_type = whole.apart->scales.dtype;
  if (whole.format == QuantFormat::int4 && type.block_depth == kStepValues &&
      scale_type != DType::f32)
    type.encoding = scale_type == DType::f16 ? Encoding::int4_f16 : Encoding::int4_bf16;
  return type;
}

/// Calls `take(depth, columns)` for blocks of this depth and a granule of columns.
void for_each_block(const Blocks& weights, int64_t depth, const auto& take) {
  const Range all_depth{0, weights.depth()};
  const Range all_columns{0, weights.columns()};
  for (int64_t first = 0; first < all_columns.end; first += kColumnGranule) {
    const Range columns = all_columns.from(first, kColumnGranule);
    for (int64_t start = 0; start < all_depth.end; start += depth)
      take(all_depth.from(start, depth), columns);
  }
}

}  // namespace

Blocks::Blocks(const QuantizedMatrix& whole) : stored_(whole), type_(type_of(whole)) {}

Blocks Blocks::block(Range depth, Range columns) const {
  Blocks part = *this;
  part.stored_ = stored_.block(columns, depth);
  return part;
}

void Blocks::for_each_exact_block(
    const Executor& serial, const std::function<void(Range, Range, const Matrix&)>& take) const {
  constexpr int64_t kDepth = 2 * kStepValues;
  alignas(kCacheLine) std::array<float, kDepth * kColumnGranule> memory;
  for_each_block(*this, kDepth, [&](Range depth, Range columns) {
    const Matrix floats = Matrix::dense(memory.data(), DType::f32, columns.size(), depth.size());
    dequantize(serial, stored_.block(columns, depth), floats);
    take(depth, columns, floats.transposed());
  });
}

void Blocks::widen(const Executor& serial, const Matrix& out) const {
  if (type_.kind == kRaggedBlocks) {
    for_each_exact_block(serial, [&](Range depth, Range columns, const Matrix& floats) {
      copy(serial, floats, out.block(depth, columns));
    });
    return;
  }
  // No encoding takes more than a byte and a quarter for each weight.
  alignas(kCacheLine) std::array<std::byte, kLongestBlock * kColumnGranule * 5 / 4> memory;
  for_each_block(*this, kLongestBlock, [&](Range depth, Range columns) {
    const BlockPanels panels(serial.features(), memory.data(), type_, depth.size(), columns.size());
    panels.pack(serial, block(depth, columns));
    panels.widen(serial, out.block(depth, columns));
  });
}

}  // namespace halmoe::internal::cpu
