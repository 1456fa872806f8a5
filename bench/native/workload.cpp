#include "bench/native/workload.h"

#include <cmath>
#include <set>

namespace halmoe::bench {
namespace {

/// Scaled so that a product keeps its input's size.
Array random_weights(Random& random, DType dtype, const Dims& shape) {
  return Array::random(random, dtype, shape, std::sqrt(3.0 / static_cast<double>(shape[2])));
}

}  // namespace

Layer::Layer(Random& random, const Model& model, DType dtype)
    : model(model),
      gate_up(random_weights(random, dtype,
                             {model.experts, 2 * model.expert_width, model.model_width})),
      down(random_weights(random, dtype, {model.experts, model.model_width, model.expert_width})) {}

Work Layer::work(const Array& x, const Array& expert_ids) const {
  const std::vector<double> ids = expert_ids.values();
  const int64_t touched = std::ssize(std::set(ids.begin(), ids.end()));
  const int64_t per_expert = 3 * model.model_width * model.expert_width;
  return {.flops = static_cast<double>(2 * per_expert * expert_ids.size()),
          .bytes = static_cast<double>(touched * per_expert * size_of(down.dtype()) +
                                       2 * x.size() * size_of(x.dtype())),
          .is_bfloat16 = x.dtype() == DType::bf16 && down.dtype() == DType::bf16};
}

}  // namespace halmoe::bench
