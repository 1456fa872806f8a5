// Lists the products, sorts them by their right-hand matrix, and runs each run of them as a group.

#include <algorithm>
#include <numeric>
#include <tuple>

#include "runtime/src/cpu/matmul/engine/engine.h"
#include "runtime/src/cpu/matmul/matmul.h"

namespace halmoe::internal::cpu {
namespace {

/// Products are listed this many at a time, which keeps the lists under 40 MiB.
constexpr int64_t kMaxListed = int64_t{1} << 20;

/// Where a product's three matrices start, in elements.
struct Product {
  int64_t rhs;
  int64_t out;
  int64_t lhs;

  friend auto operator<=>(const Product&, const Product&) = default;
};

/// Checks an operand's indices, and returns the offset that each stands for.
std::span<const int64_t> read_offsets(Call& call, const GatheredOperand& operand) {
  if (!operand.indices) return {};
  const auto offsets = call.scratch<int64_t>(element_count(operand.indices->shape()));
  operand.for_each_index(call.check(), *operand.indices, [&](int64_t position, int64_t index) {
    offsets[position] = operand.offset_of(index);
  });
  return offsets;
}

int64_t dot(const Dims& coordinates, const Dims& strides) {
  return std::inner_product(coordinates.begin(), coordinates.end(), strides.begin(), int64_t{0});
}

int64_t start_of(const GatheredOperand& operand, std::span<const int64_t> offsets, const Dims& at) {
  return dot(at, operand.strides) + (offsets.empty() ? 0 : offsets[dot(at, operand.index_strides)]);
}

Matrix shifted(Matrix matrix, int64_t elements) {
  matrix.data += elements * size_of(matrix.dtype);
  return matrix;
}

/// Row r is row r % M of product r / M.
class SortedProducts final : public GroupedMatmul {
 public:
  SortedProducts(const ConstTensor& lhs, const ConstTensor& rhs, const Tensor& out,
                 std::span<const Product> products, std::span<const int32_t> ends)
      : lhs_(Matrix::of(lhs)),
        rhs_(Matrix::of(rhs)),
        out_(Matrix::of(out)),
        products_(products),
        ends_(ends) {}

  [[nodiscard]] Operand operand(int64_t group, int /*part*/) const override {
    return {.weights = shifted(rhs_, products_[(ends_[group] - 1) / lhs_.rows].rhs)};
  }

  void load(const Executor& executor, int64_t /*group*/, Range rows, Range depth,
            const Matrix& staged) const override {
    const Matrix source = real_columns(lhs_, depth);
    const Matrix target = viewed_as(staged, lhs_.dtype);
    for_each_product(rows, [&](const Product& product, Range its_rows, Range tile_rows) {
      copy(executor, shifted(source, product.lhs).row_block(its_rows), target.row_block(tile_rows));
    });
  }

  void store(const Executor& executor, int64_t /*group*/, Range rows, Range columns,
             std::span<const Matrix> sums) const override {
    const Matrix source = viewed_as(sums[0], out_.dtype);
    const Matrix target = real_columns(out_, columns);
    for_each_product(rows, [&](const Product& product, Range its_rows, Range tile_rows) {
      copy(executor, source.row_block(tile_rows), shifted(target, product.out).row_block(its_rows));
    });
  }

 private:
  void for_each_product(Range rows, const auto& visit) const {
    for (int64_t row = rows.begin; row < rows.end;) {
      const Range its_rows = Range{0, lhs_.rows}.from(row % lhs_.rows, rows.end - row);
      const int64_t first = row - rows.begin;
      visit(products_[row / lhs_.rows], its_rows, Range{first, first + its_rows.size()});
      row += its_rows.size();
    }
  }

  Matrix lhs_;
  Matrix rhs_;
  Matrix out_;
  std::span<const Product> products_;
  std::span<const int32_t> ends_;
};

/// Sorts `products`, and returns the end row of each run that shares a right-hand matrix.
std::span<const int32_t> group_by_rhs(std::span<Product> products, int64_t height,
                                      std::span<int32_t> ends) {
  if (!std::ranges::is_sorted(products, {}, &Product::rhs)) std::ranges::sort(products);
  std::size_t groups = 0;
  for (int64_t next = 1; next <= std::ssize(products); ++next) {
    if (next == std::ssize(products) || products[next].rhs != products[next - 1].rhs) {
      ends[groups++] = static_cast<int32_t>(next * height);
    }
  }
  return ends.first(groups);
}

}  // namespace

void gather_mm(Call& call, const GatherMmLayout& layout, const Tensor& out) {
  const ConstTensor& lhs = layout.lhs.tensor;
  const ConstTensor& rhs = layout.rhs.tensor;
  const auto lhs_offsets = read_offsets(call, layout.lhs);
  const auto rhs_offsets = read_offsets(call, layout.rhs);
  if (element_count(out.shape()) == 0) return;

  const int64_t height = Matrix::of(lhs).rows;
  const Range all{0, element_count(layout.batch)};
  const int64_t listed = even_piece(all.end, std::min(kMaxListed, kMaxExtent / height));
  const DType real = real_type(lhs.dtype());
  const MatmulShape shape{
      .choices = {choose_exact(call.executor().features(), rhs.dtype(), lhs.dtype())},
      .groups = listed,
      .rows = listed * height,
      .depth = depth_of(Matrix::of(rhs)),
      .columns = width_of(Matrix::of(rhs)),
      .sum_type = real == DType::f64 ? real : DType::f32};
  const MatmulEngine engine(call, {shape});
  const auto list = call.scratch<Product>(listed);
  const auto group_ends = call.scratch<int32_t>(listed);

  for (int64_t first = 0; first < all.end; first += listed) {
    const auto products = list.first(all.from(first, listed).size());
    for (int64_t i = 0; i < std::ssize(products); ++i) {
      const Dims at = coordinates_of(first + i, layout.batch);
      products[i] = {.rhs = start_of(layout.rhs, rhs_offsets, at),
                     .out = dot(at, out.strides()),
                     .lhs = start_of(layout.lhs, lhs_offsets, at)};
    }
    const auto ends = group_by_rhs(products, height, group_ends);
    engine.run(SortedProducts(lhs, rhs, out, products, ends), shape, ends);
  }
}

}  // namespace halmoe::internal::cpu
