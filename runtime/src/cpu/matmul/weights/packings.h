// How weights in place become panels.
#pragma once

#include "runtime/src/cpu/matmul/engine/blocking.h"
#include "runtime/src/cpu/matmul/weights/weight_view.h"

namespace halmoe::internal::cpu {

struct TileSize {
  int64_t depth;
  int64_t columns;
};

struct Packing {
  int64_t (*bytes)(const WeightView& source);
  /// The packed form, at `memory`. It reads nothing but the source's shape and type.
  WeightView (*view)(Features features, const WeightView& source, std::byte* memory);
  void (*fill)(const Executor& serial, const WeightView& source, const WeightView& packed);
  /// How much to pack at a time under this many rows. It fits the blocking's `tile_bytes`, or else
  /// kTileBudget.
  TileSize (*tile)(const WeightView& source, int64_t rows, const Blocking& blocking);
};

extern const Packing kIntoPanels;
extern const Packing kIntoPairPanels;
extern const Packing kIntoBlockPanels;
extern const Packing kRaggedBlocksIntoPanels;

}  // namespace halmoe::internal::cpu
