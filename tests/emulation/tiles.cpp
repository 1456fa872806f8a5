// AMX's instructions, as schedules/passes/emulated_amx.h calls them. Offsets and strides are bytes.

#include "tests/emulation/tiles.h"

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "layouts/pair_panels.h"

namespace {

using halmoe::layouts::kAmxTileDepth;
constexpr int kSide = halmoe::layouts::kAmxTileSide;
constexpr std::int64_t kRowBytes = 64;

/// The hardware takes subnormals for zeros, whatever the thread's mode.
float flushed(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return std::bit_cast<float>((bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits);
}

float widened(std::uint16_t bits) {
  return flushed(std::bit_cast<float>(std::uint32_t{bits} << 16));
}

}  // namespace

extern "C" {

int halmoe_emulated_tile_load(char* tile, const char* memory, std::int64_t offset,
                              std::int64_t stride) {
  for (int row = 0; row < kSide; ++row) {
    std::memcpy(tile + row * kRowBytes, memory + offset + row * stride, kRowBytes);
  }
  return 0;
}

int halmoe_emulated_tile_store(const char* tile, char* memory, std::int64_t offset,
                               std::int64_t stride) {
  for (int row = 0; row < kSide; ++row) {
    std::memcpy(memory + offset + row * stride, tile + row * kRowBytes, kRowBytes);
  }
  return 0;
}

/// tdpbf16ps sums the even and the odd depths apart, and then adds both to the tile.
int halmoe_emulated_tile_matmul(float* out, const float* sums, const std::uint16_t* left,
                                const std::uint16_t* right) {
  ++halmoe::test::tile_products;
  std::array<std::array<float, kSide>, kAmxTileDepth> weights{};
  for (int depth = 0; depth < kAmxTileDepth; ++depth) {
    for (int column = 0; column < kSide; ++column) {
      weights[depth][column] = widened(right[(depth / 2 * kSide + column) * 2 + depth % 2]);
    }
  }
  for (int row = 0; row < kSide; ++row) {
    std::array<std::array<float, kSide>, 2> chains{};
    for (int depth = 0; depth < kAmxTileDepth; ++depth) {
      const float x = widened(left[row * kAmxTileDepth + depth]);
      for (int column = 0; column < kSide; ++column) {
        chains[depth % 2][column] += x * weights[depth][column];
      }
    }
    for (int column = 0; column < kSide; ++column) {
      const int at = row * kSide + column;
      out[at] = flushed(flushed(sums[at]) + (chains[0][column] + chains[1][column]));
    }
  }
  return 0;
}
}
