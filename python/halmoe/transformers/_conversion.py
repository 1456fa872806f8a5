"""Turns a weight into floats, or into another quantised format."""

from __future__ import annotations

from typing import Any, TypeAlias

import torch
from torch import Tensor

import halmoe
from halmoe._types import WrittenFormat
from halmoe.torch._operator import aligned
from halmoe.transformers._mapped import page_out

Weight: TypeAlias = Tensor | halmoe.QuantizedTensor
#: [E, N, K], or a list of E matrices.
Stack: TypeAlias = Weight | list[Weight]


def block_width(format: WrittenFormat) -> int:
    """A weight's last axis must be a multiple of this to be written in the format."""
    return 1 if format == "fp8" else 256 if format.endswith("_k") else 32


def check_values(weight: Tensor, format: WrittenFormat) -> None:
    """A format that takes a weight's two extremes takes all of it. NaN counts as both."""
    if weight.numel() > 0:
        extremes = torch.stack([weight.amin(), weight.amax()])
        page_out(weight)
        halmoe.quantize(extremes[:, None].expand(2, weight.shape[-1]), format)


def widened(weight: Stack, dtype: torch.dtype) -> Tensor:
    if isinstance(weight, Tensor):
        return aligned(weight).to(dtype)
    if not isinstance(weight, list) and len(weight.shape) < 3:
        return torch.as_tensor(weight.dequantize()).to(dtype)
    # An expert at a time, so that a whole layer is never held in float32.
    return torch.stack([widened(matrix, dtype) for matrix in _matrices(weight)])


def quantized(weight: Stack, format: WrittenFormat | None) -> Any:
    if format is None or getattr(weight, "format", None) == format:
        return weight
    if isinstance(weight, Tensor):
        return halmoe.quantize(aligned(weight), format)
    if not isinstance(weight, list) and len(weight.shape) < 3:
        return halmoe.quantize(weight.dequantize(), format)
    return [quantized(matrix, format) for matrix in _matrices(weight)]


def nbytes_of(weight: Stack) -> int:
    return sum(matrix.nbytes for matrix in weight) if isinstance(weight, list) else weight.nbytes


def _matrices(weight: Any) -> list[Weight]:
    return weight if isinstance(weight, list) else [weight[e] for e in range(weight.shape[0])]
