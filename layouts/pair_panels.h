// Pair panels: the packed layout of bfloat16 weights for dot products and AMX.
//
// Those instructions multiply two consecutive depths at once, so a 32-bit word holds one column's
// weights at depths 2p (in its low half) and 2p + 1. A panel is kPairPanelWidth columns at every
// depth, indexed (position, pair, panel). Zeros fill it up to a multiple of kAmxTileDepth.
//
// A shift and a mask widen a word's halves, so float32 multiply-adds read the same panels.
#pragma once

namespace halmoe::layouts {

/// An AMX tile is 16 rows of 64 bytes: 16 x 16 sums, or 16 x 32 bfloat16 factors.
inline constexpr int kAmxTileSide = 16;
inline constexpr int kAmxTileDepth = 32;

/// The micro-kernel's sums are two tiles across, and two down while the rows last. L2 bounds it,
/// and four products then share four loads where two would share three.
inline constexpr int kPairPanelWidth = 2 * kAmxTileSide;
inline constexpr int kAmxMostRows = 2 * kAmxTileSide;

/// With weights in place, AMX fetches them in one of two ways. Under this many rows or fewer,
/// memory is the bound, and each row of weights is a stream. Under more, the whole next tile is
/// fetched.
inline constexpr int kMostStreamingRows = 2 * kPairPanelWidth;

/// Words are transposed in squares of this side: one AVX-512 register for each row.
inline constexpr int kWordSquareSide = 16;

}  // namespace halmoe::layouts
