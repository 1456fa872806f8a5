// A grouped matmul for weights in either order. A call runs the way that suits its weights.
#pragma once

#include <optional>

#include "generators/algorithms/grouped_dots.h"
#include "generators/algorithms/grouped_matmul.h"

namespace halmoe::algorithms {

/// A pipeline that takes one order alone lacks the other.
struct Grouped {
  std::optional<GroupedMatmul> by_columns;
  std::optional<GroupedDots> by_depth;
  Func out;
};

}  // namespace halmoe::algorithms
