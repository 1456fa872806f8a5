/// @file
/// Moving rows between token order [T, D] and routed order [R, D].
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "halmoe/context.h"
#include "halmoe/plan.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// Which assignment each routed row holds.
class Routing {
 public:
  /// The rows of a plan. `top_k` is needed only where the plan was made from flat ids.
  Routing(const Plan& plan, std::optional<std::int64_t> top_k = {})
      : source_(plan), top_k_(top_k) {}
  /// One row for each assignment: `indices` is a permutation of [0, T * top_k).
  Routing(const ConstTensor& indices, std::int64_t top_k) : source_(indices), top_k_(top_k) {}
  /// Rows with padding or drops. `indices` is as a Plan's are: -1 marks a padding row, and an
  /// assignment has one row at most.
  Routing(const ConstTensor& indices, std::int64_t top_k, std::int64_t num_tokens)
      : source_(indices), top_k_(top_k), num_tokens_(num_tokens) {}

 private:
  friend internal::Access;
  std::variant<Plan, ConstTensor> source_;
  std::optional<std::int64_t> top_k_;
  std::optional<std::int64_t> num_tokens_;
};

/// The options of gather() and scatter().
struct RoutingOptions {
  /// A factor for each assignment, [L] or [T, k]. It is never indexed by routed row.
  std::optional<ConstTensor> weights;
};

/// Copies tokens `x` [T, D] into routed order, `out` [R, D]. out[i] = x[indices[i] / k], times its
/// weight. Padding rows are zero.
void gather(Context& context, const ConstTensor& x, const Routing& routing, const Tensor& out,
            const RoutingOptions& options = {});
/// The shape of `out` in gather().
Dims gather_shape(const ConstTensor& x, const Routing& routing);

/// Sums `routed` [R, D] back into token order, `out` [T, D]. out[t] = the weighted sum of token t's
/// routed rows, in slot order.
void scatter(Context& context, const ConstTensor& routed, const Routing& routing, const Tensor& out,
             const RoutingOptions& options = {});
/// The shape of `out` in scatter().
Dims scatter_shape(const ConstTensor& routed, const Routing& routing);

/// The gradient of scatter's weights: out[indices[i]] = dot(routed[i], grad[indices[i] / k]), as
/// float32 [L]. It is zero for an assignment that has no row.
void scatter_wgrad(Context& context, const ConstTensor& routed, const ConstTensor& grad,
                   const Routing& routing, const Tensor& out);
/// The shape of `out` in scatter_wgrad().
Dims scatter_wgrad_shape(const Routing& routing);

}  // namespace halmoe
