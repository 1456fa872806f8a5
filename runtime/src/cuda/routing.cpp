#include "runtime/src/cuda/routing.h"

#include <cmath>

#include "kernels/cuda_gather.h"
#include "kernels/cuda_invert.h"
#include "kernels/cuda_scatter.h"
#include "kernels/cuda_scatter_wgrad.h"
#include "kernels/cuda_sort.h"
#include "runtime/src/core/arguments/maps.h"
#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {
namespace {

/// Stands in for an empty map or list of ids, because a grid cannot be empty.
std::span<const int32_t> nothing(Queue& queue) {
  return locate(queue, {.shape = {1}, .first = -1});
}

/// `inverse` must have a spare entry after its end.
void invert(Queue& queue, std::span<const int32_t> map, std::span<int32_t> inverse) {
  if (inverse.empty()) return;
  if (map.empty()) map = nothing(queue);
  queue.launch(kernels::cuda_invert(), buffer_of(map), std::ssize(inverse),
               buffer_of({inverse.data(), inverse.size() + 1}));
}

/// Ranking an assignment reads its chunk, and summing the histogram reads every chunk. The second
/// bound keeps the histogram to a few entries for each assignment.
int64_t chunk_size_for(int64_t assignments, int64_t experts) {
  const auto root = static_cast<int64_t>(std::sqrt(static_cast<double>(assignments)));
  return round_up(std::max<int64_t>({root, std::min(experts / 4, assignments), 1}), 32);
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

  std::span<const int32_t> assignment_of_row() {
    return flat_indices(queue, indices_of(routing_), sizes.assignments());
  }

  std::span<const int32_t> row_of_assignment() {
    if (const Plan* plan = std::get_if<Plan>(&Access::source(routing_))) {
      return Access::state(*plan)->sorted.row_of_assignment;
    }
    const auto inverse = queue.scratch<int32_t>(sizes.assignments() + 1).first(sizes.assignments());
    invert(queue, assignment_of_row(), inverse);
    return inverse;
  }

  /// Runs gather's or scatter's kernel, whichever `kernel_for` picks.
  void move_rows(const auto& kernel_for, const ConstTensor& source, std::span<const int32_t> map,
                 const RoutingOptions& options, const Tensor& out) {
    FlatWeights weights = flat_weights(
        options.weights ? std::optional(as_row(queue, *options.weights)) : std::nullopt,
        map.data());
    const Matrix from = Matrix::of(source);
    const Matrix to = Matrix::of(out);
    queue.launch(kernel_for(from.dtype, static_cast<int>(is_wide(from) && is_wide(to))),
                 from.buffer(), buffer_of(map), weights.halves, weights.dtype, sizes.top_k,
                 to.buffer());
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
  const int64_t chunk_size = chunk_size_for(assignments, experts);
  const int64_t chunks = divide_up(std::ssize(ids), chunk_size);
  const Matrix histogram = Matrix::of(scratch_tensor(queue, DType::i32, {chunks, experts}));
  const Matrix earlier = Matrix::of(scratch_tensor(queue, DType::i32, {chunks, experts}));
  queue.launch(kernels::cuda_sort(), buffer_of(ids), experts, chunk_size, chunks, options.pad_to,
               options.capacity.value_or(-1), histogram.buffer(), earlier.buffer(),
               buffer_of(sorted.counts), buffer_of(sorted.ends),
               buffer_of({sorted.row_of_assignment.data(), ids.size()}));
  invert(queue, sorted.row_of_assignment, sorted.assignment_of_row);
}

void gather(Call& call, const ConstTensor& x, const Routing& routing, const Tensor& out,
            const RoutingOptions& options) {
  Reordering job(call, routing);
  if (job.moves_nothing() || x.shape()[1] == 0) return fill_with_zeros(job.queue, out);
  job.move_rows(kernels::cuda_gather, x, job.assignment_of_row(), options, out);
}

void scatter(Call& call, const ConstTensor& routed, const Routing& routing, const Tensor& out,
             const RoutingOptions& options) {
  Reordering job(call, routing);
  if (job.moves_nothing() || routed.shape()[1] == 0) return fill_with_zeros(job.queue, out);
  job.move_rows(kernels::cuda_scatter, routed, job.row_of_assignment(), options, out);
}

void scatter_wgrad(Call& call, const ConstTensor& routed, const ConstTensor& grad,
                   const Routing& routing, const Tensor& out) {
  Reordering job(call, routing);
  if (job.moves_nothing() || routed.shape()[1] == 0) return fill_with_zeros(job.queue, out);
  const DType dtype = routed.dtype() == grad.dtype() ? routed.dtype() : DType::f32;
  const auto in_dtype = [&](const ConstTensor& source) {
    return Matrix::of(source.dtype() == dtype ? source : as_dense(job.queue, source, dtype));
  };
  const Matrix rows = in_dtype(routed);
  const Matrix gradient = in_dtype(grad);
  job.queue.launch(
      kernels::cuda_scatter_wgrad(dtype, static_cast<int>(is_wide(rows) && is_wide(gradient))),
      rows.buffer(), gradient.buffer(), buffer_of(job.row_of_assignment()), job.sizes.top_k,
      Matrix::of(out).row_buffer());
}

}  // namespace halmoe::internal::cuda
