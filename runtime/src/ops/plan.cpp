#include "runtime/src/core/arguments/plan_state.h"
#include "runtime/src/core/call.h"
#include "runtime/src/cpu/routing/sort.h"
#include "runtime/src/cuda/routing.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck("plan");

/// From shapes alone, so that it is the same for any ids.
int64_t routed_rows(const Checker& check, int64_t assignments, int64_t experts,
                    const PlanOptions& options) {
  check.count("pad_to", options.pad_to, 1);
  if (options.capacity) {
    check.require(options.pad_to == 1, "give pad_to or capacity, not both");
    check.count("capacity", *options.capacity);
    return experts * *options.capacity;
  }
  return (assignments + experts * (options.pad_to - 1)) / options.pad_to * options.pad_to;
}

ConstTensor view_of(std::span<const int32_t> values, Device device) {
  return {values.data(), DType::i32, {std::ssize(values)}, {}, device};
}

}  // namespace

Plan plan(Context& context, const ConstTensor& expert_ids, int64_t num_experts,
          const PlanOptions& options) {
  const Checker check = kCheck.beside(expert_ids);
  check.integers("expert_ids", expert_ids);
  const bool is_flat = expert_ids.rank() == 1;
  if (!is_flat) check.rank("expert_ids", expert_ids, 2, "[T, k] or [L]");
  check.count("num_experts", num_experts);
  const int64_t assignments = element_count(expert_ids.shape());
  check.count("the number of assignments", assignments);
  const int64_t rows = routed_rows(check, assignments, num_experts, options);
  check.count("the number of routed rows", rows);
  if (!check.is_cuda()) check_expert_ids(check, expert_ids, num_experts);

  Call call(context, check);
  auto state = or_memory_error(check, [] { return std::make_shared<Access::PlanState>(); });
  state->tokens = expert_ids.shape()[0];
  state->top_k = is_flat ? 1 : expert_ids.shape()[1];
  state->is_flat = is_flat;
  state->device = check.device();
  if (check.is_cuda()) {
    cuda::plan(call, expert_ids, num_experts, rows, options, *state);
  } else {
    state->lay_out(rows, num_experts, [&](int64_t bytes) { return call.allocate(bytes); });
    cpu::sort_by_expert(expert_ids, options, state->sorted);
  }
  return Access::make<Plan>(std::move(state));
}

ConstTensor Plan::indices() const {
  return view_of(state_->sorted.assignment_of_row, state_->device);
}

ConstTensor Plan::counts() const {
  return view_of(state_->sorted.counts, state_->device);
}

ConstTensor Plan::offsets() const {
  return view_of(state_->sorted.ends, state_->device);
}

int64_t Plan::num_tokens() const {
  return state_->tokens;
}

int64_t Plan::top_k() const {
  return state_->top_k;
}

int64_t Plan::num_experts() const {
  return std::ssize(state_->sorted.counts);
}

int64_t Plan::num_rows() const {
  return std::ssize(state_->sorted.assignment_of_row);
}

}  // namespace halmoe
