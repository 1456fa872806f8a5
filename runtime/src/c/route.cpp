#include "runtime/src/c/boundary.h"

using namespace halmoe;
using namespace halmoe::c;

namespace {

RouteOptions options_of(const Reader& read, const halmoe_route_options* options) {
  const auto given = read.options("options", options);
  return {.scoring = read.choice<Scoring>("scoring", given.scoring),
          .renormalize = given.renormalize != 0,
          .bias = read.optional_tensor("bias", given.bias),
          .groups = unless_zero(given.groups),
          .top_groups = unless_zero(given.top_groups),
          .scale = optional_value(given.scale).value_or(1),
          .group_ranking = read.choice<GroupRanking>("group_ranking", given.group_ranking)};
}

}  // namespace

halmoe_status halmoe_route(halmoe_context* context, const DLTensor* logits, std::int64_t top_k,
                           const DLTensor* expert_ids, const DLTensor* weights,
                           const halmoe_route_options* options) {
  return run("route", [&](const Reader& read) {
    route(read.context(context), read.tensor("logits", logits), top_k,
          read.tensor("expert_ids", expert_ids), read.tensor("weights", weights),
          options_of(read, options));
  });
}

halmoe_status halmoe_route_shape(const DLTensor* logits, std::int64_t top_k, halmoe_dims* shape) {
  return run("route", [&](const Reader& read) {
    read.write_shape(route_shape(read.tensor("logits", logits), top_k), shape);
  });
}

halmoe_status halmoe_route_backward(halmoe_context* context, const DLTensor* logits,
                                    const DLTensor* expert_ids, const DLTensor* grad,
                                    const DLTensor* out, const halmoe_route_options* options) {
  return run("route_backward", [&](const Reader& read) {
    route_backward(read.context(context), read.tensor("logits", logits),
                   read.tensor("expert_ids", expert_ids), read.tensor("grad", grad),
                   read.tensor("out", out), options_of(read, options));
  });
}
