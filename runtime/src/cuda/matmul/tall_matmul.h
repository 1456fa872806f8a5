// The launches of the matmuls whose weights are on the tall side of a tensor core.
#pragma once

#include "layouts/record_tiles.h"
#include "runtime/src/cuda/matmul/tiled_matmul.h"

namespace halmoe::internal::cuda {

/// The tiles of one launch. The algorithm's TileList explains the fields.
struct Tiles {
  layouts::cuda::Tiling tiling;
  int64_t count, height;
  Matrix experts, slots, first_rows, rows;  ///< One row each, where the tiling has them.
  Indices order;

  /// Those of a list from `groups`.
  static Tiles listed(Groups& groups, const Matrix& list, int height);
};

/// What every such kernel takes. Row r of `out` is x[r / uses] times its expert's columns, plus
/// their bias, or zeros if it has no expert.
struct TallLaunch {
  const Queue& queue;
  Tiles tiles;
  int64_t experts;
  Matrix x;
  int64_t uses;
  std::optional<Matrix> bias;
  /// On tensor cores: each two columns are a gate and an up, and become one.
  const LayerSpec* activation;
  Matrix out;

  /// Kernels read even the inputs that they do not use.
  [[nodiscard]] Matrix or_any(const Matrix& given, DType dtype) const {
    return given.empty() ? Matrix{out.data, dtype, 1, 1, 0, 0} : given;
  }

  /// `rest` follows the tiles and the bias.
  void run(auto kernel, auto&&... rest) const {
    const auto table = [&](const Matrix& row) { return or_any(row, DType::i32).row_buffer(); };
    const void* order =
        tiles.order.empty() ? static_cast<const void*>(out.data) : tiles.order.data();
    AnyFloats added = any_floats(bias, out.data);
    queue.launch(kernel, static_cast<int>(tiles.tiling), tiles.count, tiles.height, out.rows,
                 experts, table(tiles.experts), table(tiles.slots), table(tiles.first_rows),
                 table(tiles.rows), Buffer(order, DType::i32, {{out.rows}}), !tiles.order.empty(),
                 uses, added.halves, added.dtype, rest...);
  }

  /// Calls `launch` with the inputs that the kernels on tensor cores add.
  void with_epilogue(const auto& launch) const {
    using enum layouts::cuda::RecordOutput;
    const bool is_float = out.dtype == DType::f32;
    const bool is_gated = activation != nullptr;
    const LayerSpec spec = is_gated ? *activation : LayerSpec{};
    const auto gated = is_float ? gated_floats : gated_halves;
    const auto plain = is_float ? floats : halves;
    launch(words_of(x), static_cast<int>(is_gated ? gated : plain),
           out.columns / (is_gated ? 2 : 4), static_cast<int>(spec.activation), spec.alpha,
           spec.limit, queue.multiprocessors());
  }
};

/// Whether their epilogue has this activation.
bool can_fuse(Activation activation);

/// These two are `multiply_by_tiles` and `multiply_and_activate` for long groups on Hopper. They do
/// nothing, and give false, unless the weights' depths are adjacent and whole vectors.
bool multiply_tall(Groups& groups, const Projection& projection, const Matrix& out);
bool multiply_tall(Groups& groups, const Projection& gate, const Projection& up,
                   const LayerSpec& spec, const Matrix& out);

}  // namespace halmoe::internal::cuda
