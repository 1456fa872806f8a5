// Routing on a device. The front ends have checked everything but the values of indices.
#pragma once

#include "halmoe/route.h"
#include "halmoe/routing.h"
#include "runtime/src/core/arguments/plan_state.h"
#include "runtime/src/core/call.h"

namespace halmoe::internal::cuda {

void route(Call& call, const ConstTensor& logits, const Tensor& expert_ids, const Tensor& weights,
           const RouteOptions& options);

void route_backward(Call& call, const ConstTensor& logits, const ConstTensor& expert_ids,
                    const ConstTensor& grad, const Tensor& out, const RouteOptions& options);

/// Allocates and fills the memory of `state`.
void plan(Call& call, const ConstTensor& expert_ids, int64_t experts, int64_t rows,
          const PlanOptions& options, Access::PlanState& state);

void gather(Call& call, const ConstTensor& x, const Routing& routing, const Tensor& out,
            const RoutingOptions& options);
void scatter(Call& call, const ConstTensor& routed, const Routing& routing, const Tensor& out,
             const RoutingOptions& options);
void scatter_wgrad(Call& call, const ConstTensor& routed, const ConstTensor& grad,
                   const Routing& routing, const Tensor& out);

}  // namespace halmoe::internal::cuda
