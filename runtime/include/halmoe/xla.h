// StableHLO's scatter (of one operand) and gather. docs/xla.md explains the dimension numbers.
#pragma once

#include <cstdint>
#include <optional>

#include "halmoe/context.h"
#include "halmoe/tensor.h"

namespace halmoe {

/// Integers wrap. For bool, sum and max are *or*, and prod and min are *and*. min and max
/// propagate NaN, and refuse complex data. Half-precision sums and products accumulate in float32.
enum class ReduceMode : std::uint8_t { replace, sum, prod, min, max };

/// What becomes of a window that does not fit whole. A negative start is out of bounds.
enum class OutOfBounds : std::uint8_t {
  drop,           ///< It is skipped. Not for gather.
  drop_elements,  ///< Its elements that lie outside are skipped. Not for gather.
  clip,           ///< It is moved inside.
  error,          ///< An Error of the kind `index`.
};

struct XlaScatterOptions {
  Dims update_window_dims;
  Dims inserted_window_dims;
  Dims scattered_dims_to_operand_dims;
  /// The two hints never change a result, even when they are false.
  bool indices_are_sorted = false;
  bool unique_indices = false;
  ReduceMode reduce_mode = ReduceMode::replace;
  /// The last axis of `index` unless given.
  std::optional<std::int64_t> index_vector_dim;
  Dims input_batching_dims;
  Dims scatter_indices_batching_dims;
  OutOfBounds out_of_bounds = OutOfBounds::drop;
};

/// `out` is `dst` with the windows of `src` combined into it, in the row-major order of their index
/// vectors. `out` has the shape of `dst`, and may be `dst` itself.
void xla_scatter(Context& context, const ConstTensor& dst, const ConstTensor& index,
                 const ConstTensor& src, const Tensor& out, const XlaScatterOptions& options);

struct XlaGatherOptions {
  Dims slice_sizes;
  Dims offset_dims;
  Dims collapsed_slice_dims;
  Dims start_index_map;
  /// The hint never changes a result, even when it is false.
  bool indices_are_sorted = false;
  /// The last axis of `index` unless given.
  std::optional<std::int64_t> index_vector_dim;
  Dims operand_batching_dims;
  Dims start_indices_batching_dims;
  OutOfBounds out_of_bounds = OutOfBounds::clip;
};

/// `out` holds one slice of `src` for each index vector.
void xla_gather(Context& context, const ConstTensor& src, const ConstTensor& index,
                const Tensor& out, const XlaGatherOptions& options);
Dims xla_gather_shape(const ConstTensor& src, const ConstTensor& index,
                      const XlaGatherOptions& options);

}  // namespace halmoe
