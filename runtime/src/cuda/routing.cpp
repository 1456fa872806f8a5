#include "runtime/src/cuda/routing.h"

#include <cmath>

#include "kernels/cuda_invert.h"
#include "kernels/cuda_plan_rows.h"
#include "runtime/src/core/arguments/maps.h"
#include "runtime/src/cuda/rows.h"
#include "runtime/src/cuda/sort.h"

namespace halmoe::internal::cuda {
namespace {

/// Stands in for an empty map or list of ids, because a grid cannot be empty.
Indices nothing(Queue& queue) {
  return locate(queue, {.shape = {1}, .first = -1});
}

/// `inverse` must have a spare entry after its end.
void invert(Queue& queue, Indices map, std::span<int32_t> inverse) {
  if (inverse.empty()) return;
  if (map.empty()) map = nothing(queue);
  queue.launch(kernels::cuda_invert(), buffer_of(map), std::ssize(inverse),
               buffer_of({inverse.data(), inverse.size() + 1}));
}

/// One call of gather, scatter or scatter_wgrad.
class Reordering {
 public:
  Reordering(Call& call, const Routing& routing)
      : queue(call), sizes(sizes_of(call.check(), routing)), routing_(routing) {
    if (queue.checks_indices() && !std::holds_alternative<Plan>(Access::source(routing))) {
      const ConstTensor indices = queue.read_back(indices_of(routing));
      maps_of(call, indices, sizes.assignments(), Access::num_tokens(routing).has_value());
    }
  }

  [[nodiscard]] bool moves_nothing() const { return sizes.assignments() == 0 || sizes.rows == 0; }

  Indices assignment_of_row() {
    return flat_indices(queue, indices_of(routing_), sizes.assignments());
  }

  Indices row_of_assignment() {
    if (const Plan* plan = std::get_if<Plan>(&Access::source(routing_))) {
      return Access::state(*plan)->sorted.row_of_assignment;
    }
    const auto inverse = queue.scratch<int32_t>(sizes.assignments() + 1).first(sizes.assignments());
    invert(queue, assignment_of_row(), inverse);
    return inverse;
  }

  MovedRows moved(const ConstTensor& source, Indices map, const RoutingOptions& options = {}) {
    return {Matrix::of(source), map, sizes.top_k,
            options.weights ? std::optional(as_row(queue, *options.weights)) : std::nullopt};
  }

  Queue queue;
  const RoutingSizes sizes;

 private:
  const Routing& routing_;
};

}  // namespace

void plan(Call& call, const ConstTensor& expert_ids, int64_t experts, int64_t rows,
          const PlanOptions& options, Access::PlanState& state) {
  Queue queue(call);
  if (queue.checks_indices()) check_expert_ids(call.check(), queue.read_back(expert_ids), experts);
  const int64_t assignments = element_count(expert_ids.shape());
  state.lay_out(rows, experts, [&](int64_t bytes) { return queue.allocate(bytes); });
  const SortedAssignments& sorted = state.sorted;
  if (experts == 0) {
    invert(queue, {}, sorted.row_of_assignment);
    return invert(queue, {}, sorted.assignment_of_row);
  }
  // With no assignments, the kernel sorts one that has no expert, into the spare entry.
  const auto ids = assignments > 0 ? flat_indices(queue, expert_ids, experts) : nothing(queue);
  const StablySorted unpadded = sort_stably(queue, ids, experts);
  const auto chunk_size = static_cast<int64_t>(std::sqrt(static_cast<double>(experts))) + 1;
  const auto totals = queue.scratch<int32_t>(divide_up(experts, chunk_size));
  queue.launch(kernels::cuda_plan_rows(), buffer_of(unpadded.experts), buffer_of(unpadded.order),
               unpadded.ends.row_buffer(), chunk_size, std::ssize(totals), options.pad_to,
               options.capacity.value_or(-1), buffer_of(totals), buffer_of(sorted.counts),
               buffer_of(sorted.ends), buffer_of({sorted.row_of_assignment.data(), ids.size()}));
  invert(queue, sorted.row_of_assignment, sorted.assignment_of_row);
}

void gather(Call& call, const ConstTensor& x, const Routing& routing, const Tensor& out,
            const RoutingOptions& options) {
  Reordering job(call, routing);
  if (job.moves_nothing() || x.shape()[1] == 0) return fill_with_zeros(job.queue, out);
  gather_rows(job.queue, job.moved(x, job.assignment_of_row(), options), Matrix::of(out));
}

void scatter(Call& call, const ConstTensor& routed, const Routing& routing, const Tensor& out,
             const RoutingOptions& options) {
  Reordering job(call, routing);
  if (job.moves_nothing() || routed.shape()[1] == 0) return fill_with_zeros(job.queue, out);
  scatter_rows(job.queue, job.moved(routed, job.row_of_assignment(), options), Matrix::of(out));
}

void scatter_wgrad(Call& call, const ConstTensor& routed, const ConstTensor& grad,
                   const Routing& routing, const Tensor& out) {
  Reordering job(call, routing);
  if (job.moves_nothing() || routed.shape()[1] == 0) return fill_with_zeros(job.queue, out);
  dot_rows(job.queue, job.moved(routed, job.row_of_assignment()), Matrix::of(grad),
           Matrix::of(out));
}

}  // namespace halmoe::internal::cuda
