#include "runtime/src/cpu/matmul/weights/panels.h"

#include "kernels/pack.h"
#include "kernels/pack_complex.h"
#include "kernels/widen_panels.h"

namespace halmoe::internal::cpu {

using layouts::kColumnGranule;
using layouts::registers_of;

int64_t Panels::bytes(DType dtype, int64_t depth, int64_t columns) {
  return saturating_product(depth * size_of(dtype), round_up(columns, kColumnGranule));
}

Panels::Panels(Features features, std::byte* data, DType dtype, int64_t depth, int64_t columns)
    : data_(data),
      dtype_(dtype),
      width_(registers_of(features).panel_width(dtype)),
      depth_(depth),
      columns_(columns),
      panel_depth_(depth) {}

Panels Panels::block(Range depth, Range columns) const {
  Panels part = *this;
  part.data_ += (columns.begin * panel_depth_ + depth.begin * width_) * size_of(dtype_);
  part.depth_ = depth.size();
  part.columns_ = columns.size();
  return part;
}

Buffer<3> Panels::buffer() const {
  const DType word = dtype_ == DType::bf16 ? DType::u32 : dtype_;
  const int64_t words = width_ * size_of(dtype_) / size_of(word);
  const int64_t panels = divide_up(columns_, width_);
  return {data_, word, {{words}, {depth_, words}, {panels, panel_depth_ * words}}};
}

Upcoming Panels::upcoming() const {
  const int64_t level_bytes = width_ * size_of(dtype_);
  return {data_, divide_up(columns_, width_), depth_ * level_bytes, panel_depth_ * level_bytes};
}

/// For strides past 32 bits: gathers each row of each granule, and packs that.
void Panels::pack_by_elements(const Executor& executor, const Matrix& weights) const {
  const int reals = reals_in(weights.dtype);
  std::array<double, kColumnGranule> dense{};
  for (int64_t first = 0; first < columns_; first += kColumnGranule) {
    const Range columns = Range{0, columns_}.from(first, kColumnGranule);
    const Matrix row = Matrix::dense(dense.data(), weights.dtype, 1, columns.size() / reals);
    for (int64_t level = 0; level < depth_; level += reals) {
      const Range depth{level, level + reals};
      copy(executor, real_block(weights, depth, columns), row);
      block(depth, columns).pack(executor, row);
    }
  }
}

void Panels::pack(const Executor& executor, const Matrix& weights) const {
  if (weights.empty()) return;
  const int reals = reals_in(weights.dtype);
  const Axis by_row{weights.rows, weights.row_stride * reals};
  const Axis by_column{weights.columns, weights.column_stride * reals};
  if (!fits_kernel(by_row.stride) || !fits_kernel(by_column.stride)) {
    return pack_by_elements(executor, weights);
  }
  if (reals == 2) {
    return launch(executor, kernels::pack_complex(executor.features(), dtype_),
                  Buffer(weights.data, dtype_, {{2}, by_column, by_row}), buffer());
  }
  // Whole panels first, so that only the last one takes the slower, ragged path.
  const int64_t whole = columns_ / width_ * width_;
  for (const Range columns : {Range{0, whole}, Range{whole, columns_}}) {
    if (columns.size() == 0) continue;
    launch(executor, kernels::pack(executor.features(), dtype_),
           weights.column_block(columns).buffer(), columns.begin == whole,
           block({0, depth_}, columns).buffer());
  }
}

void Panels::widen(const Executor& serial, const Matrix& out) const {
  launch(serial, kernels::widen_panels(serial.features(), dtype_), buffer(),
         out.column_block({0, round_up(columns_, width_)}).buffer());
}

}  // namespace halmoe::internal::cpu
