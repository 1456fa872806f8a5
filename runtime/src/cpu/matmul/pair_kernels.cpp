// The paths on pair panels: AMX, bfloat16 dot products, and float32 multiply-adds.

#include "kernels/matmul_amx.h"
#include "kernels/matmul_bf16_dot.h"
#include "kernels/matmul_pairs.h"
#include "runtime/src/cpu/matmul/path_kernels.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

/// With the zeros that `pad_rows` wrote.
Piece padded(Piece piece, const PairPanels& weights) {
  piece.x.columns = weights.padded_depth();
  return piece;
}

void multiply_in_vectors(const Executor& serial, auto kernel, const Piece& piece,
                         const WeightView& weights, auto buffer_of) {
  const auto& panels = weights.as<PairPanels>();
  multiply_in_registers(serial, kernel, padded(piece, panels), panels, kPairPanelWidth,
                        kAvx512Registers.tile_rows(), buffer_of);
}

}  // namespace

const Packing kIntoPairPanels{
    .bytes =
        [](const WeightView& source) {
          return PairPanels::bytes(source.depth(), source.columns());
        },
    .view =
        [](Features, const WeightView& source, std::byte* memory) {
          return WeightView(PairPanels(memory, source.depth(), source.columns()));
        },
    .fill =
        [](const Executor& serial, const WeightView& source, const WeightView& packed) {
          packed.as<PairPanels>().pack(serial, source.as<Floats>().matrix);
        },
    .tile = [](const WeightView& source,
               int64_t rows) { return float_tile_to_pack(source, rows, kAmxTileDepth); }};

void pad_rows(const Executor& serial, const WeightType& /*weights*/, const Matrix& x,
              const Matrix& /*notes*/) {
  if (x.columns % kAmxTileDepth == 0) return;
  // A staged row has room for a whole vector of zeros, which is faster to write than a few.
  const int64_t end =
      std::max(round_up(x.columns, kAmxTileDepth), x.columns + kCacheLine / size_of(x.dtype));
  fill_with_zeros(serial, x.column_block({x.columns, end}));
}

void multiply_tile_on_amx(const Executor& serial, const Piece& piece, const PairPanels& weights,
                          const Upcoming& next, Range fetched) {
  const auto multiply = [&](const Piece& part, Tiles tiles, Range share) {
    launch_fetching(serial, kernels::matmul_amx(serial.features()), part, kPairPanelWidth, tiles,
                    weights.halves(), next, share);
  };
  const int64_t rows = piece.x.rows;
  const Range rest{rows / kAmxTileSide * kAmxTileSide, rows};
  const int64_t middle = fetched.begin + fetched.size() * rest.begin / round_up(rows, kAmxTileSide);
  if (rest.begin > 0)
    multiply(piece, {0, kAmxTileSide, rows / kAmxTileSide}, {fetched.begin, middle});
  if (rest.size() == 0) return;

  // A tile is written whole, so the last rows' sums pass through the notes. Whatever lies below
  // the staged rows only changes sums that nobody reads.
  const Matrix spare = piece.notes.block({0, rest.size()}, {0, piece.sums.columns});
  Piece last{.x = piece.x.row_block(rest), .start = piece.start, .sums = spare};
  if (piece.start.row_stride != 0) {
    copy(serial, piece.start.row_block(rest), spare);
    last.start = spare;
  }
  multiply(last, {0, kAmxTileSide, 1}, {middle, fetched.end});
  copy(serial, spare, piece.sums.row_block(rest));
}

void multiply_on_amx(const Executor& serial, const Piece& piece, const WeightView& weights) {
  const auto& panels = weights.as<PairPanels>();
  const Piece whole = padded(piece, panels);
  const Range all{0, piece.sums.columns};
  // One tile of rows reads each weight once, so it streams them, and needs no tile in cache.
  const bool is_stream = piece.x.rows <= kAmxTileSide && !piece.has_weights_in_cache;
  const int64_t step =
      is_stream ? kAmxMostColumns : std::min(tile_columns(whole.x.columns, 2), kAmxMostColumns);
  for (int64_t first = 0; first < all.end; first += step) {
    const Range columns = all.from(first, step);
    const PairPanels tile = panels.block({0, panels.depth()}, columns);
    const Upcoming next = is_stream ? tile.upcoming() : tile_after(piece, panels, columns);
    const int64_t lead = is_stream ? kAmxStreamLead : 0;
    multiply_tile_on_amx(serial, whole.column_block(columns), tile, next,
                         {lead, lead + next.bytes()});
  }
}

void multiply_by_dot_products(const Executor& serial, const Piece& piece,
                              const WeightView& weights) {
  multiply_in_vectors(serial, kernels::matmul_bf16_dot(serial.features()), piece, weights,
                      &PairPanels::halves);
}

void multiply_by_widened_pairs(const Executor& serial, const Piece& piece,
                               const WeightView& weights) {
  multiply_in_vectors(serial, kernels::matmul_pairs(serial.features()), piece, weights,
                      &PairPanels::words);
}

}  // namespace halmoe::internal::cpu
