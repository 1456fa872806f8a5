#include "runtime/src/core/arguments/windows.h"

#include "runtime/src/core/indices.h"

namespace halmoe::internal::xla {
namespace {

/// A list of axes, under the caller's name for it.
struct Axes {
  const char* name;
  const Dims& values;
};

struct DimensionNumbers {
  const char* operand;
  const char* sequence;
  Axes window, collapsed, operand_batching, index_batching, start_map;
  std::optional<int64_t> index_vector_dim;
};

void check_axes(const Checker& check, const Axes& axes, const char* tensor, int rank) {
  for (const int64_t axis : axes.values) {
    check.require(axis >= 0 && axis < rank, axes.name, " is ", axes.values, ", but ", tensor,
                  " has ", rank, " axes");
    check.require(std::ranges::count(axes.values, axis) == 1, axes.name, " is ", axes.values,
                  ", but must not repeat an axis");
  }
}

void check_sorted_axes(const Checker& check, const Axes& axes, const char* tensor, int rank) {
  check_axes(check, axes, tensor, rank);
  check.require(std::ranges::is_sorted(axes.values), axes.name, " is ", axes.values,
                ", but must be sorted");
}

void check_disjoint(const Checker& check, const Axes& a, const Axes& b) {
  for (const int64_t axis : a.values) {
    check.require(!contains(b.values, axis), a.name, " is ", a.values, " and ", b.name, " is ",
                  b.values, ", but they must not share an axis");
  }
}

void check_operand_axes(const Checker& check, const DimensionNumbers& n, int rank) {
  check_sorted_axes(check, n.collapsed, n.operand, rank);
  check_sorted_axes(check, n.operand_batching, n.operand, rank);
  check_axes(check, n.start_map, n.operand, rank);
  check_disjoint(check, n.collapsed, n.operand_batching);
  check_disjoint(check, n.start_map, n.operand_batching);
  const int listed =
      n.window.values.size() + n.collapsed.values.size() + n.operand_batching.values.size();
  check.require(listed == rank, n.window.name, ", ", n.collapsed.name, " and ",
                n.operand_batching.name, " have ", listed, " entries together, but ", n.operand,
                " has ", rank, " axes");
}

int checked_vector_axis(const Checker& check, const DimensionNumbers& n, const Dims& index) {
  const int64_t axis = n.index_vector_dim.value_or(std::max(index.size() - 1, 0));
  check.require(axis >= 0 && axis <= index.size(), "index_vector_dim is ", axis,
                ", but must be from 0 to ", index.size(), ", the rank of index");
  const int64_t components = axis < index.size() ? index[static_cast<int>(axis)] : 1;
  check.require(n.start_map.values.size() == components, n.start_map.name, " is ",
                n.start_map.values, ", but must have ", components, " entries: index has shape ",
                index, " and index_vector_dim is ", axis);
  return static_cast<int>(axis);
}

void pair_batching_axes(const Checker& check, const DimensionNumbers& n, Windows& w) {
  const Axes& ours = n.index_batching;
  const Axes& theirs = n.operand_batching;
  check_axes(check, ours, "index", w.index.rank());
  check.require(!contains(ours.values, w.vector_axis), ours.name, " is ", ours.values,
                ", but must not hold index_vector_dim, which is ", w.vector_axis);
  check.require(ours.values.size() == theirs.values.size(), ours.name, " is ", ours.values, " and ",
                theirs.name, " is ", theirs.values, ", but they must be equally long");
  for (int pair = 0; pair < ours.values.size(); ++pair) {
    const int axis = ours.values[pair];
    const int partner = theirs.values[pair];
    check.require(w.index.shape()[axis] == w.operand_shape[partner], ours.name, " and ",
                  theirs.name, " pair axis ", axis, " of index ", w.index.shape(), " with axis ",
                  partner, " of ", n.operand, " ", w.operand_shape, ", but their sizes differ");
    w.batch_in_operand[axis - (axis > w.vector_axis ? 1 : 0)] = partner;
  }
}

/// Everything but the windows' sizes and the sequence's shape.
Windows windows_of(const Checker& check, const DimensionNumbers& n, const ConstTensor& operand,
                   const ConstTensor& index, OutOfBounds out_of_bounds) {
  check.view(n.operand, operand);
  check.integers("index", index);
  check_operand_axes(check, n, operand.rank());
  Windows w{.index = index,
            .vector_axis = checked_vector_axis(check, n, index.shape()),
            .start_map = n.start_map.values,
            .out_of_bounds = out_of_bounds,
            .operand_shape = operand.shape()};
  for (int axis = 0; axis < index.rank(); ++axis) {
    if (axis == w.vector_axis) continue;
    w.batch_shape.push_back(index.shape()[axis]);
    w.batch_in_operand.push_back(kNoAxis);
  }
  pair_batching_axes(check, n, w);

  const int rank = w.batch_shape.size() + n.window.values.size();
  check.require(rank <= kMaxRank, "index and ", n.window.name, " give ", n.sequence, " ", rank,
                " axes, but it may have ", kMaxRank, " at most");
  check_sorted_axes(check, n.window, n.sequence, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (!contains(n.window.values, axis)) w.batch_in_sequence.push_back(axis);
  }
  for (int axis = 0, next = 0; axis < operand.rank(); ++axis) {
    const bool is_left_out =
        contains(n.collapsed.values, axis) || contains(n.operand_batching.values, axis);
    w.window_in_sequence.push_back(is_left_out ? kNoAxis : n.window.values[next++]);
  }
  return w;
}

Dims sequence_shape_of(const Windows& w) {
  Dims shape;
  for (int batch = 0, axis = 0;;) {
    while (axis < w.sizes.size() && w.window_in_sequence[axis] == kNoAxis) ++axis;
    if (axis < w.sizes.size() && w.window_in_sequence[axis] == shape.size()) {
      shape.push_back(w.sizes[axis++]);
    } else if (batch < w.batch_shape.size()) {
      shape.push_back(w.batch_shape[batch++]);
    } else {
      return shape;
    }
  }
}

}  // namespace

Windows scatter_windows(const Checker& check, const ConstTensor& dst, const ConstTensor& index,
                        const ConstTensor& src, const XlaScatterOptions& options) {
  check.require(options.out_of_bounds <= OutOfBounds::error, "out_of_bounds is no OutOfBounds");
  const DimensionNumbers numbers{
      .operand = "dst",
      .sequence = "src",
      .window = {"update_window_dims", options.update_window_dims},
      .collapsed = {"inserted_window_dims", options.inserted_window_dims},
      .operand_batching = {"input_batching_dims", options.input_batching_dims},
      .index_batching = {"scatter_indices_batching_dims", options.scatter_indices_batching_dims},
      .start_map = {"scattered_dims_to_operand_dims", options.scattered_dims_to_operand_dims},
      .index_vector_dim = options.index_vector_dim};
  Windows w = windows_of(check, numbers, dst, index, options.out_of_bounds);

  check.view("src", src);
  if (src.dtype() != dst.dtype()) {
    check.fail(ErrorKind::type, "src is ", src.dtype(), ", but dst is ", dst.dtype());
  }
  check.require(src.rank() == w.batch_shape.size() + options.update_window_dims.size(),
                "src has shape ", src.shape(), ", but must have an axis for each of ",
                "update_window_dims ", options.update_window_dims,
                " and for each of index's batch sizes ", w.batch_shape);
  for (int axis = 0; axis < dst.rank(); ++axis) {
    const int position = w.window_in_sequence[axis];
    w.sizes.push_back(position == kNoAxis ? 1 : src.shape()[position]);
    check.require(position == kNoAxis || w.sizes[axis] <= dst.shape()[axis], "src has shape ",
                  src.shape(), ", but its window axis ", position, " must fit axis ", axis,
                  " of dst ", dst.shape());
  }
  w.sequence_shape = sequence_shape_of(w);
  check.require(src.shape() == w.sequence_shape, "src has shape ", src.shape(), ", but index ",
                index.shape(), " and update_window_dims ", options.update_window_dims, " need ",
                w.sequence_shape);
  return w;
}

Windows gather_windows(const Checker& check, const ConstTensor& src, const ConstTensor& index,
                       const XlaGatherOptions& options) {
  const OutOfBounds policy = options.out_of_bounds;
  check.require(policy == OutOfBounds::clip || policy == OutOfBounds::error,
                "out_of_bounds must be clip or error");
  const DimensionNumbers numbers{
      .operand = "src",
      .sequence = "the result",
      .window = {"offset_dims", options.offset_dims},
      .collapsed = {"collapsed_slice_dims", options.collapsed_slice_dims},
      .operand_batching = {"operand_batching_dims", options.operand_batching_dims},
      .index_batching = {"start_indices_batching_dims", options.start_indices_batching_dims},
      .start_map = {"start_index_map", options.start_index_map},
      .index_vector_dim = options.index_vector_dim};
  Windows w = windows_of(check, numbers, src, index, policy);

  const Dims& sizes = options.slice_sizes;
  check.require(sizes.size() == src.rank(), "slice_sizes is ", sizes, ", but src has ", src.rank(),
                " axes");
  for (int axis = 0; axis < src.rank(); ++axis) {
    check.require(sizes[axis] >= 0 && sizes[axis] <= src.shape()[axis], "slice_sizes is ", sizes,
                  ", but must lie between 0 and the shape of src, ", src.shape());
    const bool is_left_out = w.window_in_sequence[axis] == kNoAxis;
    const Axes& list =
        contains(options.collapsed_slice_dims, axis) ? numbers.collapsed : numbers.operand_batching;
    check.require(!is_left_out || sizes[axis] <= 1, "slice_sizes is ", sizes,
                  ", but must be at most 1 on ", list.name, " ", list.values);
    // The specification reads an element even where such a size is 0.
    w.sizes.push_back(is_left_out ? 1 : sizes[axis]);
  }
  w.sequence_shape = sequence_shape_of(w);
  check.require(element_count(src.shape()) > 0 || element_count(w.sequence_shape) == 0,
                "src has shape ", src.shape(), ", and so no element for a result of shape ",
                w.sequence_shape);
  return w;
}

void check_starts(const Checker& check, const Windows& w, const char* operand) {
  if (w.out_of_bounds != OutOfBounds::error || element_count(w.batch_shape) == 0) return;
  const bool is_explicit = w.vector_axis < w.index.rank();
  Dims shape = w.index.shape();
  if (is_explicit) shape[w.vector_axis] = 1;
  for (int component = 0; component < w.start_map.size(); ++component) {
    const int axis = w.start_map[component];
    const int64_t first = component == 0 ? 0 : component * w.index.strides()[w.vector_axis];
    const DType dtype = w.index.dtype();
    const ConstTensor starts(static_cast<const std::byte*>(w.index.data()) + first * size_of(dtype),
                             dtype, shape, w.index.strides());
    const int64_t last = w.operand_shape[axis] - w.sizes[axis];
    int64_t position = 0;
    for_each_index(starts, [&](auto start) {
      if (std::cmp_less(start, 0) || std::cmp_greater(start, last)) {
        Dims at = coordinates_of(position, shape);
        if (is_explicit) at[w.vector_axis] = component;
        check.fail(ErrorKind::index, "index", at, " is ", +start, ", but a window of ",
                   w.sizes[axis], " must fit the ", w.operand_shape[axis], " entries that ",
                   operand, " has on axis ", axis);
      }
      ++position;
    });
  }
  if (element_count(w.operand_shape) == 0 && element_count(w.sequence_shape) > 0) {
    check.fail(ErrorKind::index, operand, " has shape ", w.operand_shape, ", which no window fits");
  }
}

}  // namespace halmoe::internal::xla
