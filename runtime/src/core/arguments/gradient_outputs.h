// The checks that the outputs of every backward pass share.
#pragma once

#include <initializer_list>

#include "runtime/src/core/checker.h"

namespace halmoe::internal {

/// Ends the error for a gradient that is asked of quantised or packed weights.
inline constexpr const char* kNoGradientOfItsOwn =
    "no gradient flows to quantised or packed weights";

struct GradientOutput {
  const char* name;
  std::optional<ConstTensor> tensor;  ///< Unset if it is not wanted.
  Dims shape;
};

/// Those that are wanted are floats, pass `check_output(name, tensor, shape)`, and lie apart.
void check_gradient_outputs(const Checker& check, std::initializer_list<GradientOutput> outputs,
                            const auto& check_output) {
  for (const GradientOutput& output : outputs) {
    const std::optional<ConstTensor>& tensor = output.tensor;
    if (!tensor) continue;
    const ConstTensor& given = *tensor;
    check.floats(output.name, given);
    check_output(output.name, given, output.shape);
    for (const GradientOutput& earlier : outputs) {
      if (&earlier == &output) break;
      check.apart(output.name, given, {earlier.name, earlier.tensor});
    }
  }
}

}  // namespace halmoe::internal
