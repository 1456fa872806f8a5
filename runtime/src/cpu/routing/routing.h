// Routing on the CPU. The front ends have checked everything but the values of indices.
#pragma once

#include "halmoe/route.h"
#include "halmoe/routing.h"
#include "runtime/src/core/call.h"

namespace halmoe::internal::cpu {

void route(Call& call, const ConstTensor& logits, const Tensor& expert_ids, const Tensor& weights,
           const RouteOptions& options);

void route_backward(Call& call, const ConstTensor& logits, const ConstTensor& expert_ids,
                    const ConstTensor& grad, const Tensor& out, const RouteOptions& options);

void gather(Call& call, const ConstTensor& x, const Routing& routing, const Tensor& out,
            const RoutingOptions& options);
void scatter(Call& call, const ConstTensor& routed, const Routing& routing, const Tensor& out,
             const RoutingOptions& options);
void scatter_wgrad(Call& call, const ConstTensor& routed, const ConstTensor& grad,
                   const Routing& routing, const Tensor& out);

}  // namespace halmoe::internal::cpu
