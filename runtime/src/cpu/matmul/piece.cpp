#include "runtime/src/cpu/matmul/piece.h"

#include "kernels/matmul_axpy.h"
#include "kernels/matmul_blocks.h"
#include "kernels/matmul_blocks_int8.h"
#include "kernels/matmul_dot.h"
#include "kernels/matmul_packed.h"
#include "kernels/round_rows.h"
#include "kernels/scale_rows.h"
#include "layouts/matmul_tasks.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

struct Tiles {
  int64_t first_row;
  int64_t height;
  int64_t count;
};

Piece columns_of(const Piece& piece, Range columns) {
  return {piece.x, piece.start.column_block(columns), piece.sums.column_block(columns), piece.notes,
          piece.form};
}

Buffer<3> as_tiles(const Matrix& matrix, int64_t columns, const Tiles& tiles) {
  return {matrix.row(tiles.first_row).data,
          matrix.dtype,
          {{columns},
           {tiles.height, matrix.row_stride},
           {tiles.count, tiles.height * matrix.row_stride}}};
}

void launch_tiles(const Executor& serial, auto kernel, const Piece& piece, int64_t granule,
                  const Tiles& tiles, auto... operands) {
  const int64_t columns = round_up(piece.sums.columns, granule);
  launch(serial, kernel, as_tiles(piece.x, piece.x.columns, tiles), operands...,
         as_tiles(piece.start, columns, tiles), as_tiles(piece.sums, columns, tiles));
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

/// Four int8 codes make a word.
Matrix codes_of(const Matrix& notes, int64_t depth) {
  Matrix codes = notes.column_block({kFirstCodeNote, kFirstCodeNote + depth / 4});
  codes.dtype = DType::u32;
  return codes;
}

bool is_depth_contiguous(const Matrix& weights) {
  return weights.transposed().has_dense_rows();
}

struct TileSize {
  int64_t depth;
  int64_t columns;
};

/// A tile is long in the direction that the weights lie in, so that it leaves memory in long runs.
TileSize tile_to_pack(const Matrix& weights, int64_t rows) {
  const int64_t depth = even_piece(
      depth_of(weights), is_depth_contiguous(weights) ? kDepthBlockBytes : packed_tile_depth(rows),
      kDepthGranule);
  return {depth,
          even_piece(width_of(weights), tile_columns(depth, size_of(real_type(weights.dtype))),
                     kColumnGranule)};
}

}  // namespace

Upcoming first_tile(const Panels& weights) {
  const int64_t columns = tile_columns(weights.depth(), size_of(weights.dtype()));
  return weights.block({0, weights.depth()}, {0, std::min(columns, weights.columns())}).upcoming();
}

Upcoming first_tile(const Matrix& weights, int64_t rows) {
  const TileSize tile = tile_to_pack(weights, rows);
  return Upcoming::of(real_block(weights, {0, std::min(tile.depth, depth_of(weights))},
                                 {0, std::min(tile.columns, width_of(weights))}));
}

void prepare_rows(const Executor& serial, RowForm form, const Matrix& x, const Matrix& notes) {
  if (!form.format || x.empty()) return;
  const BlockLayout layout = layout_of(*form.format);
  const int64_t groups = x.columns / layout.group_values;
  const auto totals = [&](int64_t kinds) {
    return Buffer(notes.data, DType::f32, {{kinds}, {groups, kGroupNotes}, {x.rows, kRowNotes}});
  };
  const auto in_groups = [&](const Matrix& rows, DType dtype) {
    const int64_t row_stride = rows.row_stride * size_of(rows.dtype) / size_of(dtype);
    return Buffer(rows.data, dtype,
                  {{layout.group_values}, {groups, layout.group_values}, {x.rows, row_stride}});
  };
  if (form.is_int8) {
    launch(serial, kernels::round_rows(serial.isa(), *form.format), x.buffer(), totals(3),
           in_groups(codes_of(notes, x.columns), DType::i8));
  } else {
    launch(serial, kernels::scale_rows(serial.isa(), *form.format), x.buffer(),
           totals(layout.has_minimum ? 2 : 1), in_groups(x, DType::f32));
  }
}

void multiply_packed(const Executor& serial, const Piece& piece, const Panels& weights) {
  const auto kernel = kernels::matmul_packed(serial.isa(), weights.dtype());
  const Range depth{0, weights.depth()};
  const Range all{0, piece.sums.columns};
  const int tile_rows = registers_of(serial.isa()).tile_rows();
  for_each_tile(piece, tile_rows, size_of(weights.dtype()), [&](Range columns, Tiles tiles) {
    // Each row fetches its share of the next weight tile.
    const Range later = all.from(columns.end, columns.size());
    const Upcoming next =
        later.size() > 0 ? weights.block(depth, later).upcoming() : piece.upcoming;
    const int64_t share = divide_up(next.bytes(), piece.x.rows);
    launch_tiles(serial, kernel, columns_of(piece, columns), weights.width(), tiles,
                 weights.block(depth, columns).buffer(),
                 reinterpret_cast<std::intptr_t>(next.runs > 0 ? next.data : piece.x.data),
                 next.run_bytes, next.stride_bytes - next.run_bytes, share * tiles.first_row,
                 share * tiles.height * tiles.count);
  });
}

