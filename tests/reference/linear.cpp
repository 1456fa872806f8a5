#include "tests/reference/linear.h"

#include <stdexcept>

namespace halmoe::reference {
namespace {

using Values = std::vector<double>;

/// The sizes of a call, and the rows that meet in it.
struct Rows {
  Dims result_shape;
  Dims bias_shape;
  int64_t columns;
  int64_t depth;
  Values experts;  ///< For each row of the result.
  int64_t uses_of_row = 1;

  Rows(const Array& x, const Array& w, const LinearOptions& options) {
    const auto& ids = options.expert_ids;
    if (w.rank() != (ids ? 3 : 2) || x.rank() == 0) throw std::out_of_range("wrong ranks");
    bias_shape = std::span(w.shape().begin(), w.rank() - 1);
    columns = w.shape()[w.rank() - 2];
    depth = w.shape()[w.rank() - 1];
    if (x.shape()[x.rank() - 1] != depth) throw std::out_of_range("depths differ");
    result_shape = ids ? ids->shape() : Dims(std::span(x.shape().begin(), x.rank() - 1));
    experts = ids ? values_of(*ids) : Values(count_of(result_shape));
    if (ids && ids->rank() == x.rank()) uses_of_row = ids->shape()[ids->rank() - 1];
    result_shape.push_back(columns);
  }

  /// Calls `visit(position in the result, in the bias)` for each element that has an expert.
  void for_each_sum(const auto& visit) const {
    for (int64_t row = 0; row < std::ssize(experts); ++row) {
      const auto expert = static_cast<int64_t>(experts[row]);
      for (int64_t n = 0; n < columns && expert != -1; ++n) {
        visit(row * columns + n, expert * columns + n);
      }
    }
  }

  /// Calls `visit(position in the result, in x, in w)` for each product.
  void for_each_product(const auto& visit) const {
    for_each_sum([&](int64_t sum, int64_t row_of_w) {
      const int64_t row_of_x = sum / columns / uses_of_row;
      for (int64_t k = 0; k < depth; ++k) visit(sum, row_of_x * depth + k, row_of_w * depth + k);
    });
  }
};

}  // namespace

Array linear(const Array& x, const Array& w, const LinearOptions& options) {
  const Rows rows(x, w, options);
  const Values xs = x.values();
  const Values ws = w.values();
  Values out(count_of(rows.result_shape));
  if (options.bias) {
    const Values bias = values_of(*options.bias);
    rows.for_each_sum([&](int64_t sum, int64_t at) { out[sum] = bias.at(at); });
  }
  rows.for_each_product(
      [&](int64_t sum, int64_t i, int64_t j) { out[sum] += xs.at(i) * ws.at(j); });
  return {DType::f64, rows.result_shape, out};
}

LinearGradientValues linear_backward(const Array& x, const Array& w, const Array& grad,
                                     const LinearOptions& options) {
  const Rows rows(x, w, options);
  const Values xs = x.values();
  const Values ws = w.values();
  const Values grads = grad.values();
  Values of_x(xs.size());
  Values of_w(ws.size());
  Values of_bias(count_of(rows.bias_shape));
  rows.for_each_sum([&](int64_t sum, int64_t at) { of_bias.at(at) += grads.at(sum); });
  rows.for_each_product([&](int64_t sum, int64_t i, int64_t j) {
    of_x.at(i) += grads[sum] * ws.at(j);
    of_w[j] += grads[sum] * xs[i];
  });
  return {{DType::f64, x.shape(), of_x},
          {DType::f64, w.shape(), of_w},
          {DType::f64, rows.bias_shape, of_bias}};
}

}  // namespace halmoe::reference
