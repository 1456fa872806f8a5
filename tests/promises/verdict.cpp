#include "tests/promises/verdict.h"

namespace halmoe::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;

std::optional<Error> error_of(const Operation& operation, Context& context, Arguments& arguments) {
  try {
    operation.bind(arguments)(context);
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

AssertionResult failed_cleanly(const Operation& operation, const Error& error,
                               const Arguments& before, const Arguments& after) {
  const std::string message = error.what();
  const std::string source = message.substr(0, message.find(": "));
  const bool is_from_packing = find(before.numbers, "packs").value_or(0) != 0 &&
                               (source == "PackedWeights" || source == "Experts");
  if (source != operation.name && source != "QuantizedTensor" && !is_from_packing) {
    return AssertionFailure() << "the operation is not named in: " << message;
  }
  if (after.plan || (!after.outputs.empty() && !have_same_bits(after.outputs, before.outputs))) {
    return AssertionFailure() << "an output was written before: " << message;
  }
  return testing::AssertionSuccess();
}

/// The error that the options permit, of an operation that has a precision.
double slack_for_precision(const Operation& operation, const Context& context, const Arguments& a) {
  if (!a.numbers.contains("activation") && !operation.name.starts_with("linear")) return 0;
  const std::optional<Precision> precision = precision_of(a);
  if (!a.lists.empty() && precision == Precision::int8) return 2e-2;
  return may_round(context, a["x"].dtype(), precision) ? 2 * kRoundingSlack : 0;
}

}  // namespace

Outcome attempt(const Operation& operation, Context& context, Arguments& arguments, double slack) {
  Arguments before = arguments.copy();
  const std::optional<Error> error = error_of(operation, context, arguments);
  if (!have_same_bits(arguments.inputs, before.inputs)) {
    return {error, AssertionFailure() << "an input was modified"};
  }
  if (error) return {error, failed_cleanly(operation, *error, before, arguments)};
  slack = std::max(slack, slack_for_precision(operation, context, arguments));
  // Where several results are right, the reference judges the one that came.
  before.outputs = arguments.outputs;
  try {
    return {error, agree(arguments.results(), operation.expected(before), slack)};
  } catch (const std::exception& refusal) {
    return {error, AssertionFailure() << "the reference refuses the call: " << refusal.what()};
  }
}

AssertionResult gives_the_reference(const Operation& operation, Context& context,
                                    Arguments& arguments, double slack) {
  const Outcome outcome = attempt(operation, context, arguments, slack);
  if (outcome.error) return AssertionFailure() << outcome.error->what() << arguments;
  if (!outcome.is_sound) return AssertionFailure() << outcome.is_sound.message() << arguments;
  return outcome.is_sound;
}

Outcome attempt_with(const Operation& operation, Context& context, Arguments& arguments,
                     Array& tensor, const Tensor& view) {
  const Arguments before = arguments.copy();
  arguments.numbers.erase("lists");
  arguments.numbers.erase("packs");
  const Array real = std::exchange(tensor, Array(nullptr, view));
  const std::optional<Error> error = error_of(operation, context, arguments);
  tensor = real;
  if (!error) return {error, AssertionFailure() << "nothing was thrown"};
  return {error, failed_cleanly(operation, *error, before, arguments)};
}

std::vector<Tensor> unsound_views(const Operation& operation, const std::string& name,
                                  const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const Dims& shape = tensor.shape();
  std::vector<Tensor> views{{tensor.data(), static_cast<DType>(99), shape},
                            {tensor.data(), dtype, std::vector(kMaxRank, 1 << 20)}};
  const bool has_elements = reference::count_of(shape) > 0;
  if (has_elements) views.emplace_back(nullptr, dtype, shape);
  const bool is_copied =
      operation.name == "Experts" && std::ranges::count(operation.replaceable, name) > 0;
  if (has_elements && size_of(dtype) > 1 && !is_copied) {
    views.emplace_back(static_cast<std::byte*>(tensor.data()) + 1, dtype, shape);
  }
  for (int axis = 0; axis < shape.size(); ++axis) {
    const auto changed = [&](Dims dims, int64_t value) {
      dims[axis] = value;
      return dims;
    };
    for (const int64_t size :
         {int64_t{-1}, int64_t{1} << 31, shape[axis] + (int64_t{1} << 32), INT64_MAX, INT64_MIN}) {
      views.emplace_back(tensor.data(), dtype, changed(shape, size));
    }
    for (const int64_t stride : {int64_t{1} << 60, INT64_MAX, INT64_MIN}) {
      if (!has_elements || shape[axis] == 1) break;
      views.emplace_back(tensor.data(), dtype, shape, changed(tensor.strides(), stride));
    }
  }
  return views;
}

}  // namespace halmoe::test
