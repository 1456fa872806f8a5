#include "runtime/src/cpu/layer/low_rank.h"

#include <array>
#include <ranges>

#include "kernels/add_low_rank.h"
#include "kernels/narrow_rows.h"
#include "layouts/tile_budget.h"

namespace halmoe::internal::cpu {
namespace {

using layouts::kColumnGranule;
using layouts::kInPlaceRows;

/// The kernel writes whole multiples of so many ranks.
constexpr int64_t kRankGranule = 4;
/// The most rows of a task that makes narrow rows, and of a step of one that sums over rows.
constexpr int64_t kRowBlock = 64;
/// The columns of a task that sums over rows. A step's rows then take half of the tile budget.
constexpr int64_t kColumnSlice = 512;

int64_t staged_stride(int64_t columns) {
  return round_up(columns, kColumnGranule) + kCacheLine / size_of(DType::f32);
}

Range rows_of(const Run& run, int64_t group) {
  return {group == 0 ? 0 : run.ends[group - 1], run.ends[group]};
}

Buffer<3> as_one_tile(const Matrix& matrix, int64_t columns) {
  return {matrix.data,
          matrix.dtype,
          {{columns, matrix.column_stride}, {matrix.rows, matrix.row_stride}, {1, 0}}};
}

}  // namespace

void add_low_rank(const Executor& serial, const Matrix& narrow, const Matrix& wide,
                  const Matrix& start, const Matrix& out) {
  const int64_t columns = round_up(out.columns, kColumnGranule);
  const Range all{0, out.rows};
  const int64_t height = even_piece(all.end, layouts::registers_of(serial.features()).tile_rows());
  for (int64_t first = 0; first < all.end; first += height) {
    const Range rows = all.from(first, height);
    launch(serial, kernels::add_low_rank(serial.features()),
           as_one_tile(narrow.row_block(rows), narrow.columns),
           wide.column_block({0, columns}).buffer(), as_one_tile(start.row_block(rows), columns),
           as_one_tile(out.row_block(rows), columns));
  }
}

LowRankProducts::LowRankProducts(Call& call, int64_t most_columns)
    : executor_(call.executor()),
      tiles_(scratch_matrix(call, DType::f32, executor_.threads(),
                            std::max(kInPlaceRows * staged_stride(most_columns),
                                     kRowBlock * staged_stride(kColumnSlice)))) {}

Matrix LowRankProducts::scratch_for_narrow_rows(Call& call, int64_t rows, int64_t rank) {
  Matrix narrow = scratch_matrix(call, DType::f32, rows, round_up(rank, kRankGranule));
  narrow.columns = rank;
  return narrow;
}

Matrix LowRankProducts::staged(const Run& run, const RoutedRows& rows, Range range,
                               int worker) const {
  const auto& [source, top_k] = rows;
  const Matrix tile{tiles_.row(worker).data, DType::f32, range.size(), source.columns,
                    staged_stride(source.columns)};
  const Executor serial = executor_.serial();
  if (top_k == 0) copy(serial, source.row_block(range), tile);
  for (int64_t row = range.begin; row < range.end && top_k > 0; ++row) {
    copy(serial, source.row(run.assignments[row] / top_k), tile.row(row - range.begin));
  }
  return tile;
}

void LowRankProducts::narrow(const Run& run, const RoutedRows& rows, const Factor& factor,
                             float scale, const Matrix& out) const {
  if (run.ends.empty()) return;
  // A task is the part of a group in one block of rows, and its number is the sum of theirs.
  const auto last_task = [&](int64_t group) { return group + run.ends[group] / kRowBlock; };
  const auto groups = std::views::iota(0, static_cast<int>(run.ends.size()));
  const Executor serial = executor_.serial();
  executor_.parallel(last_task(groups.back()) + 1, [&](int64_t task, int worker) {
    const int64_t group = *std::ranges::lower_bound(groups, task, {}, last_task);
    const int64_t block = (task - group) * kRowBlock;
    const Range own = rows_of(run, group);
    const Range mine{std::max(own.begin, block), std::min(own.end, block + kRowBlock)};
    for (int64_t first = mine.begin; first < mine.end; first += kInPlaceRows) {
      const Range tile = mine.from(first, kInPlaceRows);
      launch(serial, kernels::narrow_rows(serial.features()),
             staged(run, rows, tile, worker).buffer(),
             factor.at(run.experts.begin + group).buffer(), scale,
             out.block(tile, {0, round_up(out.columns, kRankGranule)}).buffer());
    }
  });
}

void LowRankProducts::sum_over_rows(const Run& run, const Matrix& narrow, const RoutedRows& rows,
                                    const MatrixStack& out) const {
  alignas(kCacheLine) static constexpr std::array<float, kColumnSlice> kZeros{};
  const Range all{0, out.first.columns};
  const int64_t width = even_piece(all.end, kColumnSlice, kColumnGranule);
  const int64_t slices = divide_up(all.end, width);
  const Executor serial = executor_.serial();
  executor_.parallel(run.experts.size() * slices, [&](int64_t task, int worker) {
    const Range own = rows_of(run, task / slices);
    const Range columns = all.from(task % slices * width, width);
    const Matrix sums = out.at(run.experts.begin + task / slices).column_block(columns);
    if (own.size() == 0) fill_with_zeros(serial, sums);
    Matrix start = Matrix::dense(kZeros.data(), DType::f32, sums.rows, sums.columns);
    start.row_stride = 0;
    for (int64_t first = own.begin; first < own.end; first += kRowBlock, start = sums) {
      const Range block = own.from(first, kRowBlock);
      add_low_rank(serial, narrow.row_block(block).transposed(),
                   staged(run, rows.column_block(columns), block, worker), start, sums);
    }
  });
}

}  // namespace halmoe::internal::cpu
