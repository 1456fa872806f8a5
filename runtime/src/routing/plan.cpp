#include "runtime/src/core/call.h"
#include "runtime/src/routing/plan_state.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck("plan");

/// From shapes alone, so that it is the same for any ids.
int64_t routed_rows(int64_t assignments, int64_t experts, const PlanOptions& options) {
  kCheck.count("pad_to", options.pad_to, 1);
  if (options.capacity) {
    kCheck.require(options.pad_to == 1, "give pad_to or capacity, not both");
    kCheck.count("capacity", *options.capacity);
    return experts * *options.capacity;
  }
  return (assignments + experts * (options.pad_to - 1)) / options.pad_to * options.pad_to;
}

ConstTensor view_of(std::span<const int32_t> values) {
  return {values.data(), DType::i32, {std::ssize(values)}};
}

}  // namespace

Plan plan(Context& context, const ConstTensor& expert_ids, int64_t num_experts,
          const PlanOptions& options) {
  kCheck.integers("expert_ids", expert_ids);
  const bool is_flat = expert_ids.rank() == 1;
  if (!is_flat) kCheck.rank("expert_ids", expert_ids, 2, "[T, k] or [L]");
  kCheck.count("num_experts", num_experts);
  const int64_t assignments = element_count(expert_ids.shape());
  kCheck.count("the number of assignments", assignments);
  const int64_t rows = routed_rows(assignments, num_experts, options);
  kCheck.count("the number of routed rows", rows);
  check_expert_ids(kCheck, expert_ids, num_experts);

  const Call call(context, kCheck);
  auto state = or_memory_error(kCheck, [] { return std::make_shared<Access::PlanState>(); });
  state->tokens = expert_ids.shape()[0];
  state->top_k = is_flat ? 1 : expert_ids.shape()[1];
  state->is_flat = is_flat;
  state->memory = call.allocate((rows + assignments + 2 * num_experts) * size_of(DType::i32));
  auto* next = reinterpret_cast<int32_t*>(state->memory.data());
  const auto take = [&](int64_t count) {
    return std::span(std::exchange(next, next + count), count);
  };
  state->sorted = {take(rows), take(assignments), take(num_experts), take(num_experts)};
  sort_by_expert(expert_ids, options, state->sorted);
  return Access::make<Plan>(std::move(state));
}

ConstTensor Plan::indices() const {
  return view_of(state_->sorted.assignment_of_row);
}

ConstTensor Plan::counts() const {
  return view_of(state_->sorted.counts);
}

ConstTensor Plan::offsets() const {
  return view_of(state_->sorted.ends);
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
