// A path is one way to multiply: a unit of the CPU, the weights that it takes, and its kernels. An
// operation picks one from the table in path.cpp, and the engine then knows nothing of formats.
#pragma once

#include <string_view>

#include "runtime/src/core/arguments/rounding.h"
#include "runtime/src/cpu/matmul/piece.h"
#include "runtime/src/cpu/matmul/weight_view.h"

namespace halmoe::internal::cpu {

struct TileSize {
  int64_t depth;
  int64_t columns;
};

/// How weights in place become packed ones.
struct Packing {
  int64_t (*bytes)(const WeightView& source);
  /// The packed form, at `memory`. It reads nothing but the source's shape and type.
  WeightView (*view)(Features features, const WeightView& source, std::byte* memory);
  void (*fill)(const Executor& serial, const WeightView& source, const WeightView& packed);
  /// How much to pack at a time under this many rows. It fits kTileBudget.
  TileSize (*tile)(const WeightView& source, int64_t rows);
};

struct MatmulPath {
  std::string_view name;
  Features needs = Features::baseline;
  unsigned serves;  ///< WeightKinds.
  /// What it does to activations. If it rounds to bfloat16, rows are staged in that type.
  Rounding rounding;
  const layouts::Blocking* blocking;
  /// Finishes rows that have been loaded. It may change `x`, and write `notes`.
  void (*stage)(const Executor& serial, const WeightType& weights, const Matrix& x,
                const Matrix& notes);
  /// Null if `multiply` reads weights in place.
  const Packing* packing;
  void (*multiply)(const Executor& serial, const Piece& piece, const WeightView& weights);
  /// For quantised weights: the path that reads GGUF blocks in place.
  const MatmulPath* on_stored_blocks = nullptr;
  /// What is faster up to its own `most_in_place_rows`. It rounds differently, so packed weights,
  /// which promise a row the same bits in any batch, never take it.
  const MatmulPath* under_few_rows = nullptr;

  [[nodiscard]] DType staged_type(DType sum_type = DType::f32) const {
    return rounding.to_bfloat16 ? DType::bf16 : sum_type;
  }
};

/// How the engine cuts a matmul on this path into tasks.
layouts::Blocking task_sizes(const MatmulPath& path);

/// The fastest path that these features run, and that rounds no more than is `allowed`.
const MatmulPath& choose_path(Features features, const WeightType& weights, Rounding allowed);

/// For the matmuls without a `precision`: they round nothing that is not bfloat16 already.
inline const MatmulPath& choose_exact_path(Features features, DType weights, DType rows) {
  return choose_path(features, WeightType::in_place(weights), {.to_bfloat16 = rows == DType::bf16});
}

/// What a task of this many rows takes instead of `path`, on weights that are not packed yet: one
/// that reads them in place, or that suits few rows. Null if `path` itself is best.
const MatmulPath* path_for_task(Features features, const MatmulPath& path,
                                const WeightView& weights, int64_t rows);

}  // namespace halmoe::internal::cpu
