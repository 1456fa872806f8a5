// Quantised weights on AMX: a tile at a time is decoded to bfloat16 pair panels, and multiplied
// while it is in cache. Integer tiles must leave the unit after every group to be scaled, and
// measure half as fast.

#include "kernels/blocks_to_pairs.h"
#include "runtime/src/cpu/matmul/units/amx/tiles.h"

namespace halmoe::internal::cpu::amx {
namespace {

void decode_and_multiply(const Executor& serial, const Piece& piece, const WeightView& weights) {
  const auto& panels = weights.as<BlockPanels>();
  const Range depth{0, panels.depth()};
  const Range all{0, piece.sums.columns};
  // `multiply_tile` has the first rows of the notes.
  std::byte* const memory = piece.notes.data + int64_t{kAmxTileSide} * kRowNotes * sizeof(float);
  static_assert((kBlocking.row_granule * kBlocking.note_rows - kAmxTileSide) * kRowNotes * 4 >=
                kTileBudget / 2);
  const int64_t step =
      std::min<int64_t>(tile_columns(depth.size(), 2, kBlocking) / 2, kMostTileColumns);
  for (int64_t first = 0; first < all.end; first += step) {
    const Range columns = all.from(first, step);
    const BlockPanels codes = panels.block(depth, columns);
    const PairPanels tile(memory, depth.size(), columns.size());
    constexpr int64_t kStepWords = kPairPanelWidth * kStepValues / 2;
    const int64_t steps = depth.size() / kStepValues;
    const int64_t width = panels.width();
    codes.with_arguments([&](auto... arguments) {
      if (steps == 0) return;
      launch(serial, kernels::blocks_to_pairs(serial.features(), panels.encoding()), arguments...,
             Buffer(memory, DType::u32,
                    {{width},
                     {kStepValues / 2, kPairPanelWidth},
                     {steps, kStepWords},
                     {codes.panels(), steps * kStepWords}}));
    });
    const Range later = all.from(columns.end, step);
    const Upcoming next = later.size() > 0 && !piece.has_weights_in_cache
                              ? panels.block(depth, later).upcoming_codes()
                              : Upcoming();
    // The decoder fetches the rest as it goes, which keeps memory busy in both phases.
    multiply_tile(serial, piece.column_block(columns), tile, next, {0, next.bytes() / 2});
  }
}

}  // namespace

constexpr MatmulPath kOnBlockPanels{.name = kName,
                                    .needs = Features::amx | Features::avx512,
                                    .serves = kNarrowBlocks | kWideBlocks | kFloatBlocks,
                                    .rounding = {.to_bfloat16 = true},
                                    .blocking = kBlocking,
                                    .packing = &kIntoBlockPanels,
                                    .multiply = decode_and_multiply};

}  // namespace halmoe::internal::cpu::amx
