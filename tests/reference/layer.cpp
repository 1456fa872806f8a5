#include "tests/reference/layer.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace halmoe::reference {
namespace {

using Values = std::vector<double>;

/// matrix @ vector, plus row `expert` of `biases` if there are any.
Values project(const Array& matrix, const Values& vector, const Values& biases, int64_t expert) {
  const int64_t rows = matrix.shape()[0];
  Values out(rows);
  for (int64_t row = 0; row < rows; ++row) {
    const Values weights = matrix.entry(row).values();
    out[row] = std::inner_product(weights.begin(), weights.end(), vector.begin(),
                                  biases.empty() ? 0.0 : biases[expert * rows + row]);
  }
  return out;
}

double activate(double gate, double up, const MoeOptions& options) {
  const bool is_gpt_oss = options.activation == Activation::gpt_oss;
  const double limit = options.limit.value_or(is_gpt_oss ? 7 : INFINITY);
  gate = std::min(gate, limit);
  up = std::clamp(up, -limit, limit);
  const double positive = std::max(gate, 0.0);
  switch (options.activation) {
    case Activation::silu:
      return gate / (1 + std::exp(-gate)) * up;
    case Activation::gelu:
      return gate / 2 * (1 + std::erf(gate / std::numbers::sqrt2)) * up;
    case Activation::gelu_tanh:
      return gate / 2 * up *
             (1 +
              std::tanh(std::sqrt(2 / std::numbers::pi) * (gate + 0.044715 * std::pow(gate, 3))));
    case Activation::relu:
      return positive * up;
    case Activation::relu2:
      return positive * positive * up;
    default:
      return (up + 1) * gate / (1 + std::exp(-options.alpha.value_or(1.702f) * gate));
  }
}

Values hidden_of(const Values& projected, int64_t width, const MoeOptions& options) {
  Values hidden(width);
  for (int64_t h = 0; h < width; ++h) {
    if (options.gating == Gating::interleaved) {
      hidden[h] = activate(projected[2 * h], projected[2 * h + 1], options);
    } else {
      const double up = options.gating == Gating::concat ? projected[width + h] : 1;
      hidden[h] = activate(projected[h], up, options);
    }
  }
  return hidden;
}

Values values_or_none(const std::optional<ConstTensor>& tensor) {
  return tensor ? values_of(*tensor) : Values();
}

}  // namespace

Array grouped_mm(const Array& x, const Array& w, const Array& offsets) {
  const int64_t columns = w.shape()[2];
  Values out(x.shape()[0] * columns, 0);
  int64_t row = 0;
  for (int64_t group = 0; group < offsets.size(); ++group) {
    for (; static_cast<double>(row) < offsets[group]; ++row) {
      std::ranges::copy(project(w.entry(group).transposed(), x.entry(row).values(), {}, 0),
                        out.begin() + row * columns);
    }
  }
  return {DType::f64, {x.shape()[0], columns}, out};
}

Array moe(const Array& x, const Array& expert_ids, const Array& weights, const Array& gate_up,
          const Array& down, const MoeOptions& options) {
  const int64_t width = x.shape()[1];
  const Values gate_up_bias = values_or_none(options.gate_up_bias);
  const Values down_bias = values_or_none(options.down_bias);
  Values out = options.addend ? values_of(*options.addend) : Values(x.size(), 0);
  for (int64_t a = 0; a < expert_ids.size(); ++a) {
    const int64_t token = a / expert_ids.shape()[1];
    const auto expert = static_cast<int64_t>(expert_ids[a]);
    if (expert < 0) continue;
    const Values projected =
        project(gate_up.entry(expert), x.entry(token).values(), gate_up_bias, expert);
    const Values result = project(
        down.entry(expert), hidden_of(projected, down.shape()[2], options), down_bias, expert);
    for (int64_t d = 0; d < width; ++d) out[token * width + d] += weights[a] * result[d];
  }
  return {DType::f64, x.shape(), out};
}

}  // namespace halmoe::reference
