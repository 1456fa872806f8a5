// The matmuls on packed records. A sum's terms are added in one order whatever the tile, so a row's
// bits do not depend on its batch.
#pragma once

#include "runtime/src/cuda/matmul/tall_matmul.h"
#include "runtime/src/cuda/packed/matrices.h"

namespace halmoe::internal::cuda {

/// `narrowest` if tensor cores can multiply it by all of these, or else float32.
DType record_operand_type(const Queue& queue, DType narrowest, std::span<const RecordMatrices> all);

/// Row r is x[r / uses] times its expert's columns, plus their bias, or zeros if it has no expert.
struct RecordProduct {
  Matrix x;
  int64_t uses = 1;
  const RecordMatrices& weights;
  std::optional<Matrix> bias;
  /// On tensor cores: each two columns are a gate and an up, and become one.
  const LayerSpec* activation = nullptr;
  /// In float16: one row, which scales each row's sums before the bias.
  std::optional<Matrix> row_factors;
};

/// The products of one batch, which share its tiles.
class RecordMultiplier {
 public:
  /// Without `ids`, all rows have the one expert. There must be a row and an expert. `type` is from
  /// `record_operand_type`.
  RecordMultiplier(Queue& queue, std::optional<Indices> ids, int64_t rows, int64_t experts,
                   DType type);

  /// Rows in the workspace, of `wanted` if the kernel can write that, and otherwise of float32.
  /// Zeros fill their last vector.
  Matrix product(const RecordProduct& product, DType wanted);
  /// Writes the rows of `out` [..., N].
  void product(const RecordProduct& product, const ConstTensor& out);

  /// For rows that have ids.
  Groups& groups() { return groups_.value(); }  // NOLINT(bugprone-unchecked-optional-access)

 private:
  [[nodiscard]] bool uses_tensor_cores() const { return type_ != DType::f32; }
  [[nodiscard]] int height() const;
  [[nodiscard]] int granule() const;
  void write(const RecordProduct& given, const Matrix& out);
  ExpertCache::Turn& take_turn(const Store& store, Groups& groups);
  [[nodiscard]] Tiles tiles_by_row(const Groups& groups, Indices slots) const;
  [[nodiscard]] Tiles even_tiles(const RecordMatrices& weights) const;

  void launch(const RecordProduct& product, const Tiles& tiles, const Pages& records,
              const Matrix& out);

  Queue& queue_;
  int64_t rows_, experts_;
  DType type_;
  layouts::cuda::RecordTile tile_;
  std::optional<Groups> groups_;
  std::optional<bool> is_sorted_;  ///< The first product decides.
  const Store* paged_ = nullptr;   ///< Whose turn it is.
  std::optional<ExpertCache::Turn> turn_;
  Indices fetched_slots_;
};

}  // namespace halmoe::internal::cuda
