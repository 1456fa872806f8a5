// Runs a call, and says whether it kept the rules.
#pragma once

#include "tests/promises/operation.h"

namespace halmoe::test {

struct Outcome {
  std::optional<Error> error;
  /// The inputs are as they were. After an Error the outputs are too; otherwise they agree with the
  /// reference, within `slack`.
  testing::AssertionResult is_sound;
};

Outcome attempt(const Operation& operation, Context& context, Arguments& arguments,
                double slack = 1e-4);

testing::AssertionResult gives_the_reference(const Operation& operation, Context& context,
                                             Arguments& arguments, double slack = 1e-4);

/// Calls with `view` in the place of `tensor`. No memory need lie under the view, since the call
/// must throw an Error, which is returned, and leave the outputs as they were.
Outcome attempt_with(const Operation& operation, Context& context, Arguments& arguments,
                     Array& tensor, const Tensor& view);

/// Views like the tensor `name` that the operation must refuse.
std::vector<Tensor> unsound_views(const Operation& operation, const std::string& name,
                                  const Tensor& tensor);

}  // namespace halmoe::test