void multiply_packed(const Executor& serial, const Piece& piece, const BlockPanels& weights) {
  const bool is_int8 = piece.form.is_int8;
  const auto kernel = is_int8 ? kernels::matmul_blocks_int8(serial.isa(), weights.format())
                              : kernels::matmul_blocks(serial.isa(), weights.format());
  const Registers registers = registers_of(serial.isa());
  const int tile_rows = is_int8 ? registers.int8_tile_rows() : registers.tile_rows();
  const int64_t groups = weights.depth() / layout_of(weights.format()).group_values;
  for_each_tile(piece, tile_rows, kBlockValueBytes, [&](Range columns, Tiles tiles) {
    const BlockPanels panels = weights.block({0, weights.depth()}, columns);
    const Buffer totals(piece.notes.row(tiles.first_row).data, DType::f32,
                        {{kGroupNotes},
                         {groups, kGroupNotes},
                         {tiles.height, kRowNotes},
                         {tiles.count, tiles.height * kRowNotes}});
    Piece part = columns_of(piece, columns);
    if (is_int8) part.x = codes_of(piece.notes, piece.x.columns);
    launch_tiles(serial, kernel, part, kColumnGranule, tiles, totals, panels.words(),
                 panels.headers());
  });
}

void pack_and_multiply(const Executor& serial, const Piece& piece, const Blocks& weights,
                       std::byte* memory) {
  const Range all{0, weights.columns()};
  for (int64_t first = 0; first < all.end; first += kColumnGranule) {
    const Range columns = all.from(first, kColumnGranule);
    const BlockPanels panels(serial.isa(), memory, weights.format, weights.depth(), columns.size());
    panels.pack(serial, weights.block({0, weights.depth()}, columns));
    multiply_packed(serial, columns_of(piece, columns), panels);
  }
}

void pack_and_multiply(const Executor& serial, const Piece& piece, const Matrix& weights,
                       std::byte* memory) {
  const DType dtype = real_type(weights.dtype);
  const Range all_depth{0, piece.x.columns};
  const Range all_columns{0, piece.sums.columns};
  const TileSize tile = tile_to_pack(weights, piece.x.rows);
  const auto tile_after = [&](Range depth, Range columns) {
    if (columns.end == all_columns.end) {
      if (depth.end == all_depth.end) return piece.upcoming;
      depth = all_depth.from(depth.end, tile.depth);
      columns = {};
    }
    return Upcoming::of(real_block(weights, depth, all_columns.from(columns.end, tile.columns)));
  };
  for (int64_t level = 0; level == 0 || level < all_depth.end; level += tile.depth) {
    const Range depth = all_depth.from(level, tile.depth);
    const Piece band{piece.x.column_block(depth), level == 0 ? piece.start : piece.sums,
                     piece.sums};
    for (int64_t first = 0; first < all_columns.end; first += tile.columns) {
      const Range columns = all_columns.from(first, tile.columns);
      const Panels panels(serial.isa(), memory, dtype, depth.size(), columns.size());
      panels.pack(serial, real_block(weights, depth, columns));
      Piece part = columns_of(band, columns);
      part.upcoming = tile_after(depth, columns);
      multiply_packed(serial, part, panels);
    }
  }
}

bool can_read_in_place(const Matrix& weights, int64_t rows) {
  if (is_complex(weights.dtype) || weights.rows % kDepthGranule != 0) return false;
  if (is_depth_contiguous(weights)) return rows <= kInPlacePasses * kInPlaceRows;
  return rows <= kInPlaceRows && weights.has_dense_rows() && weights.columns % kColumnGranule == 0;
}

void multiply_in_place(const Executor& serial, const Piece& piece, const Matrix& weights) {
  if (!is_depth_contiguous(weights)) {
    // One of the kernel's blocks at a time: over several, Halide's assertions overrate its reach.
    const Range all{0, weights.columns};
    const int64_t step = kInPlaceSumRowBytes / size_of(piece.sums.dtype);
    for (int64_t first = 0; first < all.end; first += step) {
      const Range columns = all.from(first, step);
      launch_tiles(serial, kernels::matmul_axpy(serial.isa(), weights.dtype),
                   columns_of(piece, columns), kColumnGranule, {0, piece.x.rows, 1},
                   weights.column_block(columns).buffer());
    }
    return;
  }
  const auto kernel = kernels::matmul_dot(serial.isa(), weights.dtype);
  for_each_tile(piece, kInPlaceRows, size_of(weights.dtype), [&](Range columns, Tiles tiles) {
    const Piece part = columns_of(piece, columns);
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
