#include "runtime/src/c/boundary.h"

using namespace halmoe;
using namespace halmoe::c;

namespace {

Routing routing_of(const Reader& read, const halmoe_routing* routing) {
  const auto given = read.options("routing", &read.required("routing", routing));
  if ((given.plan == nullptr) == (given.indices == nullptr)) {
    read.fail("routing", "must have either a plan or indices");
  }
  if (given.plan != nullptr) {
    if (given.num_tokens != nullptr) read.fail("routing", "has a plan, and so takes no num_tokens");
    return {given.plan->object, unless_zero(given.top_k)};
  }
  const Tensor indices = read.tensor("indices", given.indices);
  if (given.num_tokens == nullptr) return {indices, given.top_k};
  return {indices, given.top_k, *given.num_tokens};
}

RoutingOptions options_of(const Reader& read, const halmoe_routing_options* options) {
  return {read.optional_tensor("weights", read.options("options", options).weights)};
}

}  // namespace

halmoe_status halmoe_gather(halmoe_context* context, const DLTensor* x,
                            const halmoe_routing* routing, const DLTensor* out,
                            const halmoe_routing_options* options) {
  return run("gather", [&](const Reader& read) {
    gather(read.context(context), read.tensor("x", x), routing_of(read, routing),
           read.tensor("out", out), options_of(read, options));
  });
}

halmoe_status halmoe_gather_shape(const DLTensor* x, const halmoe_routing* routing,
                                  halmoe_dims* shape) {
  return run("gather", [&](const Reader& read) {
    read.write_shape(gather_shape(read.tensor("x", x), routing_of(read, routing)), shape);
  });
}

halmoe_status halmoe_scatter(halmoe_context* context, const DLTensor* routed,
                             const halmoe_routing* routing, const DLTensor* out,
                             const halmoe_routing_options* options) {
  return run("scatter", [&](const Reader& read) {
    scatter(read.context(context), read.tensor("routed", routed), routing_of(read, routing),
            read.tensor("out", out), options_of(read, options));
  });
}

halmoe_status halmoe_scatter_shape(const DLTensor* routed, const halmoe_routing* routing,
                                   halmoe_dims* shape) {
  return run("scatter", [&](const Reader& read) {
    read.write_shape(scatter_shape(read.tensor("routed", routed), routing_of(read, routing)),
                     shape);
  });
}

halmoe_status halmoe_scatter_wgrad(halmoe_context* context, const DLTensor* routed,
                                   const DLTensor* grad, const halmoe_routing* routing,
                                   const DLTensor* out) {
  return run("scatter_wgrad", [&](const Reader& read) {
    scatter_wgrad(read.context(context), read.tensor("routed", routed), read.tensor("grad", grad),
                  routing_of(read, routing), read.tensor("out", out));
  });
}

halmoe_status halmoe_scatter_wgrad_shape(const halmoe_routing* routing, halmoe_dims* shape) {
  return run("scatter_wgrad", [&](const Reader& read) {
    read.write_shape(scatter_wgrad_shape(routing_of(read, routing)), shape);
  });
}
