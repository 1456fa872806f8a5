// The backward pass between the layer's two matmuls. Rows are in routed order.
#pragma once

#include "runtime/src/core/arguments/layer_weights.h"
#include "runtime/src/cpu/copy.h"

namespace halmoe::internal::cpu {

class ActivationGradient {
 public:
  /// With dense rows. All are float32, but the two wide outputs may both be bfloat16.
  struct Rows {
    Matrix hidden_gradient;     ///< In: [rows, H], before the routing weights.
    Matrix weights;             ///< In: [rows, 1].
    Matrix bias_terms;          ///< In: [rows, 1], the down bias's share of weight_gradient.
    Matrix projected_gradient;  ///< Out: as the pre-activations.
    Matrix weighted_hidden;     ///< Out: [rows, H].
    Matrix weight_gradient;     ///< Out: [rows, 1].
  };

  /// `pre_activations` are by assignment. Unless it is empty, `of_weights` [T, k] receives each
  /// row's weight_gradient.
  ActivationGradient(Call& call, const LayerSpec& spec, const Matrix& pre_activations,
                     const Matrix& of_weights);

  void run(std::span<const int32_t> assignment_of_row, const Rows& rows) const;

 private:
  void run_tile(Range range, const Rows& rows, const Matrix& tile) const;

  const Executor& executor_;
  const LayerSpec& spec_;
  Matrix pre_activations_;
  Matrix of_weights_;
  int64_t tile_rows_;
  Matrix tiles_;  ///< For each worker: gate, up, two temporaries, and outputs to be rounded.
};

}  // namespace halmoe::internal::cpu
