#include "runtime/src/cpu/matmul/weights/block_panels.h"

#include "kernels/pack_blocks.h"
#include "kernels/pack_numbers.h"
#include "kernels/widen_blocks.h"
#include "runtime/src/cpu/matmul/engine/blocking.h"

namespace halmoe::internal::cpu {
namespace {

constexpr int kWidestPanel = block_panel_width(kAvx512Registers);

Encoding encoding_of(const WeightType& type) {
  return type.encoding.value_or(Encoding{});
}

/// The weights that share a factor.
int64_t values_of(const WeightType& type, Factor factor) {
  return is_of_group(factor) ? format_of(encoding_of(type)).scales.group_values : type.block_depth;
}

DType word_type(const WeightType& type) {
  return type.kind == kFloatBlocks ? DType::u8 : DType::u32;
}

/// What one column of this depth takes of a plane.
int64_t column_bytes(const WeightType& type, int plane, int64_t depth) {
  const Format& format = format_of(encoding_of(type));
  if (plane == std::ssize(kFactors))
    return depth / run_values(format) * run_words(format) * size_of(word_type(type));
  const auto factor = static_cast<Factor>(plane);
  if (!has_plane(format, factor)) return 0;
  return divide_up(depth, values_of(type, factor)) *
         size_of(stored_type(format.scales.numbers[factor]));
}

/// Every plane starts at a cache line.
int64_t plane_bytes(const WeightType& type, int plane, int64_t depth, int64_t columns) {
  const int64_t bytes = column_bytes(type, plane, depth) * round_up(columns, kWidestPanel);
  return round_up(bytes, kCacheLine);
}

}  // namespace

int64_t BlockPanels::bytes(const WeightType& type, int64_t depth, int64_t columns) {
  int64_t total = 0;
  for (int plane = 0; plane <= kCodePlane; ++plane)
    total += plane_bytes(type, plane, depth, columns);
  return total;
}

BlockPanels::BlockPanels(Features features, std::byte* data, const WeightType& type, int64_t depth,
                         int64_t columns)
    : type_(type),
      encoding_(encoding_of(type)),
      width_(block_panel_width(registers_of(features))),
      depth_(depth),
      columns_(columns) {
  for (int plane = 0; plane <= kCodePlane; ++plane) {
    planes_[plane] = {data, width_ * column_bytes(type, plane, depth)};
    data += plane_bytes(type, plane, depth, columns);
  }
}

BlockPanels BlockPanels::block(Range depth, Range columns) const {
  BlockPanels part = *this;
  const int64_t panel = columns.begin / width_;
  for (int plane = 0; plane <= kCodePlane; ++plane) {
    part.planes_[plane].data += panel * planes_[plane].panel_bytes;
    if (depth.begin > 0)
      part.planes_[plane].data += width_ * column_bytes(type_, plane, depth.begin);
  }
  part.depth_ = depth.size();
  part.columns_ = columns.size();
  return part;
}

Upcoming BlockPanels::upcoming_codes() const {
  const Plane& plane = planes_[kCodePlane];
  return {plane.data, panels(), width_ * column_bytes(type_, kCodePlane, depth_),
          plane.panel_bytes};
}

Buffer<4> BlockPanels::codes() const {
  const Format& format = format_of(encoding_);
  const Plane& plane = planes_[kCodePlane];
  return {plane.data,
          word_type(type_),
          {{width_},
           {run_words(format), width_},
           {depth_ / run_values(format), run_words(format) * width_},
           {panels(), plane.panel_bytes / size_of(word_type(type_))}}};
}

Buffer<3> BlockPanels::factor(Factor which) const {
  const Scales& scales = format_of(encoding_).scales;
  const DType dtype = stored_type(scales.numbers[which]);
  const Plane& plane = planes_[which];
  if (!has_plane(format_of(encoding_), which))
    return {plane.data, dtype, {{width_}, {0, width_}, {0, 0}}};
  return {plane.data,
          dtype,
          {{width_},
           {divide_up(depth_, values_of(type_, which)), width_},
           {panels(), plane.panel_bytes / size_of(dtype)}}};
}

void BlockPanels::pack(const Executor& serial, const Blocks& weights) const {
  const QuantizedMatrix& stored = weights.stored();
  if (stored.bytes.empty()) return;
  // A few panels at a time, whose blocks stay in the cache from the codes to the factors.
  const Range whole{0, columns_ / width_ * width_};
  const int64_t step = tile_columns(depth_, type_.bytes);
  for (int64_t first = 0; first < whole.end; first += step) {
    const Range columns = whole.from(first, step);
    block({0, depth_}, columns)
        .pack_whole_panels(serial, stored.bytes.row_block(columns), stored.apart.has_value());
  }
  if (const Range rest{whole.end, columns_}; rest.size() > 0)
    block({0, depth_}, rest).pack_last_panel(serial, weights.block({0, depth_}, rest));
  if (stored.apart) pack_scales(serial, *stored.apart);
}

void BlockPanels::pack_whole_panels(const Executor& serial, const Matrix& bytes,
                                    bool are_scales_apart) const {
  const Encoding of_codes = format_of(encoding_).codes.bits == 8 ? encoding_ : Encoding::int4;
  const auto plane = [&](Factor which) {
    return are_scales_apart ? Buffer(nullptr, DType::u8, {{width_}, {0, width_}, {0, 0}})
                            : factor(which);
  };
  launch(serial, kernels::pack_blocks(serial.features(), are_scales_apart ? of_codes : encoding_),
         bytes.buffer(), codes(), plane(kGroupScale), plane(kBlockScale), plane(kGroupOffset),
         plane(kBlockOffset));
}

/// The kernel reads a whole panel of columns, so these pass through a buffer of zeros.
void BlockPanels::pack_last_panel(const Executor& serial, const Blocks& weights) const {
  constexpr int64_t kRowBytes = 2 * kLongestBlock;
  std::array<std::byte, kWidestPanel * kRowBytes> memory{};
  const Range all{0, depth_};
  for (int64_t first = 0; first < all.end; first += kLongestBlock) {
    const Range depth = all.from(first, kLongestBlock);
    const QuantizedMatrix source = weights.stored().block({0, columns_}, depth);
    const Matrix padded = Matrix::dense(memory.data(), DType::u8, width_, kRowBytes)
                              .column_block({0, source.bytes.columns});
    copy(serial, source.bytes, padded.row_block({0, columns_}));
    block(depth, {0, width_}).pack_whole_panels(serial, padded, source.apart.has_value());
  }
}

void BlockPanels::pack_scales(const Executor& serial, const ScalesApart& apart) const {
  const Scales& scales = format_of(encoding_).scales;
  const auto fill = [&](Factor which, const Matrix& numbers, ScaleBlock shared) {
    const DType to = stored_type(scales.numbers[which]);
    launch(serial,
           kernels::pack_numbers(serial.features(), to == DType::u16 ? to : numbers.dtype, to),
           numbers.buffer(), shared.rows, shared.columns, apart.first_row, apart.first_value,
           values_of(type_, which), width_, columns_, factor(which));
  };
  fill(scales.has(kGroupScale) ? kGroupScale : kBlockScale, apart.scales, apart.block);
  if (encoding_ == Encoding::nvfp4) fill(kBlockScale, apart.global_scale, {kMaxExtent, kMaxExtent});
  if (scales.has_zero_points)
    fill(scales.has(kGroupOffset) ? kGroupOffset : kBlockOffset, apart.zeros, apart.block);
}

void BlockPanels::widen(const Executor& serial, const Matrix& out) const {
  if (out.empty()) return;
  with_arguments([&](auto... weights) {
    launch(serial, kernels::widen_blocks(serial.features(), encoding_), weights...,
           Buffer(out.data, DType::f32,
                  {{width_},
                   {kStepValues, out.row_stride},
                   {depth_ / kStepValues, kStepValues * out.row_stride},
                   {panels(), width_}}));
  });
}

}  // namespace halmoe::internal::cpu
