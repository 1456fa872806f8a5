// Assignments sorted by expert. Assignment a is slot a % k of token a / k.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// Immutable, and cheap to copy. Its tensors live as long as any copy does.
class Plan {
 public:
  /// int32 [R]: each routed row's assignment, or -1 for a padding row.
  [[nodiscard]] ConstTensor indices() const;
  /// int32 [E]: the assignments that each expert was asked for, before any drop.
  [[nodiscard]] ConstTensor counts() const;
  /// int32 [E]: the end of each expert's rows, padding included.
  [[nodiscard]] ConstTensor offsets() const;

  [[nodiscard]] std::int64_t num_tokens() const;
  [[nodiscard]] std::int64_t top_k() const;
  [[nodiscard]] std::int64_t num_experts() const;
  [[nodiscard]] std::int64_t num_rows() const;

  // Moves copy, so that no Plan is ever empty.
  Plan(const Plan&) = default;
  Plan& operator=(const Plan&) = default;
  ~Plan() = default;

 private:
  friend internal::Access;
  struct State;
  explicit Plan(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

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
