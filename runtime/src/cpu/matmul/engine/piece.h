// A piece is what a path multiplies at once, on one core: staged rows by a block of weights.
#pragma once

#include "runtime/src/cpu/matmul/engine/blocking.h"
#include "runtime/src/cpu/matmul/weights/upcoming.h"

namespace halmoe::internal::cpu {

/// sums = start + x * weights. `start` may be `sums`; both have room for whole column granules.
struct Piece {
  Matrix x;
  Matrix start;
  Matrix sums;
  Matrix notes;       ///< The path's own, in rows of kRowNotes floats.
  Upcoming upcoming;  ///< The first weight tile of the next piece.
  bool starts_at_zero = false;
  bool has_weights_in_cache = false;

  [[nodiscard]] Piece column_block(Range columns) const {
    return {x, start.column_block(columns), sums.column_block(columns), notes};
  }
};

/// `count` tiles of rows, one below the other.
struct Tiles {
  int64_t first_row;
  int64_t height;
  int64_t count;

  /// As (column, row, tile).
  [[nodiscard]] Buffer<3> of(const Matrix& matrix, int64_t columns) const {
    return {matrix.row(first_row).data,
            matrix.dtype,
            {{columns}, {height, matrix.row_stride}, {count, height * matrix.row_stride}}};
  }
};

/// Every matmul kernel takes x, its own `operands`, the start and the sums.
void launch_tiles(const Executor& serial, auto kernel, const Piece& piece, int64_t granule,
                  const Tiles& tiles, auto... operands) {
  const int64_t columns = round_up(piece.sums.columns, granule);
  launch(serial, kernel, tiles.of(piece.x, piece.x.columns), operands...,
         tiles.of(piece.start, columns), tiles.of(piece.sums, columns));
}

/// The same, for a kernel that meanwhile fetches the bytes `share` of `next`.
void launch_fetching(const Executor& serial, auto kernel, const Piece& piece, int64_t granule,
                     const Tiles& tiles, auto weights, const Upcoming& next, Range share) {
  launch_tiles(serial, kernel, piece, granule, tiles, weights,
               reinterpret_cast<std::intptr_t>(next.runs > 0 ? next.data : piece.x.data),
               next.run_bytes, next.stride_bytes - next.run_bytes, share.begin, share.size());
}

/// Calls `multiply(columns, tiles)` for each weight tile, and each height of register tile.
void for_each_tile(const Piece& piece, int tile_rows, int element_bytes, const auto& multiply) {
  // Heights differ by one at most: a short last tile would leave the multipliers idle.
  const int64_t rows = piece.x.rows;
  const int64_t count = divide_up(rows, tile_rows);
  const int64_t height = rows / count;
  const int64_t taller = rows % count;
  const Range all{0, piece.sums.columns};
  const int64_t step = count == 1 ? all.size() : tile_columns(piece.x.columns, element_bytes);
  for (int64_t first = 0; first < all.end; first += step) {
    if (taller > 0) multiply(all.from(first, step), Tiles{0, height + 1, taller});
    multiply(all.from(first, step), Tiles{taller * (height + 1), height, count - taller});
  }
}

/// The weight tile that follows `columns`.
Upcoming tile_after(const Piece& piece, const auto& weights, Range columns) {
  const Range later = Range{0, piece.sums.columns}.from(columns.end, columns.size());
  return later.size() > 0 ? weights.block({0, weights.depth()}, later).upcoming() : piece.upcoming;
}

/// Multiplies by panels of this `width` in register tiles. `buffer_of` views a block of them.
void multiply_in_registers(const Executor& serial, auto kernel, const Piece& piece,
                           const auto& weights, int64_t width, int tile_rows, auto buffer_of) {
  for_each_tile(piece, tile_rows, weights.type().bytes, [&](Range columns, Tiles tiles) {
    // Each row fetches its share of the next weight tile.
    const Upcoming next = tile_after(piece, weights, columns);
    const int64_t share = divide_up(next.bytes(), piece.x.rows);
    launch_fetching(
        serial, kernel, piece.column_block(columns), width, tiles,
        std::invoke(buffer_of, weights.block({0, weights.depth()}, columns)), next,
        {share * tiles.first_row, share * (tiles.first_row + tiles.height * tiles.count)});
  });
}

}  // namespace halmoe::internal::cpu
