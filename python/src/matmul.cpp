#include "python/src/operation.h"

namespace halmoe::python {
namespace {

using nb::handle;

nb::object multiply_groups(handle x, handle w, handle offsets, handle out) {
  Operation op("grouped_mm");
  const ConstTensor rows = op.tensor("x", x);
  const Weights weights = op.weights("w", w);
  const ConstTensor ends = op.tensor("offsets", offsets, kIndices);
  const Output result = op.output(out, x, rows.dtype(), grouped_mm_shape(rows, weights));
  op.run_on_device([&](Context& c) { grouped_mm(c, rows, weights, ends, result.view); });
  return result.array;
}

nb::object multiply_gathered(handle lhs, handle rhs, handle lhs_indices, handle rhs_indices,
                             handle num_batch_axes, bool flat_indices, handle out) {
  Operation op("gather_mm");
  const ConstTensor left = op.tensor("lhs", lhs);
  const ConstTensor right = op.tensor("rhs", rhs);
  const GatherMmOptions options{
      .lhs_indices = op.optional_tensor("lhs_indices", lhs_indices, kIndices),
      .rhs_indices = op.optional_tensor("rhs_indices", rhs_indices, kIndices),
      .num_batch_axes = op.integer("num_batch_axes", num_batch_axes),
      .flat_indices = flat_indices};
  const Output result = op.output(out, lhs, left.dtype(), gather_mm_shape(left, right, options));
  op.run_on_device([&](Context& c) { gather_mm(c, left, right, result.view, options); });
  return result.array;
}

const Bindings kBindings([](nb::module_& module) {
  define<&multiply_gathered>(module, "gather_mm");
  define<&multiply_groups>(module, "grouped_mm");
});

}  // namespace
}  // namespace halmoe::python
