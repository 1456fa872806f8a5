// What the table of paths is made of. MatmulPath describes each signature.
#pragma once

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu {

using Stage = std::remove_pointer_t<decltype(MatmulPath::stage)>;
using Multiply = std::remove_pointer_t<decltype(MatmulPath::multiply)>;

// float_kernels.cpp
extern const Packing kIntoPanels;
/// For any packing of floats. The depth is a multiple of `granule`.
TileSize float_tile_to_pack(const WeightView& source, int64_t rows, int granule);
Stage leave_rows;
Multiply multiply_by_panels;
Multiply multiply_in_place;
/// Whether `multiply_in_place` takes so many rows on this matrix, and so on every block of it in
/// whole granules.
bool can_read_in_place(const Matrix& weights, int64_t rows);

// pair_kernels.cpp
extern const Packing kIntoPairPanels;
Stage pad_rows;
Multiply multiply_on_amx;
/// Multiplies by one weight tile of up to kAmxMostColumns, while it fetches the bytes `fetched` of
/// `next`.
void multiply_tile_on_amx(const Executor& serial, const Piece& piece, const PairPanels& weights,
                          const Upcoming& next, Range fetched);
Multiply multiply_by_dot_products;
Multiply multiply_by_widened_pairs;

// amx_in_place.cpp
Stage pack_rows;
Multiply multiply_swapped_on_amx;
bool can_swap_on_amx(const Matrix& weights);

// block_kernels.cpp
extern const Packing kIntoBlockPanels;
extern const Packing kRaggedBlocksIntoPanels;
Stage scale_rows;
Stage round_rows;
Multiply multiply_by_blocks;
Multiply multiply_by_blocks_in_int8;
Multiply multiply_by_stored_blocks;
Multiply multiply_by_stored_blocks_in_int8;
/// Whether those two take these weights, and so every block of them in whole granules.
bool can_read_in_place(Features features, const Blocks& weights);

// amx_blocks.cpp
Multiply multiply_blocks_on_amx;

}  // namespace halmoe::internal::cpu
