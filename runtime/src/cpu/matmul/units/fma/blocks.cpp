// Multiply-adds on quantised weights. The registers hold weights 8 deep, while every row passes by.

#include "kernels/matmul_blocks.h"
#include "kernels/matmul_stored.h"
#include "kernels/scale_rows.h"
#include "runtime/src/cpu/matmul/units/block_products.h"
#include "runtime/src/cpu/matmul/units/fma/fma.h"

namespace halmoe::internal::cpu::fma {
namespace {

constexpr Blocking kBlocking{
    .row_block = 48, .has_long_rows = true, .note_rows = 3, .large_task_rows = 1};

void scale_rows(const Executor& serial, const WeightType& weights, const Matrix& x,
                const Matrix& notes) {
  if (!weights.encoding || x.empty()) return;
  const Format& format = format_of(*weights.encoding);
  launch(serial, kernels::scale_rows(serial.features()), x.buffer(), factor_per_byte(format.codes),
         total_factor(format), StagedRows::in_slices(x, notes).of({0, x.rows}));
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
                                    .stage = scale_rows,
                                    .packing = &kIntoBlockPanels,
                                    .multiply = multiply_by_blocks};

constexpr MatmulPath kOnBlocksInPlace{.name = kName,
                                      .serves = kNarrowBlocks | kWideBlocks,
                                      .blocking = kBlocking,
                                      .stage = scale_rows,
                                      .can_read = can_read_blocks,
                                      .multiply = multiply_by_stored_blocks};

}  // namespace halmoe::internal::cpu::fma
