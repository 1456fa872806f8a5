"""Gradients as plain functions. `halmoe.torch` ties them to autograd."""

from __future__ import annotations

from halmoe import _native
from halmoe._types import Array


def grouped_mm_wgrad(x: Array, grad: Array, offsets: Array, *, out: Array | None = None) -> Array:
    """The gradient of `grouped_mm`'s weights, [E, K, N], from `x` [R, K] and `grad` [R, N].

    `out[e] = x[rows of e].T @ grad[rows of e]`, where `offsets` [E] holds the groups' ends. An
    empty group gives zeros, and rows past the last end are not read.
    """
    return _native.grouped_mm_wgrad(x, grad, offsets, out)
