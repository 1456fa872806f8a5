"""Brings the experts of one layer into one format, which the kernels need, at the same values."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from torch import Tensor

from halmoe import QuantizedTensor
from halmoe.transformers._conversion import Weight, widened
from halmoe.transformers._loading.stored import warn


def _kind(matrix: Any) -> tuple[Any, ...]:
    if isinstance(matrix, Tensor):
        return (matrix.dtype,)
    if matrix.scales is None:
        return (matrix.format,)
    return matrix.format, matrix.scales.dtype, matrix.scale_block[1]


def _regrouped(matrix: Any, size: int, dtype: torch.dtype, is_int8: bool) -> QuantizedTensor:
    """`size` divides the matrix's own groups, each of whose scales is repeated."""
    (height, own_size), codes = matrix.scale_block, matrix.data
    owners = torch.arange(0, matrix.shape[1], size, device="cpu") // own_size
    scales = matrix.scales[:, owners].to(dtype)
    zeros = None if matrix.zeros is None else matrix.zeros[:, owners]
    if matrix.format == "fp8":
        return QuantizedTensor.from_fp8(codes, scales, (height, size))
    if not is_int8:
        return QuantizedTensor.from_int4(codes, scales, zeros, size)
    if matrix.format == "int4":
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(1).view(torch.int8) - 8
        zeros = None if zeros is None else zeros.view(torch.int8) - 8
    return QuantizedTensor.from_int8(codes, scales, zeros, size)


def in_one_format(name: str, matrices: list[Any], dtype: torch.dtype) -> list[Weight]:
    kinds = set(map(_kind, matrices))
    formats = {kind[0] for kind in kinds}
    if len(kinds) == 1:
        return matrices
    if formats <= {"int4", "int8"} or formats == {"fp8"}:
        columns = matrices[0].shape[1]
        size = math.gcd(*(kind[2] for kind in kinds if kind[2] < columns)) or columns
        scale_type = functools.reduce(torch.promote_types, [kind[1] for kind in kinds])
        return [_regrouped(matrix, size, scale_type, "int8" in formats) for matrix in matrices]
    if not all(isinstance(matrix, Tensor) for matrix in matrices):
        mixture = " and ".join(sorted(map(str, formats)))
        warn(f"{name} will be widened to {dtype}, because its experts are a mixture of {mixture}")
    return [widened(matrix, dtype) for matrix in matrices]
