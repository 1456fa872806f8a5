// Multiply-adds on float weights: in panels, and in place.

#include "kernels/matmul_axpy.h"
#include "kernels/matmul_dot.h"
#include "kernels/matmul_packed.h"
#include "runtime/src/cpu/matmul/units/fma/fma.h"

namespace halmoe::internal::cpu::fma {
namespace {

void multiply_by_panels(const Executor& serial, const Piece& piece, const WeightView& weights) {
  const auto& panels = weights.as<Panels>();
  multiply_in_registers(serial, kernels::matmul_packed(serial.features(), panels.dtype()), piece,
                        panels, panels.width(), registers_of(serial.features()).tile_rows(),
                        &Panels::buffer);
}

bool can_read_in_place(Features /*features*/, const WeightView& view, int64_t rows) {
  const auto* floats = view.if_in<Floats>();
  if (floats == nullptr) return false;
  const Matrix& weights = floats->matrix;
  if (is_complex(weights.dtype) || weights.rows % kDepthGranule != 0) return false;
  if (floats->is_depth_contiguous()) return rows <= kInPlacePasses * kInPlaceRows;
  return rows <= kInPlaceRows && weights.has_dense_rows() && weights.columns % kColumnGranule == 0;
}

void multiply_in_place(const Executor& serial, const Piece& piece, const WeightView& view) {
  const Matrix& weights = view.as<Floats>().matrix;
  if (!view.as<Floats>().is_depth_contiguous()) {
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

}  // namespace

constexpr MatmulPath kOnPanels{.name = kName,
                               .serves = kFloatWeights | kBf16InPlace,
                               .packing = &kIntoPanels,
                               .multiply = multiply_by_panels};

constexpr MatmulPath kOnFloatsInPlace{.name = kName,
                                      .serves = kFloatWeights | kBf16InPlace,
                                      .blocking = {.has_long_rows = true},
                                      .can_read = can_read_in_place,
                                      .multiply = multiply_in_place};

constexpr MatmulPath kOnRaggedBlocks{.name = kName,
                                     .serves = kRaggedBlocks,
                                     .packing = &kRaggedBlocksIntoPanels,
                                     .multiply = multiply_by_panels};

}  // namespace halmoe::internal::cpu::fma
