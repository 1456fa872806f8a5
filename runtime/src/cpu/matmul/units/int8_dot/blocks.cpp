#include "kernels/matmul_blocks_int8.h"
#include "kernels/matmul_stored_int8.h"
#include "kernels/round_rows.h"
#include "runtime/src/cpu/matmul/units/block_products.h"
#include "runtime/src/cpu/matmul/units/int8_dot/int8_dot.h"

namespace halmoe::internal::cpu::int8_dot {
namespace {

constexpr std::string_view kName = "int8 products";
constexpr Blocking kBlocking{
    .row_block = kBlockTileRows, .has_long_rows = true, .note_rows = 1, .large_task_rows = 1};

void round_rows(const Executor& serial, const WeightType& weights, const Matrix& x,
                const Matrix& notes) {
  if (!weights.encoding || x.empty()) return;
  const Format& format = format_of(*weights.encoding);
  const bool limits_pairs = has_wide_levels(format.codes) &&
                            byte_products_of(serial.features()) == ByteProducts::in_16_bits;
  launch(serial,
         kernels::round_rows(serial.features(), format.scales.group_values, int{limits_pairs}),
         x.buffer(), total_factor(format),
         StagedRows::rounded(x, notes, *weights.encoding).of({0, x.rows}));
}

void multiply_by_blocks(const Executor& serial, const Piece& piece, const WeightView& weights) {
  const auto& panels = weights.as<BlockPanels>();
  panels.with_arguments([&](auto... arguments) {
    multiply_blocks(serial, kernels::matmul_blocks_int8(serial.features(), panels.encoding()),
                    piece, StagedRows::rounded(piece.x, piece.notes, panels.encoding()),
                    panels.width(), arguments...);
  });
}

void multiply_by_stored_blocks(const Executor& serial, const Piece& piece,
                               const WeightView& weights) {
  const auto& blocks = weights.as<Blocks>();
  const Encoding encoding = stored_encoding(blocks);
  multiply_blocks(serial, kernels::matmul_stored_int8(serial.features(), encoding), piece,
                  StagedRows::rounded(piece.x, piece.notes, encoding), 1,
                  blocks.stored().bytes.buffer());
}

}  // namespace

constexpr MatmulPath kOnBlockPanels{.name = kName,
                                    .serves = kNarrowBlocks | kWideBlocks,
                                    .rounding = {.to_int8 = true},
                                    .blocking = kBlocking,
                                    .stage = round_rows,
                                    .packing = &kIntoBlockPanels,
                                    .multiply = multiply_by_blocks};

constexpr MatmulPath kOnBlocksInPlace{.name = kName,
                                      .serves = kNarrowBlocks | kWideBlocks,
                                      .rounding = {.to_int8 = true},
                                      .blocking = kBlocking,
                                      .stage = round_rows,
                                      .can_read = can_read_blocks,
                                      .multiply = multiply_by_stored_blocks};

}  // namespace halmoe::internal::cpu::int8_dot
