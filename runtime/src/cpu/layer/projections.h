// The layer's two grouped matmuls. Rows are in routed order, and groups are experts.
#pragma once

#include <span>

#include "runtime/src/cpu/layer/adapters.h"

namespace halmoe::internal::cpu {

/// The activation kernel writes whole vectors, so hidden rows are padded to this many values.
inline constexpr int64_t kHiddenGranule = 16;

/// hidden = act(x @ gate_up + bias), gathering x on the way in.
class InputProjection final : public GroupedMatmul {
 public:
  static MatmulShape shape(const LayerOperands& layer, const LayerChoices& choices, int64_t rows);
  /// The float32 columns that `joined` needs. The activation kernel reads whole vectors.
  static int64_t joined_width(const LayerOperands& layer) {
    return layer.has_joined_halves() ? layer.input_columns() + kHiddenGranule : 0;
  }

  /// Unless it is empty, `saved` receives the pre-activations, by assignment. Where gate and up
  /// are one operand, their sums wait in `joined` for `finish`.
  InputProjection(const LayerOperands& layer, const MatmulAdapters& adapters, const Matrix& x,
                  std::span<const int32_t> assignment_of_row, int64_t top_k, const Matrix& hidden,
                  const Matrix& joined, const Matrix& saved)
      : layer_(layer),
        adapters_(adapters),
        x_(x),
        assignment_of_row_(assignment_of_row),
        top_k_(top_k),
        hidden_(hidden),
        joined_(joined),
        saved_(saved) {}

  [[nodiscard]] Operand operand(int64_t group, int part) const override;
  void load(const Executor& executor, int64_t group, Range rows, Range depth,
            const Matrix& staged) const override;
  void add_terms(const Executor& executor, int64_t group, int part, Range rows, Range columns,
                 const Matrix& sums) const override;
  void store(const Executor& executor, int64_t group, Range rows, Range columns,
             std::span<const Matrix> sums) const override;
  /// Call it after the matmul, with the number of routed rows.
  void finish(const Executor& executor, int64_t rows) const;

 private:
  void activate(const Executor& executor, Range rows, Range columns,
                std::span<const Matrix> sums) const;
  void save(const Executor& executor, Range rows, Range columns,
            std::span<const Matrix> sums) const;

  const LayerOperands& layer_;
  const MatmulAdapters& adapters_;
  Matrix x_;
  std::span<const int32_t> assignment_of_row_;
  int64_t top_k_;
  Matrix hidden_;
  Matrix joined_;
  Matrix saved_;
};

/// routed = hidden @ down + bias, for one band of the columns.
class OutputProjection final : public RowsInOrder {
 public:
  static MatmulShape shape(const LayerSpec& spec, const LayerChoices& choices, int64_t rows,
                           int64_t columns);

  OutputProjection(const LayerOperands& layer, const MatmulAdapters& adapters, const Matrix& hidden,
                   Range band, const Matrix& routed)
      : RowsInOrder(hidden, routed), layer_(layer), adapters_(adapters), band_(band) {}

  [[nodiscard]] Operand operand(int64_t group, int part) const override;
  void add_terms(const Executor& executor, int64_t group, int part, Range rows, Range columns,
                 const Matrix& sums) const override;

 private:
  const LayerOperands& layer_;
  const MatmulAdapters& adapters_;
  Range band_;
};

}  // namespace halmoe::internal::cpu
