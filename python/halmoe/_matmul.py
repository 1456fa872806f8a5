"""Matmuls in which each row has its own right-hand matrix."""

from __future__ import annotations

from halmoe import _native
from halmoe._types import Array, Weights


def grouped_mm(x: Array, w: Weights, offsets: Array, *, out: Array | None = None) -> Array:
    """Multiply group e of the rows of `x` [R, K] by `w[e]` of `w` [E, K, N], giving [R, N].

    `offsets` [E] holds the groups' ends, and rows past the last end give zeros. `w` has the dtype
    of `x`, or is half precision under float32.
    """
    return _native.grouped_mm(x, w, offsets, out)
