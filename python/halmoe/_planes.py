"""Brings the arrays of a quantised tensor into the forms that the library reads.

The library has no 4-bit or 8-bit float types, so those travel as their bits, in uint8.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from halmoe._types import Array

E4M3 = ("float8_e4m3fn", "uint8")
E8M0 = ("float8_e8m0fnu", "uint8")
NIBBLE_PAIRS = ("uint8", "int8", "float4_e2m1fn_x2")
INT8 = ("int8",)
FLOATS = ("float32", "float16", "bfloat16")


def _is_torch(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def as_array(name: str, given: Any) -> Array:
    """A NumPy array or a PyTorch tensor, which can be indexed and viewed."""
    if isinstance(given, np.ndarray) or _is_torch(given):
        return given
    if hasattr(given, "__array__"):
        return np.asarray(given)
    if hasattr(given, "__dlpack__"):
        return np.from_dlpack(given)
    raise TypeError(f"QuantizedTensor: {name} is a {type(given).__name__}, but must be an array")


def as_plane(name: str, given: Any, dtypes: tuple[str, ...]) -> Array:
    """`given` must have one of `dtypes`. If uint8 is among them, a byte comes as that."""
    array = as_array(name, given)
    dtype = str(array.dtype).removeprefix("torch.")
    if dtype not in dtypes:
        raise TypeError(
            f"QuantizedTensor: {name} is {dtype}, but must be one of {', '.join(dtypes)}"
        )
    if dtype == "uint8" or dtype in FLOATS or "uint8" not in dtypes:
        return array
    return array.view(sys.modules["torch"].uint8 if _is_torch(array) else np.uint8)


def with_dense_rows(data: Any) -> Array:
    """The kernels need each row's bytes side by side."""
    if isinstance(data, np.ndarray) and data.ndim and data.strides[-1] != data.itemsize:
        return data.copy(order="C")
    if hasattr(data, "is_contiguous") and data.ndim and data.stride(-1) != 1:
        return data.contiguous()
    return data


def device_of(array: Any) -> str:
    return str(array.device) if _is_torch(array) else "cpu"


def moved(array: Any, device: Any) -> Array:
    """As a PyTorch tensor on `device`."""
    import torch

    if not _is_torch(array):
        # PyTorch takes no bfloat16 from NumPy, nor memory that is read-only.
        copy = np.array(as_array("an array", array))
        is_bfloat16 = copy.dtype.name == "bfloat16"
        array = torch.from_numpy(copy.view(np.int16) if is_bfloat16 else copy)
        array = array.view(torch.bfloat16) if is_bfloat16 else array
    return array.to(device)


def for_each_matrix(name: str, given: Any, codes: Array) -> Array:
    """Floats. A single number, in whatever form, is repeated for each matrix of `codes`."""
    shape, device = codes.shape[:-2], device_of(codes)
    if isinstance(given, int | float | list | tuple):
        given = np.array(given, np.float32)
        given = given if device == "cpu" else moved(given, device)
    array = as_plane(name, given, FLOATS)
    if math.prod(array.shape) != 1:
        return array
    single = array.reshape(())
    return single.expand(shape) if _is_torch(single) else np.broadcast_to(single, shape, subok=True)
