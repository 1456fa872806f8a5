#include "runtime/src/matmul/panels.h"

#include "kernels/pack.h"

namespace halmoe::internal {

using schedules::kColumnGranule;

schedules::Registers registers_of(Isa isa) {
  if (isa == Isa::avx512) return schedules::kAvx512Registers;
  return isa == Isa::avx2 ? schedules::kAvx2Registers : schedules::kBaselineRegisters;
}

int64_t Panels::bytes(DType dtype, int64_t depth, int64_t columns) {
  return saturating_product(depth * size_of(dtype), round_up(columns, kColumnGranule));
}

Panels::Panels(Isa isa, std::byte* data, DType dtype, int64_t depth, int64_t columns)
    : data_(data),
      dtype_(dtype),
      width_(registers_of(isa).panel_width(dtype)),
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
  const int64_t panels = round_up(columns_, kColumnGranule) / width_;
  return {data_, word, {{words}, {depth_, words}, {panels, panel_depth_ * words}}};
}

/// Gathers each level of each granule into a dense row, and packs that.
void Panels::pack_by_elements(const Executor& executor, const Matrix& weights) const {
  std::array<double, kColumnGranule> dense{};
  for (int64_t first = 0; first < columns_; first += kColumnGranule) {
    const Range columns = Range{0, columns_}.from(first, kColumnGranule);
    const Matrix row = Matrix::dense(dense.data(), dtype_, 1, columns.size());
    for (int64_t level = 0; level < depth_; ++level) {
      copy(executor, weights.block({level, level + 1}, columns), row);
      block({level, level + 1}, columns).pack(executor, row);
    }
  }
}

void Panels::pack(const Executor& executor, const Matrix& weights) const {
  if (weights.empty()) return;
  // A stride past 32 bits spans gigabytes, so there are few such rows or columns.
  if (depth_ > 1 && !fits_kernel(weights.row_stride)) {
    for (int64_t level = 0; level < depth_; ++level) {
      block({level, level + 1}, {0, columns_}).pack(executor, weights.row(level));
    }
    return;
  }
  if (columns_ > 1 && !fits_kernel(weights.column_stride))
    return pack_by_elements(executor, weights);

  const auto kernel = kernels::pack(executor.isa(), dtype_);
  // Whole granules first, so that only the last one takes the slower, ragged path.
  const int64_t whole = columns_ / kColumnGranule * kColumnGranule;
  for (const Range columns : {Range{0, whole}, Range{whole, columns_}}) {
    if (columns.size() == 0) continue;
    launch(executor, kernel, weights.column_block(columns).buffer(), columns.begin == whole,
           block({0, depth_}, columns).buffer());
  }
}

}  // namespace halmoe::internal
