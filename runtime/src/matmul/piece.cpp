#include "runtime/src/matmul/piece.h"

#include "kernels/matmul_axpy.h"
#include "kernels/matmul_dot.h"
#include "kernels/matmul_packed.h"
#include "schedules/cpu/matmul_tasks.h"

namespace halmoe::internal {
namespace {

using namespace schedules;
using namespace schedules::cpu;

struct Tiles {
  int64_t first_row;
  int64_t height;
  int64_t count;
};

Piece columns_of(const Piece& piece, Range columns) {
  return {piece.x, piece.start.column_block(columns), piece.sums.column_block(columns)};
}

void launch_tiles(const Executor& serial, auto kernel, const Piece& piece, auto weights,
                  int64_t granule, const Tiles& tiles) {
  if (tiles.count == 0) return;
  const auto as_tiles = [&](const Matrix& matrix, int64_t columns) {
    return Buffer(matrix.row(tiles.first_row).data, matrix.dtype,
                  {{columns},
                   {tiles.height, matrix.row_stride},
                   {tiles.count, tiles.height * matrix.row_stride}});
  };
  const int64_t columns = round_up(piece.sums.columns, granule);
  launch(serial, kernel, as_tiles(piece.x, piece.x.columns), weights,
         as_tiles(piece.start, columns), as_tiles(piece.sums, columns));
}

bool is_depth_contiguous(const Matrix& weights) {
  return weights.transposed().has_dense_rows();
}

}  // namespace

void multiply_packed(const Executor& serial, const Piece& piece, const Panels& weights) {
  const auto kernel = kernels::matmul_packed(serial.isa(), weights.dtype());
  // Heights differ by one at most: a short last tile would leave the multipliers idle.
  const int64_t rows = piece.x.rows;
  const int64_t count = divide_up(rows, registers_of(serial.isa()).tile_rows());
  const int64_t height = rows / count;
  const int64_t taller = rows % count;
  const Range all{0, piece.sums.columns};
  const int64_t step =
      count == 1 ? all.size() : tile_columns(weights.depth(), size_of(weights.dtype()));
  for (int64_t first = 0; first < all.end; first += step) {
    const Range columns = all.from(first, step);
    const Buffer<3> panels = weights.block({0, weights.depth()}, columns).buffer();
    for (const Tiles& tiles :
         {Tiles{0, height + 1, taller}, Tiles{taller * (height + 1), height, count - taller}}) {
      launch_tiles(serial, kernel, columns_of(piece, columns), panels, weights.width(), tiles);
    }
  }
}

void pack_and_multiply(const Executor& serial, const Piece& piece, const Matrix& weights,
                       std::byte* memory) {
  const DType dtype = real_type(weights.dtype);
  const Range all_depth{0, piece.x.columns};
  const Range all_columns{0, piece.sums.columns};
  // A tile is long in the direction that the weights lie in, so that it leaves memory in long runs.
  const int64_t depth_step =
      even_piece(all_depth.end,
                 is_depth_contiguous(weights) ? kDepthBlockBytes : packed_tile_depth(piece.x.rows),
                 kDepthGranule);
  const int64_t column_step =
      even_piece(all_columns.end, tile_columns(depth_step, size_of(dtype)), kColumnGranule);
  for (int64_t level = 0; level == 0 || level < all_depth.end; level += depth_step) {
    const Range depth = all_depth.from(level, depth_step);
    const Piece band{piece.x.column_block(depth), level == 0 ? piece.start : piece.sums,
                     piece.sums};
    for (int64_t first = 0; first < all_columns.end; first += column_step) {
      const Range columns = all_columns.from(first, column_step);
      const Panels panels(serial.isa(), memory, dtype, depth.size(), columns.size());
      panels.pack(serial, real_block(weights, depth, columns));
      multiply_packed(serial, columns_of(band, columns), panels);
    }
  }
}

bool can_read_in_place(const Matrix& weights) {
  if (is_complex(weights.dtype) || weights.rows % kDepthGranule != 0) return false;
  return is_depth_contiguous(weights) ||
         (weights.has_dense_rows() && weights.columns % kColumnGranule == 0);
}

void multiply_in_place(const Executor& serial, const Piece& piece, const Matrix& weights) {
  const int64_t rows = piece.x.rows;
  if (!is_depth_contiguous(weights)) {
    return launch_tiles(serial, kernels::matmul_axpy(serial.isa(), weights.dtype), piece,
                        weights.buffer(), kColumnGranule, {0, rows, 1});
  }
  const int64_t run = divide_up(weights.columns, kStreams);
  const auto in_runs = [&](const Matrix& matrix, int64_t columns, int64_t run_stride) {
    return Buffer(matrix.data, matrix.dtype,
                  {{columns}, {rows, matrix.row_stride}, {kStreams, run_stride}});
  };
  launch(serial, kernels::matmul_dot(serial.isa(), weights.dtype),
         in_runs(piece.x, piece.x.columns, 0), weights.transposed().buffer(),
         in_runs(piece.start, run, run), in_runs(piece.sums, run, run));
}

}  // namespace halmoe::internal
