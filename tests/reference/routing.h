// The routing operations as plain float64 loops. `indices` holds -1 for a padding row.
#pragma once

#include <optional>

#include "tests/reference/array.h"

namespace halmoe::reference {

struct Routed {
  Array expert_ids;
  Array weights;
};

Routed route(const Array& logits, int64_t top_k, const RouteOptions& options);

Array route_backward(const Array& logits, const Array& expert_ids, const Array& grad,
                     const RouteOptions& options);

struct Planned {
  std::vector<double> indices;
  std::vector<double> counts;
  std::vector<double> offsets;
};

Planned plan(const Array& expert_ids, int64_t experts, const PlanOptions& options);

Array gather(const Array& x, const ConstTensor& indices, int64_t top_k,
             const std::optional<ConstTensor>& weights);
Array scatter(const Array& routed, const ConstTensor& indices, int64_t tokens, int64_t top_k,
              const std::optional<ConstTensor>& weights);
Array scatter_wgrad(const Array& routed, const Array& grad, const ConstTensor& indices,
                    int64_t top_k);

}  // namespace halmoe::reference
