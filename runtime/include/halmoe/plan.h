/// @file
/// Assignments sorted by expert. Assignment a is slot a % k of token a / k.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// Assignments sorted by expert, as plan() makes them. Immutable, and cheap to copy. Its tensors
/// live as long as any copy does.
class Plan {
 public:
  /// int32 [R]: each routed row's assignment, or -1 for a padding row.
  [[nodiscard]] ConstTensor indices() const;
  /// int32 [E]: the assignments that each expert was asked for, before any drop.
  [[nodiscard]] ConstTensor counts() const;
  /// int32 [E]: the end of each expert's rows, padding included.
  [[nodiscard]] ConstTensor offsets() const;

  /// T, the number of tokens.
  [[nodiscard]] std::int64_t num_tokens() const;
  /// k, the experts of each token. It is 1 for a plan of flat ids.
  [[nodiscard]] std::int64_t top_k() const;
  /// E, the number of experts.
  [[nodiscard]] std::int64_t num_experts() const;
  /// R, the number of routed rows, padding included.
  [[nodiscard]] std::int64_t num_rows() const;

  /// Shares the contents. A move copies too, so that no Plan is ever empty.
  Plan(const Plan&) = default;
  /// Shares the contents of another.
  Plan& operator=(const Plan&) = default;
  ~Plan() = default;

 private:
  friend internal::Access;
  struct State;
  explicit Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

/// How many rows plan() gives each expert. By default, one for each of its assignments.
struct PlanOptions {
  /// Rounds each expert's rows up to a multiple of this.
  std::int64_t pad_to = 1;
  /// Gives each expert exactly this many rows, and drops its later assignments.
  std::optional<std::int64_t> capacity;
};

/// Sorts `expert_ids` ([T, k], or flat) by expert, stably. Id -1 means no expert.
Plan plan(Context& context, const ConstTensor& expert_ids, std::int64_t num_experts,
          const PlanOptions& options = {});

}  // namespace halmoe
