"""Quantised weights, byte for byte as a GGUF file stores them."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from halmoe import _native
from halmoe._types import Array, Format, WrittenFormat


class QuantizedTensor(_native.QuantizedBase):  # type: ignore[misc]
    """A view of uint8 blocks, which `moe` and `Experts` take for any weight.

    Blocks run along the last axis of `shape`, the shape of the values in row-major order. `data`
    is contiguous, or has that shape with its last axis counted in bytes, as the `gguf` package's
    reader gives it. It is copied only if its last axis is strided.
    """

    __module__ = "halmoe"  # A pickle names the class, and must not name this private module.

    def __init__(self, data: Array, format: Format, shape: Iterable[int]) -> None:
        super().__init__()
        try:
            self._shape = tuple(operator.index(size) for size in shape)
        except TypeError:
            message = f"QuantizedTensor: shape is {shape!r}, but must be a sequence of integers"
            raise TypeError(message) from None
        # The kernels need each row's bytes side by side.
        if isinstance(data, np.ndarray) and data.ndim and data.strides[-1] != data.itemsize:
            data = data.copy(order="C")
        elif hasattr(data, "is_contiguous") and data.ndim and data.stride(-1) != 1:
            data = data.contiguous()
        self._data, self._format = data, format
        self._nbytes: int = _native.check_blocks(self)

    @property
    def data(self) -> Array:
        return self._data

    @property
    def format(self) -> Format:
        return self._format

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def dequantize(self) -> Array:
        """Return the exact values, in float32."""
        return _native.dequantize(self)

    def __repr__(self) -> str:
        return f"QuantizedTensor(format={self._format!r}, shape={self._shape})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._data, self._format, self._shape)


def quantize(w: Array, format: WrittenFormat) -> QuantizedTensor:
    """Round `w` to blocks of 32 values along its last axis. Every value must be finite."""
    data, shape = _native.quantize(w, format)
    return QuantizedTensor(data, format, shape)
