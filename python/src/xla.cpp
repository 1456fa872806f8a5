#include "python/src/operation.h"

namespace halmoe::python {
namespace {

using nb::handle;

/// Any iterable of integers.
Dims dims_of(const Operation& op, const char* argument, handle values) {
  const nb::object entries = nb::steal(PyObject_GetIter(values.ptr()));
  if (!entries) {
    PyErr_Clear();
    op.fail(ErrorKind::type, argument,
            std::string("is ") + nb::repr(values).c_str() + ", but must be a sequence of integers");
  }
  Dims dims;
  for (const handle entry : entries) {
    if (dims.size() == kMaxRank) {
      op.fail(ErrorKind::value, argument, "has more than " + std::to_string(kMaxRank) + " entries");
    }
    const std::string name = std::string(argument) + '[' + std::to_string(dims.size()) + ']';
    dims.push_back(op.integer(name.c_str(), entry));
  }
  return dims;
}

ReduceMode reduce_mode_of(const Operation& op, handle mode) {
  if (mode.is_none()) return ReduceMode::replace;
  constexpr std::array kNamed{ReduceMode::sum, ReduceMode::prod, ReduceMode::min, ReduceMode::max};
  return kNamed[op.choice<int>("reduce_mode", mode, {"sum", "prod", "min", "max"})];
}

nb::object scatter_windows(handle dst, handle index, handle src, handle window_dims,
                           handle inserted_dims, handle start_map, bool are_sorted, bool are_unique,
                           handle mode, handle vector_dim, handle input_batching,
                           handle index_batching, handle out_of_bounds, handle out) {
  Operation op("xla_scatter");
  // First, since iterating may run Python code, which could invalidate a view.
  const XlaScatterOptions options{
      .update_window_dims = dims_of(op, "update_window_dims", window_dims),
      .inserted_window_dims = dims_of(op, "inserted_window_dims", inserted_dims),
      .scattered_dims_to_operand_dims = dims_of(op, "scattered_dims_to_operand_dims", start_map),
      .indices_are_sorted = are_sorted,
      .unique_indices = are_unique,
      .reduce_mode = reduce_mode_of(op, mode),
      .index_vector_dim = op.optional_integer("index_vector_dim", vector_dim),
      .input_batching_dims = dims_of(op, "input_batching_dims", input_batching),
      .scatter_indices_batching_dims = dims_of(op, "scatter_indices_batching_dims", index_batching),
      .out_of_bounds = op.choice<OutOfBounds>("out_of_bounds", out_of_bounds,
                                              {"drop", "drop_elements", "clip", "error"})};
  const ConstTensor operand = op.tensor("dst", dst);
  const ConstTensor starts = op.tensor("index", index);
  const ConstTensor updates = op.tensor("src", src);
  const Output result = op.output(out, dst, operand.dtype(), operand.shape());
  Operation::run(
      [&](Context& c) { xla_scatter(c, operand, starts, updates, result.view, options); });
  return result.array;
}

nb::object gather_slices(handle src, handle index, handle slice_sizes, handle offset_dims,
                         handle collapsed_dims, handle start_map, bool are_sorted,
                         handle vector_dim, handle operand_batching, handle index_batching,
                         handle out_of_bounds, handle out) {
  Operation op("xla_gather");
  constexpr std::array kPolicies{OutOfBounds::clip, OutOfBounds::error};
  const XlaGatherOptions options{
      .slice_sizes = dims_of(op, "slice_sizes", slice_sizes),
      .offset_dims = dims_of(op, "offset_dims", offset_dims),
      .collapsed_slice_dims = dims_of(op, "collapsed_slice_dims", collapsed_dims),
      .start_index_map = dims_of(op, "start_index_map", start_map),
      .indices_are_sorted = are_sorted,
      .index_vector_dim = op.optional_integer("index_vector_dim", vector_dim),
      .operand_batching_dims = dims_of(op, "operand_batching_dims", operand_batching),
      .start_indices_batching_dims = dims_of(op, "start_indices_batching_dims", index_batching),
      .out_of_bounds =
          kPolicies[op.choice<int>("out_of_bounds", out_of_bounds, {"clip", "error"})]};
  const ConstTensor operand = op.tensor("src", src);
  const ConstTensor starts = op.tensor("index", index);
  const Output result =
      op.output(out, src, operand.dtype(), xla_gather_shape(operand, starts, options));
  Operation::run([&](Context& c) { xla_gather(c, operand, starts, result.view, options); });
  return result.array;
}

const Bindings kBindings([](nb::module_& module) {
  define<&scatter_windows>(module, "xla_scatter");
  define<&gather_slices>(module, "xla_gather");
});

}  // namespace
}  // namespace halmoe::python
