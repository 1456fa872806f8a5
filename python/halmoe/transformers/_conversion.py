"""Turns a weight into floats, or into another quantised format."""

from __future__ import annotations

from typing import Any, TypeAlias, get_args

import torch
from torch import Tensor

import halmoe
from halmoe._types import WrittenFormat
from halmoe._unpack import origin_of
from halmoe.torch._operator import aligned
from halmoe.transformers._mapped import page_out

Weight: TypeAlias = Tensor | halmoe.QuantizedTensor
#: [E, N, K], or a list of E matrices.
Stack: TypeAlias = Weight | list[Weight]

#: For a width that is no multiple of 256: the format with blocks of 32 that loses no more.
_SHORTER_BLOCKS: dict[str, WrittenFormat] = {"q4_k": "q5_0", "q5_k": "q8_0", "q6_k": "q8_0"}
_BY_BITS: dict[int, WrittenFormat] = {5: "q5_0", 8: "q8_0"}


def bits_of(format: str) -> int:
    """Of one code. Every format's name has that as its first digit."""
    return next(int(character) for character in format if character.isdigit())


def fitting_format(format: WrittenFormat | None, width: int) -> WrittenFormat | None:
    """What a weight whose last axis is `width` takes for `format`. None leaves it as it is."""
    if format in _SHORTER_BLOCKS and width % 256:
        format = _SHORTER_BLOCKS[format]
    return format if format == "fp8" or width % 32 == 0 else None


def check_values(weight: Tensor, format: WrittenFormat | None) -> None:
    """A format that takes a weight's two extremes takes all of it. NaN counts as both."""
    if (format := fitting_format(format, weight.shape[-1])) and weight.numel() > 0:
        extremes = torch.stack([weight.amin(), weight.amax()]).cpu()
        page_out(weight)
        halmoe.quantize(extremes[:, None].expand(2, weight.shape[-1]), format)


def widened(weight: Stack, dtype: torch.dtype) -> Tensor:
    if isinstance(weight, Tensor):
        return aligned(weight).to(dtype)
    if not isinstance(weight, list) and len(weight.shape) < 3:
        return torch.as_tensor(weight.dequantize()).to(dtype)
    # An expert at a time, so that a whole layer is never held in float32.
    return torch.stack([widened(matrix, dtype) for matrix in matrices_of(weight)])


def quantized(weight: Stack, format: WrittenFormat | None) -> Any:
    """A weight that is quantised as narrowly already, or more so, is returned as it is."""
    first = weight[0] if isinstance(weight, list) else weight
    format = fitting_format(format, first.shape[-1])
    is_quantized = isinstance(first, halmoe.QuantizedTensor)
    if format is None or (is_quantized and bits_of(first.format) <= bits_of(format)):  # type: ignore[union-attr]
        return weight
    if isinstance(weight, Tensor):
        return halmoe.quantize(aligned(weight.cpu()), format)
    if not isinstance(weight, list) and len(weight.shape) < 3:
        return halmoe.quantize(weight.dequantize(), format)
    return [quantized(matrix, format) for matrix in matrices_of(weight)]


def nbytes_of(weight: Stack) -> int:
    return sum(matrix.nbytes for matrix in weight) if isinstance(weight, list) else weight.nbytes


def matrices_of(weight: Any) -> list[Weight]:
    """Those of a stack, or the one that it is. Packed weights are unpacked."""
    weight = weight.unpack() if hasattr(weight, "unpack") else weight
    if isinstance(weight, list):
        return weight
    return [weight] if len(weight.shape) == 2 else [weight[e] for e in range(weight.shape[0])]


def format_of(weight: Any) -> str | None:
    """None for floats. Packed weights have the format that they were packed from."""
    return origin_of(weight).format


def nearest_written(format: str | None, width: int) -> WrittenFormat | None:
    """`format` if halmoe can write it, or else the one with as many bits, and at least four."""
    if format is None or format in get_args(WrittenFormat):
        return fitting_format(format, width)  # type: ignore[arg-type]
    return fitting_format(_BY_BITS.get(bits_of(format), "q4_0"), width)
