#include "python/src/operation.h"

namespace halmoe::python {
namespace {

using nb::handle;

nb::object multiply_groups(handle x, handle w, handle offsets, handle out) {
  Operation op("grouped_mm");
  const ConstTensor rows = op.tensor("x", x);
  const Weights weights = op.weights("w", w);
  const ConstTensor ends = op.tensor("offsets", offsets);
  const Output result = op.output(out, x, rows.dtype(), grouped_mm_shape(rows, weights));
  Operation::run([&](Context& c) { grouped_mm(c, rows, weights, ends, result.view); });
  return result.array;
}

const Bindings kBindings([](nb::module_& module) {
  define<&multiply_groups>(module, "grouped_mm");
});

}  // namespace
}  // namespace halmoe::python
