#include "runtime/src/matmul/task.h"

#include <array>
#include <cstring>

#include "kernels/matmul_axpy.h"
#include "kernels/matmul_dot.h"
#include "kernels/matmul_packed.h"

namespace halmoe::internal {
namespace {

using namespace schedules;
using namespace schedules::cpu;

constexpr int64_t kLineFloats = kCacheLine / sizeof(float);

/// An odd number of cache lines, which keeps a tile's rows out of each other's cache sets.
int64_t padded_stride(int64_t columns) {
  return (divide_up(columns, kLineFloats) | 1) * kLineFloats;
}

Matrix padded_matrix(std::byte* data, int64_t rows, int64_t columns) {
  return {data, DType::f32, rows, columns, padded_stride(columns), 1};
}

int64_t depth_limit(int64_t rows) {
  return rows <= kDirectRows ? kShortDepth : kDepthBlock;
}

int64_t tile_columns(DType dtype, int64_t depth) {
  return std::max<int64_t>(
             kWeightBudget / (std::max<int64_t>(depth, 64) * size_of(dtype) * kColumnGranule), 1) *
         kColumnGranule;
}

int64_t depth_of(const Operand& operand) {
  const auto* panels = std::get_if<Panels>(&operand.weights);
  return panels != nullptr ? panels->depth() : std::get<Matrix>(operand.weights).rows;
}

}  // namespace

TaskMemory Task::memory_for(const MatmulShape& shape) {
  const int64_t rows = std::min(shape.rows, kRowBlock);
  const int64_t columns = round_up(shape.columns, kColumnGranule);
  const auto staged = [&](int64_t height) {
    return height * padded_stride(std::min(shape.depth, depth_limit(height)) + kLineFloats);
  };
  const int64_t sums =
      std::min(rows * shape.parts * columns, kSumsPerTask) + rows * shape.parts * kLineFloats;
  const int64_t panels =
      std::min(Panels::bytes(DType::f32, shape.depth, columns),
               std::max(kWeightBudget, Panels::bytes(DType::f32, kDepthBlock, 1)));
  return {.staged_rows = std::max(staged(rows), staged(kDirectRows)) * 4,
          .sums = sums * 4,
          .panels = panels};
}

Task::Task(const Executor& serial, const TaskMemory& sizes, std::byte* memory)
    : executor_(serial),
      staged_rows_(memory),
      sums_(staged_rows_ + sizes.staged_rows),
      panels_(sums_ + sizes.sums) {}

void Task::run(const GroupedMatmul& matmul, int parts, int64_t group, Range rows,
               Range columns) const {
  const Matrix all_sums =
      padded_matrix(sums_, parts * rows.size(), round_up(columns.size(), kColumnGranule));
  std::array<Operand, kMaxParts> operands;
  std::array<Matrix, kMaxParts> sums;
  for (int part = 0; part < parts; ++part) {
    operands[part] = matmul.operand(group, part);
    sums[part] =
        all_sums.block({part * rows.size(), (part + 1) * rows.size()}, {0, columns.size()});
  }

  const Range all_depth{0, depth_of(operands[0])};
  const int64_t step = even_piece(all_depth.size(), depth_limit(rows.size()), kDepthGranule);
  // With no depth there is still one pass, which writes the bias or zeros.
  for (int64_t first = 0; first == 0 || first < all_depth.end; first += step) {
    const Range depth = all_depth.from(first, step);
    const Matrix x = padded_matrix(staged_rows_, rows.size(), depth.size());
    matmul.load(executor_, group, rows, depth, x);
    for (int part = 0; part < parts; ++part) {
      const Operand& operand = operands[part];
      const Matrix start = first == 0 ? start_from(operand.bias, columns, sums[part]) : sums[part];
      const Piece piece{.x = x, .start = start, .sums = sums[part]};
      std::visit([&](const auto& weights) { multiply(piece, weights.block(depth, columns)); },
                 operand.weights);
    }
  }
  matmul.store(executor_, group, rows, columns, std::span(sums).first(parts));
}

Matrix Task::start_from(const std::optional<Matrix>& bias, Range columns,
                        const Matrix& sums) const {
  // The last row's sums are written last, so until then it can hold every row's start.
  Matrix start = sums.row(sums.rows - 1);
  fill_with_zeros(executor_, start.column_block({bias ? columns.size() : 0,
                                                 round_up(columns.size(), kColumnGranule)}));
  if (bias) copy(executor_, bias->column_block(columns), start);
  start.rows = sums.rows;
  start.row_stride = 0;
  return start;
}

Task::Piece Task::Piece::column_block(Range columns) const {
  return {.x = x, .start = start.column_block(columns), .sums = sums.column_block(columns)};
}

void Task::launch_tiles(auto kernel, const Piece& piece, auto weights, int64_t first_row,
                        int64_t height, int64_t tiles) const {
  if (tiles == 0) return;
  const auto as_tiles = [&](const Matrix& matrix, int64_t columns) {
    return Buffer(matrix.row(first_row).data, matrix.dtype,
                  {{columns}, {height, matrix.row_stride}, {tiles, height * matrix.row_stride}});
  };
  const int64_t columns = round_up(piece.sums.columns, kColumnGranule);
  launch(executor_, kernel, as_tiles(piece.x, piece.x.columns), weights,
         as_tiles(piece.start, columns), as_tiles(piece.sums, columns));
}

void Task::multiply(const Piece& piece, const Panels& weights) const {
  const auto kernel = kernels::matmul_packed(executor_.isa(), weights.dtype());
  // Heights differ by one at most: a short last tile would leave the multipliers idle.
  const int64_t rows = piece.x.rows;
  const int64_t tiles = divide_up(rows, registers_of(executor_.isa()).tile_rows());
  const int64_t height = rows / tiles;
  const int64_t taller = rows % tiles;
  const Range all{0, piece.sums.columns};
  const int64_t step = tiles == 1 ? all.size() : tile_columns(weights.dtype(), weights.depth());
  for (int64_t first = 0; first < all.end; first += step) {
    const Range columns = all.from(first, step);
    const Piece part = piece.column_block(columns);
    const Buffer<3> panels = weights.block({0, weights.depth()}, columns).buffer();
    launch_tiles(kernel, part, panels, 0, height + 1, taller);
    launch_tiles(kernel, part, panels, taller * (height + 1), height, tiles - taller);
  }
}

/// Returns how many leading columns it did.
int64_t Task::multiply_in_place(const Piece& piece, const Matrix& weights) const {
  const Range whole{0, weights.columns / kColumnGranule * kColumnGranule};
  if (piece.x.rows > kDirectRows || weights.rows % kDepthGranule != 0 || whole.size() == 0)
    return 0;
  const Matrix part = weights.column_block(whole);
  const bool is_dot = part.transposed().has_dense_rows();
  if (!is_dot && !part.has_dense_rows()) return 0;
  const auto kernel = is_dot ? kernels::matmul_dot(executor_.isa(), weights.dtype)
                             : kernels::matmul_axpy(executor_.isa(), weights.dtype);
  launch_tiles(kernel, piece.column_block(whole), (is_dot ? part.transposed() : part).buffer(), 0,
               piece.x.rows, 1);
  return whole.end;
}

void Task::multiply(const Piece& piece, const Matrix& weights) const {
  const Range all_depth{0, weights.rows};
  const Range all{0, weights.columns};
  const int64_t done = multiply_in_place(piece, weights);
  const int64_t depth_step = even_piece(weights.rows, kDepthBlock);
  const int64_t step = tile_columns(weights.dtype, depth_step);
  for (int64_t first = done; first < all.end; first += step) {
    const Range columns = all.from(first, step);
    Piece part = piece.column_block(columns);
    for (int64_t level = 0; level == 0 || level < all_depth.end; level += depth_step) {
      const Range depth = all_depth.from(level, depth_step);
      const Panels panels(executor_.isa(), panels_, weights.dtype, depth.size(), columns.size());
      panels.pack(executor_, weights.block(depth, columns));
      part.x = piece.x.column_block(depth);
      multiply(part, panels);
      part.start = part.sums;
    }
  }
}

}  // namespace halmoe::internal
