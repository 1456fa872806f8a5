// Multiply-adds on quantised weights. The registers hold weights 8 deep, while every row passes by.

#include "kernels/matmul_blocks.h"
#include "kernels/matmul_stored.h"
#include "kernels/slice_rows.h"
#include "runtime/src/cpu/matmul/units/block_products.h"
#include "runtime/src/cpu/matmul/units/fma/fma.h"

namespace halmoe::internal::cpu::fma {
namespace {

constexpr Blocking kBlocking{
    .row_block = 48, .has_long_rows = true, .note_rows = 3, .large_task_rows = 1};

void slice_rows(const Executor& serial, const WeightType& /*weights*/, const Matrix& x,
                const Matrix& notes) {
  if (x.empty()) return;
  launch(serial, kernels::slice_rows(serial.features()), x.buffer(),
         StagedRows::in_slices(x, notes).of({0, x.rows}));
}

void multiply_by_blocks(const Executor& serial, const Piece& piece, const WeightView& weights) {
  const auto& panels = weights.as<BlockPanels>();
  panels.with_arguments([&](auto... arguments) {
    multiply_blocks(serial, kernels::matmul_blocks(serial.features(), panels.encoding()), piece,
                    StagedRows::in_slices(piece.x, piece.notes), panels.width(), arguments...);
  });
}

void multiply_by_stored_blocks(const Executor& serial, const Piece& piece,
                               const WeightView& weights) {
  const auto& blocks = weights.as<Blocks>();
  multiply_blocks(serial, kernels::matmul_stored(serial.features(), stored_encoding(blocks)), piece,
                  StagedRows::in_slices(piece.x, piece.notes), 1, blocks.stored().bytes.buffer());
}

}  // namespace

constexpr MatmulPath kOnBlockPanels{.name = kName,
                                    .serves = kNarrowBlocks | kWideBlocks | kFloatBlocks,
                                    .blocking = kBlocking,
                                    .stage = slice_rows,
                                    .packing = &kIntoBlockPanels,
                                    .multiply = multiply_by_blocks};

constexpr MatmulPath kOnBlocksInPlace{.name = kName,
                                      .serves = kNarrowBlocks | kWideBlocks,
                                      .blocking = kBlocking,
                                      .stage = slice_rows,
                                      .can_read = can_read_blocks,
                                      .multiply = multiply_by_stored_blocks};

}  // namespace halmoe::internal::cpu::fma
