#include "python/src/operation.h"
#include "runtime/src/core/arithmetic.h"
#include "runtime/src/core/dtypes.h"

namespace halmoe::python {
namespace {

using nb::handle;

/// Python's numbers have no dtype of their own, so as updates they take that of `dst`.
nb::object literal_updates(Operation& op, handle src, DType dtype, bool is_torch) {
  const ConstTensor given = op.tensor("src", src);
  const auto breadth = [](DType type) {
    if (type == DType::boolean) return 0;
    if (internal::is_integer(type)) return 1;
    return internal::is_complex(type) ? 3 : 2;
  };
  const bool is_empty = internal::element_count(given.shape()) == 0;
  // A float for an integer `dst` stays as it is, for the library to refuse.
  if (!is_empty && breadth(given.dtype()) > breadth(dtype)) return nb::borrow(src);
  try {
    if (is_torch && dtype == DType::bf16) {
      const TorchModesOff ordinary;
      return torch()->module.attr("tensor")(src,
                                            nb::arg("dtype") = torch()->module.attr("bfloat16"));
    }
    const nb::object updates = new_array(false, dtype, given.shape());
    updates[nb::ellipsis()] = src;
    return updates;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_OverflowError)) throw;
    op.fail(ErrorKind::value, "src",
            "holds a number that " + std::string(name_of(dtype)) + " cannot");
  }
}

/// One number as the update of every index vector, where each window is one element.
ConstTensor repeated(const ConstTensor& number, const ConstTensor& index,
                     const XlaScatterOptions& options) {
  const std::int64_t vector_axis = options.index_vector_dim.value_or(index.rank() - 1);
  Dims shape;
  Dims strides;
  for (int axis = 0; axis < index.rank(); ++axis) {
    if (axis == vector_axis) continue;
    shape.push_back(index.shape()[axis]);
    strides.push_back(0);
  }
  return {number.data(), number.dtype(), shape, strides};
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
      .update_window_dims = op.dims("update_window_dims", window_dims),
      .inserted_window_dims = op.dims("inserted_window_dims", inserted_dims),
      .scattered_dims_to_operand_dims = op.dims("scattered_dims_to_operand_dims", start_map),
      .indices_are_sorted = are_sorted,
      .unique_indices = are_unique,
      .reduce_mode = reduce_mode_of(op, mode),
      .index_vector_dim = op.optional_integer("index_vector_dim", vector_dim),
      .input_batching_dims = op.dims("input_batching_dims", input_batching),
      .scatter_indices_batching_dims = op.dims("scatter_indices_batching_dims", index_batching),
      .out_of_bounds = op.choice<OutOfBounds>("out_of_bounds", out_of_bounds,
                                              {"drop", "drop_elements", "clip", "error"})};
  const ConstTensor operand = op.tensor("dst", dst);
  const ConstTensor starts = op.tensor("index", index, kIndices);
  const nb::object source = is_literal(src)
                                ? literal_updates(op, src, operand.dtype(), is_torch_tensor(dst))
                                : nb::borrow(src);
  ConstTensor updates = op.tensor("src", source);
  if (is_literal(src) && updates.rank() == 0 && options.update_window_dims.empty()) {
    updates = repeated(updates, starts, options);
  }
  const Output result = op.output(out, dst, operand.dtype(), operand.shape());
  op.run([&](Context& c) { xla_scatter(c, operand, starts, updates, result.view, options); });
  return result.array;
}

nb::object gather_slices(handle src, handle index, handle slice_sizes, handle offset_dims,
                         handle collapsed_dims, handle start_map, bool are_sorted,
                         handle vector_dim, handle operand_batching, handle index_batching,
                         handle out_of_bounds, handle out) {
  Operation op("xla_gather");
  constexpr std::array kPolicies{OutOfBounds::clip, OutOfBounds::error};
  const XlaGatherOptions options{
      .slice_sizes = op.dims("slice_sizes", slice_sizes),
      .offset_dims = op.dims("offset_dims", offset_dims),
      .collapsed_slice_dims = op.dims("collapsed_slice_dims", collapsed_dims),
      .start_index_map = op.dims("start_index_map", start_map),
      .indices_are_sorted = are_sorted,
      .index_vector_dim = op.optional_integer("index_vector_dim", vector_dim),
      .operand_batching_dims = op.dims("operand_batching_dims", operand_batching),
      .start_indices_batching_dims = op.dims("start_indices_batching_dims", index_batching),
      .out_of_bounds =
          kPolicies[op.choice<int>("out_of_bounds", out_of_bounds, {"clip", "error"})]};
  const ConstTensor operand = op.tensor("src", src);
  const ConstTensor starts = op.tensor("index", index, kIndices);
  const Output result =
      op.output(out, src, operand.dtype(), xla_gather_shape(operand, starts, options));
  op.run([&](Context& c) { xla_gather(c, operand, starts, result.view, options); });
  return result.array;
}

const Bindings kBindings([](nb::module_& module) {
  define<&scatter_windows>(module, "xla_scatter");
  define<&gather_slices>(module, "xla_gather");
});

}  // namespace
}  // namespace halmoe::python
