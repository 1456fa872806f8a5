// The paths that multiply float weights in vector registers: in panels, and in place.

#include "kernels/matmul_axpy.h"
#include "kernels/matmul_dot.h"
#include "kernels/matmul_packed.h"
#include "runtime/src/cpu/matmul/path_kernels.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

bool is_depth_contiguous(const Matrix& weights) {
  return weights.transposed().has_dense_rows();
}

DType packed_type(const WeightView& source) {
  return real_type(source.as<Floats>().matrix.dtype);
}

}  // namespace

const Packing kIntoPanels{
    .bytes =
        [](const WeightView& source) {
          return Panels::bytes(packed_type(source), source.depth(), source.columns());
        },
    .view =
        [](Features features, const WeightView& source, std::byte* memory) {
          return WeightView(
              Panels(features, memory, packed_type(source), source.depth(), source.columns()));
        },
    .fill =
        [](const Executor& serial, const WeightView& source, const WeightView& packed) {
          packed.as<Panels>().pack(serial, source.as<Floats>().matrix);
        },
    .tile = [](const WeightView& source,
               int64_t rows) { return float_tile_to_pack(source, rows, kDepthGranule); }};

/// A tile is long in the direction that the weights lie in, so that it leaves memory in long runs.
TileSize float_tile_to_pack(const WeightView& source, int64_t rows, int granule) {
  const auto& weights = source.as<Floats>();
  const int64_t most =
      is_depth_contiguous(weights.matrix) ? kDepthBlockBytes : packed_tile_depth(rows);
  const int64_t depth = even_piece(weights.depth(), most, granule);
  return {depth,
          even_piece(weights.columns(), tile_columns(depth, weights.type().bytes), kColumnGranule)};
}

void leave_rows(const Executor& /*serial*/, const WeightType& /*weights*/, const Matrix& /*x*/,
                const Matrix& /*notes*/) {}

void multiply_by_panels(const Executor& serial, const Piece& piece, const WeightView& weights) {
  const auto& panels = weights.as<Panels>();
  multiply_in_registers(serial, kernels::matmul_packed(serial.features(), panels.dtype()), piece,
                        panels, panels.width(), registers_of(serial.features()).tile_rows(),
                        &Panels::buffer);
}

bool can_read_in_place(const Matrix& weights, int64_t rows) {
  if (is_complex(weights.dtype) || weights.rows % kDepthGranule != 0) return false;
  if (is_depth_contiguous(weights)) return rows <= kInPlacePasses * kInPlaceRows;
  return rows <= kInPlaceRows && weights.has_dense_rows() && weights.columns % kColumnGranule == 0;
}

void multiply_in_place(const Executor& serial, const Piece& piece, const WeightView& view) {
  const Matrix& weights = view.as<Floats>().matrix;
  if (!is_depth_contiguous(weights)) {
    // One of the kernel's blocks at a time: over several, Halide's assertions overrate its reach.
    const Range all{0, weights.columns};
    const int64_t step = kInPlaceSumRowBytes / size_of(piece.sums.dtype);
    for (int64_t first = 0; first < all.end; first += step) {
      const Range columns = all.from(first, step);
      launch_tiles(serial, kernels::matmul_axpy(serial.features(), weights.dtype),
                   piece.column_block(columns), kColumnGranule, {0, piece.x.rows, 1},
                   weights.column_block(columns).buffer());
    }
    return;
  }
  const auto kernel = kernels::matmul_dot(serial.features(), weights.dtype);
  for_each_tile(piece, kInPlaceRows, size_of(weights.dtype), [&](Range columns, Tiles tiles) {
    const Piece part = piece.column_block(columns);
    const int64_t run = divide_up(columns.size(), kStreams);
    for (int64_t tile = 0; tile < tiles.count; ++tile) {
      const auto in_runs = [&](const Matrix& matrix, int64_t length, int64_t run_stride) {
        return Buffer(matrix.row(tiles.first_row + tile * tiles.height).data, matrix.dtype,
                      {{length}, {tiles.height, matrix.row_stride}, {kStreams, run_stride}});
      };
      launch(serial, kernel, in_runs(part.x, part.x.columns, 0),
             weights.column_block(columns).transposed().buffer(), in_runs(part.start, run, run),
             in_runs(part.sums, run, run));
    }
  });
}

}  // namespace halmoe::internal::cpu
