"""Matmuls in which each row has its own right-hand matrix."""

from __future__ import annotations

from halmoe import _native
from halmoe._types import Array, Weights


def gather_mm(
    lhs: Array,
    rhs: Array,
    lhs_indices: Array | None = None,
    rhs_indices: Array | None = None,
    *,
    num_batch_axes: int = 0,
    flat_indices: bool = False,
    out: Array | None = None,
) -> Array:
    """`take(lhs, lhs_indices, axis) @ take(rhs, rhs_indices, axis)`, with axis `num_batch_axes`.

    Broadcasting is NumPy's, and neither take is materialised. An operand without indices is used
    as it is. With `flat_indices`, an index counts through all of its operand's batch axes, as in
    MLX. The operands have one float or complex dtype, or `rhs` is half precision under float32.
    """
    return _native.gather_mm(
        lhs, rhs, lhs_indices, rhs_indices, num_batch_axes, bool(flat_indices), out
    )


def grouped_mm(x: Array, w: Weights, offsets: Array, *, out: Array | None = None) -> Array:
    """Multiply group e of the rows of `x` [R, K] by `w[e]` of `w` [E, K, N], giving [R, N].

    `offsets` [E] holds the groups' ends, and rows past the last end give zeros. `w` has the dtype
    of `x`, or is half precision under float32.
    """
    return _native.grouped_mm(x, w, offsets, out)
