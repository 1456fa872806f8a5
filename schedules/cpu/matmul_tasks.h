// The outer loops of the grouped matmul: the core split, row blocks, depth blocks and column
// tiles. The wrapper runs them, because groups differ in height and weights may lie anywhere in a
// 64-bit address space; matmul.h has the register tiles within. No Halide here.
//
//   task: one row block x one column slice, claimed by whichever core is free
//     depth block: its rows are staged as float32
//       column tile: its weights stay in L2, packed first if they need it
//         register tiles: down the rows, and across the column tile
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "schedules/tile_budget.h"

namespace halmoe::schedules::cpu {

inline std::int64_t tune(const char* name, std::int64_t fallback) {
  const char* text = std::getenv(name);
  return text ? std::atoll(text) : fallback;
}

inline const std::int64_t kRowBlock = tune("RB", 192);
inline const std::int64_t kDepthBlock = tune("KB", 1024);
inline const std::int64_t kWeightBudget = tune("WB", kTileBudget);
inline const std::int64_t kSumsPerTask = tune("SUMS", 128 * 1024);
inline const std::int64_t kTasksPerThread = tune("TPT", 16);
inline const std::int64_t kDirectRows = tune("DR", kInPlaceRows);
inline const std::int64_t kShortDepth = tune("SD", 16384);

/// Sizes in bytes of what a task keeps for itself.
struct TaskMemory {
  std::int64_t staged_rows = 0;
  std::int64_t sums = 0;
  std::int64_t panels = 0;

  [[nodiscard]] std::int64_t total() const { return staged_rows + sums + panels; }
};

}  // namespace halmoe::schedules::cpu
