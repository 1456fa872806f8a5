/// @file
/// StableHLO's scatter (of one operand) and gather. docs/xla.md explains the dimension numbers.
#pragma once

#include <cstdint>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// How xla_scatter() combines an update with the element that it lands on. Integers wrap. For bool,
/// sum and max are *or*, and prod and min are *and*. min and max propagate NaN, and refuse complex
/// data. Half-precision sums and products accumulate in float32.
enum class ReduceMode : std::uint8_t { replace, sum, prod, min, max };

/// What becomes of a window that does not fit whole. A negative start is out of bounds.
enum class OutOfBounds : std::uint8_t {
  drop,           ///< It is skipped. Not for gather.
  drop_elements,  ///< Its elements that lie outside are skipped. Not for gather.
  clip,           ///< It is moved inside.
  error,          ///< An Error of the kind `index`.
};

/// The dimension numbers and options of xla_scatter(). A window is a box within `dst`. Each index
/// vector gives the start of one, and `src` holds its updates.
struct XlaScatterOptions {
  /// The axes of `src` that lie within a window. Its other axes follow those of `index`.
  Dims update_window_dims;
  /// The axes of `dst`, of window size 1, that `src` leaves out.
  Dims inserted_window_dims;
  /// The axis of `dst` that each entry of an index vector addresses. The others start at 0.
  Dims scattered_dims_to_operand_dims;
  /// A hint that the index vectors are sorted. It never changes a result, even if it is wrong.
  bool indices_are_sorted = false;
  /// A hint that no element is updated twice. It never changes a result, even if it is wrong.
  bool unique_indices = false;
  /// How an update combines with the element that it lands on.
  ReduceMode reduce_mode = ReduceMode::replace;
  /// The axis of `index` that holds the index vectors: the last, unless given.
  std::optional<std::int64_t> index_vector_dim;
  /// The axes of `dst` that are paired with axes of `index`.
  Dims input_batching_dims;
  /// The axes of `index` that are paired with `input_batching_dims`.
  Dims scatter_indices_batching_dims;
  /// What becomes of a window that does not fit within `dst`.
  OutOfBounds out_of_bounds = OutOfBounds::drop;
};

/// `out` is `dst` with the windows of `src` combined into it, in the row-major order of their index
/// vectors. `out` has the shape of `dst`, and may be `dst` itself.
void xla_scatter(Context& context, const ConstTensor& dst, const ConstTensor& index,
                 const ConstTensor& src, const Tensor& out, const XlaScatterOptions& options);

/// The dimension numbers and options of xla_gather(). A slice is a box within `src`, and each index
/// vector gives the start of one.
struct XlaGatherOptions {
  /// The size of a slice along each axis of `src`.
  Dims slice_sizes;
  /// The axes of `out` that lie within a slice. Its other axes follow those of `index`.
  Dims offset_dims;
  /// The axes of `src`, of slice size 1, that `out` leaves out.
  Dims collapsed_slice_dims;
  /// The axis of `src` that each entry of an index vector addresses. The others start at 0.
  Dims start_index_map;
  /// A hint that the index vectors are sorted. It never changes a result, even if it is wrong.
  bool indices_are_sorted = false;
  /// The axis of `index` that holds the index vectors: the last, unless given.
  std::optional<std::int64_t> index_vector_dim;
  /// The axes of `src` that are paired with axes of `index`.
  Dims operand_batching_dims;
  /// The axes of `index` that are paired with `operand_batching_dims`.
  Dims start_indices_batching_dims;
  /// What becomes of a slice that does not fit within `src`: `clip` or `error`.
  OutOfBounds out_of_bounds = OutOfBounds::clip;
};

/// Copies one slice of `src` into `out` for each index vector in `index`.
void xla_gather(Context& context, const ConstTensor& src, const ConstTensor& index,
                const Tensor& out, const XlaGatherOptions& options);
/// The shape of `out` in xla_gather().
Dims xla_gather_shape(const ConstTensor& src, const ConstTensor& index,
                      const XlaGatherOptions& options);

}  // namespace halmoe
