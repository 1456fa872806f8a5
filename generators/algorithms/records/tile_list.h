// The tiles of a matmul on packed records: which expert each has, and which rows.
#pragma once

#include "generators/algorithms/gpu/work.h"
#include "layouts/record_tiles.h"

namespace halmoe::algorithms::records {

using namespace layouts::cuda;

/// Position p of the sorted order is row order(p) of the output. Where `tiling` needs no table, it
/// has one entry, which is not used. `order` has one for each row, used or not.
struct TileList {
  Expr tiling;  ///< A Tiling.
  Expr count;
  Expr height;  ///< Of tiles that are not listed.
  Expr all_rows;
  Expr experts;
  /// By tile.
  Func expert_of, slot_of, first_row_of, rows_of;
  Func order;
  Expr is_reordered;

  [[nodiscard]] Expr is(Tiling kind) const { return tiling == static_cast<int>(kind); }

  /// A tile whose rows have no expert gives zeros.
  [[nodiscard]] Expr has_expert(const Expr& tile) const {
    return is(Tiling::even) || cast<uint32_t>(entry(expert_of, tile)) < cast<uint32_t>(experts);
  }
  [[nodiscard]] Expr expert(const Expr& tile) const {
    return select(is(Tiling::even), 0, clamp(entry(expert_of, tile), 0, experts - 1));
  }
  [[nodiscard]] Expr slot(const Expr& tile, const Expr& slots) const {
    return select(is(Tiling::even), 0, clamp(entry(slot_of, tile), 0, slots - 1));
  }
  /// None, past the last tile.
  [[nodiscard]] Expr rows(const Expr& tile) const {
    return select(tile >= count, 0, is(Tiling::listed), entry(rows_of, tile),
                  min(height, all_rows - tile * height));
  }

  /// The output's row. Rows past a tile's last may be any.
  [[nodiscard]] Expr target(const Expr& row, const Expr& tile) const {
    const Expr first = select(is(Tiling::listed), entry(first_row_of, tile), tile * height);
    const Expr position = index_below(min(first + row, all_rows - 1), all_rows);
    return index_below(select(is_reordered, order(position), position), all_rows);
  }

 private:
  [[nodiscard]] Expr entry(const Func& table, const Expr& tile) const {
    return table(index_below(min(tile, count - 1), count));
  }
};

}  // namespace halmoe::algorithms::records
