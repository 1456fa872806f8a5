"""StableHLO's scatter and gather."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from halmoe import _native
from halmoe._types import Array


def xla_scatter(
    dst: Array,
    index: Array,
    src: Array,
    update_window_dims: Sequence[int],
    inserted_window_dims: Sequence[int],
    scattered_dims_to_operand_dims: Sequence[int],
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    reduce_mode: Literal["sum", "prod", "min", "max"] | None = None,
    *,
    index_vector_dim: int | None = None,
    input_batching_dims: Sequence[int] = (),
    scatter_indices_batching_dims: Sequence[int] = (),
    out_of_bounds: Literal["drop", "drop_elements", "clip", "error"] = "drop",
    out: Array | None = None,
) -> Array:
    """`dst` with the windows of `src` combined into it, where the vectors of `index` start them.

    This is StableHLO's `scatter` of one operand. Index vectors lie along `index_vector_dim` (the
    last axis unless given), and apply in row-major order, so the last wins a replace. A window
    that does not fit whole is dropped, loses its outside elements, is moved inside or raises
    IndexError, as `out_of_bounds` says. The two hints never change a result. `out=dst` updates in
    place.

    - `update_window_dims`: the axes of `src` that lie within a window. The others follow `index`.
    - `inserted_window_dims`: the axes of `dst`, of window size 1, that `src` leaves out.
    - `scattered_dims_to_operand_dims`: the axis of `dst` that each entry of a vector addresses.
    - `input_batching_dims`, `scatter_indices_batching_dims`: paired axes of `dst` and `index`.
    - `reduce_mode`: how an update combines with the element that it lands on. None replaces it.
    """
    return _native.xla_scatter(
        dst,
        index,
        src,
        update_window_dims,
        inserted_window_dims,
        scattered_dims_to_operand_dims,
        bool(indices_are_sorted),
        bool(unique_indices),
        reduce_mode,
        index_vector_dim,
        input_batching_dims,
        scatter_indices_batching_dims,
        out_of_bounds,
        out,
    )


def xla_gather(
    src: Array,
    index: Array,
    slice_sizes: Sequence[int],
    offset_dims: Sequence[int],
    collapsed_slice_dims: Sequence[int],
    start_index_map: Sequence[int],
    indices_are_sorted: bool = False,
    *,
    index_vector_dim: int | None = None,
    operand_batching_dims: Sequence[int] = (),
    start_indices_batching_dims: Sequence[int] = (),
    out_of_bounds: Literal["clip", "error"] = "clip",
    out: Array | None = None,
) -> Array:
    """One slice of `src`, of `slice_sizes`, from where each vector of `index` starts it.

    This is StableHLO's `gather`. Index vectors lie along `index_vector_dim` (the last axis unless
    given). A slice that does not fit whole is moved inside or raises IndexError, as
    `out_of_bounds` says. The hint never changes a result.

    - `offset_dims`: the axes of the result that lie within a slice. The others follow `index`.
    - `collapsed_slice_dims`: the axes of `src`, of slice size 1, that the result leaves out.
    - `start_index_map`: the axis of `src` that each entry of a vector addresses.
    - `operand_batching_dims`, `start_indices_batching_dims`: paired axes of `src` and `index`.
    """
    return _native.xla_gather(
        src,
        index,
        slice_sizes,
        offset_dims,
        collapsed_slice_dims,
        start_index_map,
        bool(indices_are_sorted),
        index_vector_dim,
        operand_batching_dims,
        start_indices_batching_dims,
        out_of_bounds,
        out,
    )
