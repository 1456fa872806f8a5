"""The published layouts of 8-bit and 4-bit floats. Each is read as a view of the file."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from halmoe import QuantizedTensor
from halmoe.torch._operator import aligned
from halmoe.transformers._loading.planes import FLOATS, Planes
from halmoe.transformers._loading.scheme import Scheme
from halmoe.transformers._loading.stored import Stored

_BYTES = (torch.uint8, torch.int8)
#: A byte b that stands for 2^(b - 127).
_EXPONENTS = (torch.uint8, torch.float8_e8m0fnu)


def _as_floats(scales: Tensor) -> Tensor:
    return scales.view(torch.float8_e8m0fnu).float() if scales.dtype in _EXPONENTS else scales


def fp8(planes: Planes, name: str, scales_name: str, scheme: Scheme) -> Stored:
    values = planes.take_codes(name, [torch.float8_e4m3fn], 2, 3)
    *experts, rows, columns = values.shape
    if not scheme.fp8_blocks:
        raise ValueError(f"{name} is FP8, but the checkpoint's quantization_config has no FP8")
    blocks = [(height or rows, width or columns) for height, width in scheme.fp8_blocks]
    if not scales_name.endswith("_inv"):  # Some files scale by row, whatever their block size.
        blocks.append((1, columns))

    block_of_shape: dict[tuple[int, ...], tuple[int, int]] = {}
    for height, width in reversed(blocks):
        grid = (math.ceil(rows / height), math.ceil(columns / width))
        # A file may leave out the trailing axes that have one scale.
        for kept in range(0 if grid == (1, 1) else 1 if grid[1] == 1 else 2, 3):
            block_of_shape[(*experts, *grid[:kept])] = height, width
        block_of_shape[(*experts, grid[0], 1, grid[1], 1)] = height, width  # As ModelOpt has them.
        if grid == (1, 1):
            block_of_shape[()] = height, width  # One for all experts.
    scales = planes.take(scales_name, FLOATS + _EXPONENTS, *block_of_shape)
    block = block_of_shape[tuple(scales.shape)]

    def read() -> QuantizedTensor:
        grid = _as_floats(aligned(scales))
        grid = grid.expand(experts) if grid.ndim == 0 else grid
        grid = grid.reshape(*experts, math.ceil(rows / block[0]), -1)
        return QuantizedTensor.from_fp8(values, grid, block)

    return Stored(name, tuple(values.shape), (values, scales), read, bits=8)


def mxfp4(planes: Planes, name: str, scales_name: str) -> Stored:
    """The codes are [..., N, K/2], or gpt-oss's [E, N, K/32, 16]."""
    codes = planes.take_codes(name, _BYTES, 2, 3, 4).view(torch.uint8)
    if codes.shape[-1] % 16 or (codes.ndim == 4 and codes.shape[-1] != 16):
        raise ValueError(f"{name} has the shape {list(codes.shape)}, which is not in runs of 32")
    codes = codes.flatten(2) if codes.ndim == 4 else codes
    *rows, width = codes.shape
    shape = (*rows, width // 16)
    scales = planes.take(scales_name, _EXPONENTS, shape, (math.prod(shape), 1))
    scales = scales.view(torch.uint8).reshape(shape)

    def read() -> QuantizedTensor:
        return QuantizedTensor.from_mxfp4(codes, scales)

    return Stored(name, (*rows, 2 * width), (codes, scales), read, has_k_last=True)


def nvfp4(planes: Planes, name: str, scales_name: str, global_name: str, divides: bool) -> Stored:
    """ModelOpt's global scale multiplies, and compressed-tensors' `divides`."""
    codes = planes.take_codes(name, [torch.uint8], 2, 3)
    *rows, width = codes.shape
    scales = planes.take(scales_name, [torch.float8_e4m3fn], (*rows, math.ceil(width / 8)))
    global_scale = planes.take(global_name, FLOATS, (), (1,), rows[:-1])

    def read() -> QuantizedTensor:
        factor = aligned(global_scale).float()
        return QuantizedTensor.from_nvfp4(codes, scales, 1 / factor if divides else factor)

    return Stored(name, (*rows, 2 * width), (codes, scales), read)
