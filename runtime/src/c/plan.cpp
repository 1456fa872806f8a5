#include "runtime/src/c/boundary.h"

using namespace halmoe;
using namespace halmoe::c;

namespace {

/// `length` receives its shape.
DLTensor describe(const ConstTensor& view, std::int64_t& length) {
  length = view.shape()[0];
  return {.data = const_cast<void*>(view.data()),
          .device = {static_cast<DLDeviceType>(view.device().type), view.device().index},
          .ndim = 1,
          .dtype = {kDLInt, 32, 1},
          .shape = &length};
}

const DLTensor* tensor_at(const halmoe_plan* plan, std::size_t position) {
  return plan != nullptr ? &plan->tensors[position] : nullptr;
}

}  // namespace

halmoe_plan::halmoe_plan(const Plan& plan)
    : object(plan),
      tensors{describe(plan.indices(), lengths[0]), describe(plan.counts(), lengths[1]),
              describe(plan.offsets(), lengths[2])} {}

halmoe_status halmoe_plan_create(halmoe_context* context, const DLTensor* expert_ids,
                                 std::int64_t num_experts, const halmoe_plan_options* options,
                                 halmoe_plan** plan) {
  return create("plan", plan, [&](const Reader& read) {
    const auto given = read.options("options", options);
    return halmoe_plan{
        halmoe::plan(read.context(context), read.tensor("expert_ids", expert_ids), num_experts,
                     {unless_zero(given.pad_to).value_or(1), optional_value(given.capacity)})};
  });
}

void halmoe_plan_destroy(halmoe_plan* plan) {
  delete plan;
}

const DLTensor* halmoe_plan_indices(const halmoe_plan* plan) {
  return tensor_at(plan, 0);
}

const DLTensor* halmoe_plan_counts(const halmoe_plan* plan) {
  return tensor_at(plan, 1);
}

const DLTensor* halmoe_plan_offsets(const halmoe_plan* plan) {
  return tensor_at(plan, 2);
}

std::int64_t halmoe_plan_num_tokens(const halmoe_plan* plan) {
  return plan != nullptr ? plan->object.num_tokens() : 0;
}

std::int64_t halmoe_plan_top_k(const halmoe_plan* plan) {
  return plan != nullptr ? plan->object.top_k() : 0;
}

std::int64_t halmoe_plan_num_experts(const halmoe_plan* plan) {
  return plan != nullptr ? plan->object.num_experts() : 0;
}

std::int64_t halmoe_plan_num_rows(const halmoe_plan* plan) {
  return plan != nullptr ? plan->object.num_rows() : 0;
}
