#include "runtime/src/cpu/matmul/weight_gradient.h"

#include "kernels/transpose.h"
#include "kernels/transpose_pairs.h"
#include "layouts/tile_budget.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

/// The kernel takes whole tiles, so the last ones each way are moved back over those before.
void transpose_in_pairs(const Executor& executor, const Matrix& source, const Matrix& staged) {
  const auto whole_and_last = [](int64_t size, int64_t tile) {
    return std::array{Range{0, size / tile * tile},
                      Range{size % tile == 0 ? size : size - tile, size}};
  };
  for (const Range depth : whole_and_last(staged.columns, 2 * kWordSquareSide)) {
    for (const Range rows : whole_and_last(staged.rows, kWordSquareSide)) {
      const Matrix target = staged.block(rows, depth);
      if (target.empty()) continue;
      launch(executor, kernels::transpose_pairs(executor.features(), 0),
             source.block(depth, rows).buffer(),
             Buffer(target.data, DType::u32,
                    {{target.columns / 2}, {target.rows, target.row_stride / 2}}));
    }
  }
}

void transpose(const Executor& executor, const Matrix& source, const Matrix& staged) {
  const int64_t side = source.has_dense_rows() ? std::min(source.rows, source.columns) : 0;
  if (staged.dtype == DType::f32 && side >= kTransposeTile) {
    launch(executor, kernels::transpose(executor.features(), source.dtype), source.buffer(),
           staged.buffer());
  } else if (staged.dtype == DType::bf16 && source.dtype == DType::bf16 &&
             side >= 2 * kWordSquareSide) {
    transpose_in_pairs(executor, source, staged);
  } else {
    copy(executor, source.transposed(), staged);
  }
}

}  // namespace

class WeightGradient::Product final : public GroupedMatmul {
 public:
  /// The groups are `ends` from `skipped` on, and the first writes `first`.
  Product(const Matrix& left, const Matrix& right, std::span<const int32_t> ends, int64_t skipped,
          const Matrix& first, int64_t group_stride)
      : left_(left),
        right_(right),
        ends_(ends),
        skipped_(skipped),
        first_(first),
        group_stride_(group_stride) {}

  [[nodiscard]] Operand operand(int64_t group, int /*part*/) const override {
    return {.weights = right_.row_block(routed_rows(group))};
  }

  void load(const Executor& executor, int64_t group, Range rows, Range depth,
            const Matrix& staged) const override {
    transpose(executor, left_.row_block(routed_rows(group)).block(depth, within(group, rows)),
              staged);
  }

  void store(const Executor& executor, int64_t group, Range rows, Range columns,
             std::span<const Matrix> sums) const override {
    copy(executor, sums[0], block_of_result(group, rows, columns));
  }

  /// The depth is an expert's rows, which are few, so a copy of the sums would be felt.
  [[nodiscard]] std::optional<Matrix> destination(int64_t group, Range rows,
                                                  Range columns) const override {
    return block_of_result(group, rows, columns);
  }

 private:
  [[nodiscard]] Matrix block_of_result(int64_t group, Range rows, Range columns) const {
    Matrix out = first_;
    out.data += group * group_stride_ * size_of(out.dtype);
    return out.block(within(group, rows), columns);
  }

  [[nodiscard]] Range routed_rows(int64_t group) const {
    const int64_t position = skipped_ + group;
    return {position == 0 ? 0 : ends_[position - 1], ends_[position]};
  }

  [[nodiscard]] Range within(int64_t group, Range rows) const {
    return {rows.begin - group * first_.rows, rows.end - group * first_.rows};
  }

  Matrix left_;
  Matrix right_;
  std::span<const int32_t> ends_;
  int64_t skipped_;
  Matrix first_;
  int64_t group_stride_;
};

WeightGradient::WeightGradient(Call& call, const Choice& choice, const std::optional<Tensor>& out,
                               int64_t most_rows)
    : shape_{.choices = {choice}} {
  if (!out || element_count(out->shape()) == 0) return;
  first_ = out->rank() == 3 ? Matrix::of(*out) : Matrix::of(*out).row(0);
  group_stride_ = out->shape()[0] > 1 ? out->strides()[0] : 0;
  is_transposed_ = first_.rows > 1 && first_.row_stride == 1 && first_.column_stride != 1;
  if (is_transposed_) first_ = first_.transposed();
  // The engine counts rows in 32 bits, so it may take several runs.
  const int64_t groups = std::min(out->shape()[0], kMaxExtent / first_.rows);
  shape_ = {.choices = {choice},
            .groups = groups,
            .rows = groups * first_.rows,
            .depth = most_rows,
            .columns = first_.columns};
  result_ends_ = call.scratch<int32_t>(groups);
  for (int64_t group = 0; group < groups; ++group) {
    result_ends_[group] = static_cast<int32_t>((group + 1) * first_.rows);
  }
}

void WeightGradient::run(const MatmulEngine& engine, const Matrix& x, const Matrix& grad,
                         int64_t first_group, std::span<const int32_t> ends) const {
  if (first_.empty()) return;
  for (int64_t done = 0; done < std::ssize(ends); done += shape_.groups) {
    Matrix first = first_;
    first.data += (first_group + done) * group_stride_ * size_of(first.dtype);
    const Product product(is_transposed_ ? grad : x, is_transposed_ ? x : grad, ends, done, first,
                          group_stride_);
    MatmulShape shape = shape_;
    shape.groups = std::min(shape_.groups, std::ssize(ends) - done);
    shape.rows = shape.groups * first_.rows;
    engine.run(product, shape, result_ends_.first(shape.groups));
  }
}

}  // namespace halmoe::internal::cpu
