#include "runtime/src/core/arguments/maps.h"

#include "runtime/src/core/arguments/plan_state.h"

namespace halmoe::internal {

ConstTensor indices_of(const Routing& routing) {
  const auto& source = Access::source(routing);
  const Plan* plan = std::get_if<Plan>(&source);
  return plan != nullptr ? plan->indices() : std::get<ConstTensor>(source);
}

RoutingSizes sizes_of(const Checker& check, const Routing& routing) {
  const std::optional<int64_t>& given_top_k = Access::top_k(routing);
  const ConstTensor indices = indices_of(routing);
  check.integers("indices", indices);
  check.rank("indices", indices, 1, "[L]");
  const int64_t rows = indices.shape()[0];
  int64_t assignments = rows;
  if (const Plan* plan = std::get_if<Plan>(&Access::source(routing))) {
    check.count("the number of assignments", plan->num_tokens() * plan->top_k());
    if (!Access::state(*plan)->is_flat) {
      const int64_t top_k = given_top_k.value_or(plan->top_k());
      check.require(top_k == plan->top_k(), "top_k is ", top_k, ", but the plan was made for ",
                    plan->top_k());
      return {.tokens = plan->num_tokens(), .top_k = top_k, .rows = rows};
    }
    assignments = plan->num_tokens();
  }
  const int64_t top_k = given_top_k.value_or(1);
  if (const auto tokens = Access::num_tokens(routing)) {
    check.count("top_k", top_k);
    check.count("num_tokens", *tokens);
    check.count("the number of assignments", *tokens * top_k);
    return {.tokens = *tokens, .top_k = top_k, .rows = rows};
  }
  check.count("top_k", top_k, 1);
  check.require(assignments % top_k == 0, "top_k is ", top_k, ", but must divide the ", assignments,
                " assignments");
  return {.tokens = assignments / top_k, .top_k = top_k, .rows = rows};
}

RoutingMaps maps_of(Call& call, const Routing& routing) {
  if (const Plan* plan = std::get_if<Plan>(&Access::source(routing))) {
    const SortedAssignments& sorted = Access::state(*plan)->sorted;
    return {sorted.assignment_of_row, sorted.row_of_assignment};
  }
  return maps_of(call, indices_of(routing), sizes_of(call.check(), routing).assignments(),
                 Access::num_tokens(routing).has_value());
}

RoutingMaps maps_of(Call& call, const ConstTensor& indices, int64_t count, bool is_partial) {
  const auto assignment_of_row = call.scratch<int32_t>(indices.shape()[0]);
  const auto row_of_assignment = call.scratch<int32_t>(count);
  std::ranges::fill(row_of_assignment, -1);
  const auto record = [&](int64_t row, int64_t assignment) {
    assignment_of_row[row] = static_cast<int32_t>(assignment);
    if (assignment < 0) return;
    const int32_t earlier = row_of_assignment[assignment];
    call.check().require(earlier < 0, "indices[", earlier, "] and indices[", row, "] are both ",
                         assignment, ", but indices must ",
                         is_partial ? "not repeat" : "be a permutation");
    row_of_assignment[assignment] = static_cast<int32_t>(row);
  };
  for_each_index_in(call.check(), "indices", indices, {is_partial ? -1 : 0, count}, record,
                    "there are ", count, " assignments");
  return {assignment_of_row, row_of_assignment};
}

}  // namespace halmoe::internal
