// The library's way into the private parts of the public classes.
#pragma once

#include <utility>

#include "halmoe/packed_weights.h"
#include "halmoe/plan.h"

namespace halmoe::internal {

struct Access {
  using ContextState = Context::State;
  using PackedState = PackedWeights::State;
  using PlanState = Plan::State;

  static const auto& state(const auto& object) { return object.state_; }
  static const auto& source(const auto& object) { return object.source_; }
  static const auto& top_k(const auto& routing) { return routing.top_k_; }
  static const auto& num_tokens(const auto& routing) { return routing.num_tokens_; }

  template <class Object, class... Arguments>
  static Object make(Arguments&&... arguments) {
    return Object(std::forward<Arguments>(arguments)...);
  }
};

}  // namespace halmoe::internal
