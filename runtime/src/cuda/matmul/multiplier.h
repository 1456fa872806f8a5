// The one pipeline under every matmul on a device: it picks tensor cores, float tiles or vectors,
// once for all of an operation's products.
#pragma once

#include <functional>

#include "runtime/src/cuda/matmul/float_tiles.h"

namespace halmoe::internal::cuda {

/// The 16-bit type that activations of this dtype may be rounded to, or else float32.
DType narrowest_for(DType x, std::optional<Precision> precision = {});

/// `narrowest` if it pays to multiply these weights on tensor cores, or else float32.
DType operand_type(const Queue& queue, int64_t rows, int64_t experts, DType narrowest,
                   std::initializer_list<DType> weights);

class Multiplier {
 public:
  /// `type` is from `operand_type`.
  Multiplier(Groups groups, DType type) : groups(std::move(groups)), type_(type) {}

  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] bool uses_tiles() const { return type_ != DType::f32; }
  /// Takes the workspace that several products share, and gives `x` as their kernels take it.
  Matrix prepared(const Matrix& x);

  /// Rows in the workspace, of `wanted` if the kernel can write that, and otherwise of float32.
  Matrix product(const Projection& projection, DType wanted);
  /// Writes the rows of `out` [..., N]. Returns them, or rows with more precision.
  Matrix product(const Projection& projection, const ConstTensor& out);

  /// out[e] = factor * transpose(left) @ right, over expert e's rows. Only tensor cores in float16
  /// take a factor.
  void wgrad(const GroupedRows& left, const GroupedRows& right, const Stack& out,
             const std::optional<Matrix>& factor = {});
  /// The same for a bias: each expert's sum of `rows`, weighted or not, into a row of `out`.
  void sum_rows(const GroupedRows& rows, const std::optional<Matrix>& weights, const Matrix& out,
                const std::optional<Matrix>& factor = {});

  Groups groups;

 private:
  [[nodiscard]] bool uses_float_tiles() const {
    return !uses_tiles() && suits_float_tiles(groups.rows(), groups.experts());
  }
  [[nodiscard]] bool is_tiled(const Projection& projection) const {
    return uses_tiles() && !projection.weights.empty();
  }

  DType type_;
};

/// Gives rows[r / uses] @ weights[expert of r] for some weights [N, K], as `Multiplier::product`
/// does.
using TransposedProduct =
    std::function<Matrix(Multiplier&, const Matrix& rows, int64_t uses, DType wanted)>;

inline TransposedProduct transposed_product(const Stack& weights) {
  return [weights](Multiplier& multiplier, const Matrix& rows, int64_t uses, DType wanted) {
    return multiplier.product({rows, uses, weights}, wanted);
  };
}

}  // namespace halmoe::internal::cuda
