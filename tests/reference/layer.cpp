#include "tests/reference/layer.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

namespace halmoe::reference {
namespace {

using Values = std::vector<double>;

/// matrix @ vector, plus row `expert` of `biases` if there are any.
Values project(const Array& matrix, const Values& vector, const Values& biases, int64_t expert) {
  const int64_t rows = matrix.shape()[0];
  if (matrix.shape()[1] != std::ssize(vector)) throw std::out_of_range("depths differ");
  const Values weights = matrix.values();
  Values out(rows);
  for (int64_t row = 0; row < rows; ++row) {
    out[row] =
        std::inner_product(vector.begin(), vector.end(), weights.begin() + row * std::ssize(vector),
                           biases.empty() ? 0.0 : biases.at(expert * rows + row));
  }
  return out;
}

double limit_of(const MoeOptions& options) {
  return options.limit.value_or(options.activation == Activation::gpt_oss ? 7 : INFINITY);
}

double activate(double gate, double up, const MoeOptions& options) {
  const double limit = limit_of(options);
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

/// The gradient of `projected`, by central differences of the activation.
Values before_activation(const Values& projected, const Values& by_hidden,
                         const MoeOptions& options) {
  constexpr double kStep = 1e-6;
  const int64_t width = std::ssize(by_hidden);
  const bool is_interleaved = options.gating == Gating::interleaved;
  const bool is_gated = options.gating != Gating::none;
  Values gradient(projected.size());
  for (int64_t h = 0; h < width; ++h) {
    const int64_t gate = is_interleaved ? 2 * h : h;
    const int64_t up = gate + (is_interleaved ? 1 : width);
    const auto slope = [&](double by_gate, double by_up) {
      const auto at = [&](double step) {
        return activate(projected.at(gate) + step * by_gate,
                        is_gated ? projected.at(up) + step * by_up : 1, options);
      };
      return by_hidden[h] * (at(kStep) - at(-kStep)) / (2 * kStep);
    };
    // What the limit cut gets no gradient, not even NaN.
    gradient.at(gate) = projected.at(gate) > limit_of(options) ? 0 : slope(1, 0);
    if (is_gated)
      gradient.at(up) = std::abs(projected.at(up)) > limit_of(options) ? 0 : slope(0, 1);
  }
  return gradient;
}

/// Adds the outer product of two vectors to `sums`.
void add_product(const Array& sums, const Values& left, const Values& right) {
  if (sums.size() != std::ssize(left) * std::ssize(right)) throw std::out_of_range("sizes differ");
  auto* sum = static_cast<double*>(sums.data());
  for (const double a : left) {
    for (const double b : right) *sum++ += a * b;
  }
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

Array pre_activations(const Array& x, const Array& expert_ids, const Array& gate_up,
                      const MoeOptions& options) {
  const Values bias = values_or_none(options.gate_up_bias);
  Array out = Array::filled(DType::f64, {expert_ids.size(), gate_up.shape()[1]}, 0);
  for (int64_t a = 0; a < expert_ids.size(); ++a) {
    const auto expert = static_cast<int64_t>(expert_ids[a]);
    if (expert < 0) continue;
    const Values token = x.entry(a / expert_ids.shape()[1]).values();
    add_product(out.entry(a), {1}, project(gate_up.entry(expert), token, bias, expert));
  }
  return out;
}

LayerGradients moe_backward(const Array& x, const Array& expert_ids, const Array& weights,
                            const Array& gate_up, const Array& down, const Array& pre_activations,
                            const Array& grad, const MoeOptions& options) {
  const auto zeros = [](const Dims& shape) { return Array::filled(DType::f64, shape, 0); };
  LayerGradients out{.x = zeros(x.shape()),
                     .weights = zeros(weights.shape()),
                     .gate_up = zeros(gate_up.shape()),
                     .down = zeros(down.shape()),
                     .gate_up_bias = zeros({down.shape()[0], gate_up.shape()[1]}),
                     .down_bias = zeros({down.shape()[0], down.shape()[1]})};
  const Values down_bias = values_or_none(options.down_bias);
  for (int64_t a = 0; a < expert_ids.size(); ++a) {
    const int64_t token = a / expert_ids.shape()[1];
    const auto expert = static_cast<int64_t>(expert_ids[a]);
    if (expert < 0) continue;
    const Values projected = pre_activations.entry(a).values();
    const Values hidden = hidden_of(projected, down.shape()[2], options);
    const Values result = project(down.entry(expert), hidden, down_bias, expert);
    Values by_result = grad.entry(token).values();
    out.weights.set(a, std::inner_product(result.begin(), result.end(), by_result.begin(), 0.0));
    for (double& value : by_result) value *= weights[a];
    add_product(out.down.entry(expert), by_result, hidden);
    add_product(out.down_bias.entry(expert), by_result, {1});
    const Values by_projected = before_activation(
        projected, project(down.entry(expert).transposed(), by_result, {}, 0), options);
    add_product(out.gate_up.entry(expert), by_projected, x.entry(token).values());
    add_product(out.gate_up_bias.entry(expert), by_projected, {1});
    add_product(out.x.entry(token), {1},
                project(gate_up.entry(expert).transposed(), by_projected, {}, 0));
  }
  return out;
}

}  // namespace halmoe::reference
