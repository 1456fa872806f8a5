// The one pipeline under every matmul on a device: it picks tensor cores or vectors, once for all
// of an operation's products.
#pragma once

#include "runtime/src/cuda/tiled_matmul.h"

namespace halmoe::internal::cuda {

/// The 16-bit type that activations of this dtype may be rounded to, or else float32.
DType narrowest_for(DType x, std::optional<Precision> precision = {});

/// `narrowest` if it pays to multiply these weights on tensor cores, or else float32.
DType operand_type(const Queue& queue, int64_t rows, int64_t experts, DType narrowest,
                   std::initializer_list<DType> weights);

class Multiplier {
 public:
  /// `type` is from `operand_type`.
  Multiplier(const Groups& groups, DType type) : groups(groups), type_(type) {}

  [[nodiscard]] bool uses_tiles() const { return type_ != DType::f32; }

  /// Rows in the workspace, of `wanted` if the kernel can write that, and otherwise of float32.
  Matrix product(const Projection& projection, DType wanted);
  /// Writes the rows of `out` [..., N]. Returns them, or rows with more precision.
  Matrix product(const Projection& projection, const ConstTensor& out);

  /// out[e] = transpose(left) @ right, over expert e's rows. Both are from `groups.in_order`.
  void wgrad(const Matrix& left, const Matrix& right, const Stack& out);
  /// The same for a bias: each expert's sum of `rows`, weighted or not, into a row of `out`.
  void sum_rows(const Matrix& rows, const std::optional<Matrix>& weights, const Matrix& out);

  Groups groups;

 private:
  [[nodiscard]] bool is_tiled(const Projection& projection) const {
    return uses_tiles() && !projection.weights.empty();
  }

  DType type_;
};

}  // namespace halmoe::internal::cuda
