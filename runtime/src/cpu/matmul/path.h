// A path is one way to multiply: a unit of the CPU, a layout of weights, and the kernels between.
//
// A unit is a family of instructions, with a folder in units/: fused multiply-adds, dot products of
// bfloat16 or of bytes, or AMX's tiles. It has a path for each layout that its micro-kernels read.
// Panels are layouts made for a unit, and a path that multiplies by them says how to pack them. A
// path without a packing reads weights where the caller keeps them.
//
// The engine takes a path through three steps, and knows nothing else of units or formats:
//
//   stage      A block of rows (M x K) is copied into a task's memory, and the path puts it into
//              the form that its micro-kernel reads: padded, scaled, rounded to bytes or packed.
//   pack       Unless the weights are packed already, a tile of them (K x N) becomes panels.
//   multiply   sums = start + rows x tile, in register tiles. The operation's epilogue then takes
//              the sums while they are in cache.
//
// Paths differ in their bits, since they round activations differently and sum in other orders. On
// packed weights, one path gives a row the same bits in any batch. select.h says which path runs.
#pragma once

#include <string_view>

#include "runtime/src/core/arguments/rounding.h"
#include "runtime/src/cpu/matmul/engine/piece.h"
#include "runtime/src/cpu/matmul/weights/packings.h"

namespace halmoe::internal::cpu {

/// Finishes rows that have been loaded. It may change `x`, and write `notes`, which is memory that
/// the path has to itself.
using Stage = void(const Executor& serial, const WeightType& weights, const Matrix& x,
                   const Matrix& notes);
using Multiply = void(const Executor& serial, const Piece& piece, const WeightView& weights);
using CanRead = bool(Features features, const WeightView& weights, int64_t rows);

struct MatmulPath {
  std::string_view name;
  Features needs = Features::baseline;
  unsigned serves;  ///< WeightKinds.
  /// What it does to activations. If it rounds to bfloat16, rows are staged in that type.
  Rounding rounding;
  Blocking blocking;
  Stage* stage = nullptr;  ///< Null if the rows serve as they are.
  /// Null if `multiply` reads weights in place.
  const Packing* packing = nullptr;
  /// In that case: whether it takes so many rows on these weights, and so on every block of them in
  /// whole granules.
  CanRead* can_read = nullptr;
  Multiply* multiply;

  [[nodiscard]] DType staged_type(DType sum_type = DType::f32) const {
    return rounding.to_bfloat16 ? DType::bf16 : sum_type;
  }
};

/// How the engine cuts a matmul on this path into tasks.
Blocking task_sizes(const MatmulPath& path);

}  // namespace halmoe::internal::cpu
