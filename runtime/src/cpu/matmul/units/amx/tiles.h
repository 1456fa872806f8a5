// What AMX's paths share.
#pragma once

#include "runtime/src/cpu/matmul/units/amx/amx.h"

namespace halmoe::internal::cpu::amx {

inline constexpr std::string_view kName = "bfloat16 on AMX tiles";

/// AMX multiplies five times as fast, so all that surrounds the products counts for more. Each row
/// block reads the weights again, so it takes all of L2 that two weight tiles and a strip leave. A
/// strip's sums are stored before they push the rows out.
inline constexpr Blocking kBlocking{.row_block = 288,
                                    .row_granule = kPairPanelWidth,
                                    .depth_granule = kAmxTileDepth,
                                    .strip_bytes = kTileBudget,
                                    .note_rows = 3,
                                    .most_tile_bytes = kTileBudget,
                                    .large_task_rows = 1,
                                    .smallest_task = 8'000'000,
                                    .fetch_rows = 64};

/// The sums of a weight tile's last rows pass through rows of notes.
inline constexpr int64_t kMostTileColumns = kRowNotes / kColumnGranule * kColumnGranule;

/// Multiplies by one weight tile of up to kMostTileColumns, while it fetches the bytes `fetched` of
/// `next`.
void multiply_tile(const Executor& serial, const Piece& piece, const PairPanels& weights,
                   const Upcoming& next, Range fetched);

}  // namespace halmoe::internal::cpu::amx
