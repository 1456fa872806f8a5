"""Turns packed weights back into arrays."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from halmoe import _native
from halmoe._planes import _is_torch
from halmoe._quantized import QuantizedTensor
from halmoe._types import Array, Format


class Origin(NamedTuple):
    """What the packed layout does not keep of the weights that it was made from."""

    #: An empty array of the kind to unpack into, and of the dtype for floats.
    like: Array
    format: Format | None = None
    group_size: int | None = None


def origin_of(w: Any) -> Origin:
    first = w[0] if isinstance(w, list | tuple) and len(w) else w
    if hasattr(first, "_origin"):
        return first._origin
    is_quantized = isinstance(first, QuantizedTensor)
    array = first.data if is_quantized else first
    dtype = None if is_quantized else getattr(array, "dtype", None)
    if _is_torch(array):
        torch = sys.modules["torch"]
        like = torch.empty(0, dtype=dtype or torch.float32, device="cpu")
    else:
        is_narrow = isinstance(dtype, np.dtype) and dtype.itemsize == 2
        like = np.empty(0, dtype if is_narrow else np.float32)
    if not is_quantized:
        return Origin(like)
    return Origin(like, first.format, first.scale_block and first.scale_block[1])


def unpack(packed: Any, origin: Origin, parity: int | None = None) -> Array | QuantizedTensor:
    """A `parity` takes the gate (0) or the up (1) of a matrix in which a card has paired them."""
    if parity is not None:
        packed = _native.half_of(packed, parity)
    result = _native.unpack(packed, origin.like)
    if not isinstance(result, tuple):
        return result
    format, size, codes, scales, zeros, global_scale = result
    if origin.group_size is not None:  # Packing may have repeated the scales.
        step, size = -(-origin.group_size // size), origin.group_size
        scales, zeros = scales[..., ::step], None if zeros is None else zeros[..., ::step]
    return QuantizedTensor._from_planes(format, codes, scales, zeros, global_scale, (1, size))
