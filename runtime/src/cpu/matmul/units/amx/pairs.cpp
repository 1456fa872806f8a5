// AMX on pair panels.

#include "kernels/matmul_amx.h"
#include "runtime/src/cpu/matmul/units/amx/tiles.h"
#include "runtime/src/cpu/matmul/units/pair_products.h"

namespace halmoe::internal::cpu::amx {
namespace {

/// How many bytes ahead to fetch packed weights that are read only once.
constexpr int64_t kStreamLead = 16 * 1024;

void multiply_by_panels(const Executor& serial, const Piece& piece, const WeightView& weights) {
  const auto& panels = weights.as<PairPanels>();
  const Piece whole = padded(piece, panels);
  const Range all{0, piece.sums.columns};
  // One tile of rows reads each weight once, so it streams them, and needs no tile in cache.
  const bool is_stream = piece.x.rows <= kAmxTileSide && !piece.has_weights_in_cache;
  const int64_t step =
      is_stream ? kMostTileColumns
                : std::min(tile_columns(whole.x.columns, 2, kBlocking), kMostTileColumns);
  for (int64_t first = 0; first < all.end; first += step) {
    const Range columns = all.from(first, step);
    const PairPanels tile = panels.block({0, panels.depth()}, columns);
    const Upcoming next = is_stream ? tile.upcoming() : tile_after(piece, panels, columns);
    const int64_t lead = is_stream ? kStreamLead : 0;
    multiply_tile(serial, whole.column_block(columns), tile, next, {lead, lead + next.bytes()});
  }
}

}  // namespace

void multiply_tile(const Executor& serial, const Piece& piece, const PairPanels& weights,
                   const Upcoming& next, Range fetched) {
  const int64_t rows = piece.x.rows;
  // Each tile of rows fetches its share of `next`.
  const auto multiply = [&](const Piece& part, Tiles tiles, int64_t first_row) {
    const auto share = [&](int64_t row) {
      return fetched.begin + fetched.size() * row / round_up(rows, kAmxTileSide);
    };
    if (tiles.count == 0) return;
    launch_fetching(serial, kernels::matmul_amx(serial.features(), static_cast<int>(tiles.height)),
                    part, kPairPanelWidth, tiles, weights.halves(), next,
                    {share(first_row), share(first_row + tiles.height * tiles.count)});
  };
  const int64_t tall_rows = rows / kAmxMostRows * kAmxMostRows;
  const Range rest{rows / kAmxTileSide * kAmxTileSide, rows};
  multiply(piece, {0, kAmxMostRows, rows / kAmxMostRows}, 0);
  multiply(piece, {tall_rows, kAmxTileSide, (rows - tall_rows) / kAmxTileSide}, tall_rows);
  if (rest.size() == 0) return;

  // A tile is written whole, so the last rows' sums pass through the notes. Whatever lies below
  // the staged rows only changes sums that nobody reads.
  const Matrix spare = piece.notes.block({0, rest.size()}, {0, piece.sums.columns});
  Piece last{.x = piece.x.row_block(rest), .start = piece.start, .sums = spare};
  if (piece.start.row_stride != 0) {
    copy(serial, piece.start.row_block(rest), spare);
    last.start = spare;
  }
  multiply(last, {0, kAmxTileSide, 1}, rest.begin);
  copy(serial, spare, piece.sums.row_block(rest));
}

constexpr MatmulPath kOnPairPanels{.name = kName,
                                   .needs = Features::amx,
                                   .serves = kPairPanels,
                                   .rounding = {.to_bfloat16 = true},
                                   .blocking = kBlocking,
                                   .stage = pad_rows,
                                   .packing = &kIntoPairPanels,
                                   .multiply = multiply_by_panels};

constexpr MatmulPath kOnUnpackedPairs = [] {
  MatmulPath path = kOnPairPanels;
  path.serves = kBf16InPlace;
  // Its shortcut in place keeps a second, transposed copy of the rows in L2.
  path.blocking.row_block = 192;
  return path;
}();

}  // namespace halmoe::internal::cpu::amx
