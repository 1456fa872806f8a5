"""One quantised matrix as compressed-tensors stores it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from halmoe import QuantizedTensor

_FP8_BLOCK = 128


class Written(NamedTuple):
    #: By the names that they have within a linear layer.
    tensors: dict[str, Tensor]
    #: One of a quantization_config's `config_groups`, less its targets.
    scheme: dict[str, Any]


def _scheme(format: str, type: str, bits: int, strategy: str, **others: Any) -> dict[str, Any]:
    weights = {"type": type, "num_bits": bits, "strategy": strategy, "symmetric": True} | others
    return {"format": format, "weights": weights}


def _narrowest(scales: Tensor) -> Tensor:
    exact = (scales.to(dtype) for dtype in (torch.float16, torch.bfloat16))
    return next((narrow for narrow in exact if torch.equal(narrow.float(), scales.float())), scales)


def _groups(matrix: Any) -> tuple[dict[str, Any], Tensor]:
    """The strategy, and the old group of each new one. The format has no short last group."""
    columns, size = matrix.shape[1], matrix.scale_block[1]
    if size >= columns:
        return {"strategy": "channel"}, torch.arange(1, device="cpu")
    whole = math.gcd(size, columns)
    owners = torch.arange(0, columns, whole, device="cpu") // size
    return {"strategy": "group", "group_size": whole}, owners


def _words(codes: Tensor) -> Tensor:
    padded = torch.nn.functional.pad(codes, (0, -codes.shape[1] % 4))
    return padded.flatten().contiguous().view(torch.int32).view(len(codes), -1)


def _integers(matrix: Any) -> Written:
    bits, (strategy, owners) = int(matrix.format[-1]), _groups(matrix)

    def unsigned(codes: Tensor) -> Tensor:
        return codes if bits == 4 else codes.view(torch.uint8) ^ 0x80

    tensors = {"weight_packed": _words(unsigned(matrix.data))}
    tensors["weight_scale"] = _narrowest(matrix.scales[:, owners])
    tensors["weight_shape"] = torch.tensor(matrix.shape, device="cpu")
    if matrix.zeros is not None and (unsigned(matrix.zeros) != 2 ** (bits - 1)).any():
        zeros = unsigned(matrix.zeros)[:, owners].T  # They are packed down the rows.
        if bits == 4:
            if (zeros > 15).any():
                raise ValueError("a zero point is past 15")
            zeros = torch.nn.functional.pad(zeros, (0, zeros.shape[1] % 2))
            zeros = zeros[:, 0::2] | zeros[:, 1::2] << 4
        tensors["weight_zero_point"] = _words(zeros).T
    symmetry: dict[str, Any] = {"symmetric": "weight_zero_point" not in tensors}
    return Written(tensors, _scheme("pack-quantized", "int", bits, **strategy, **symmetry))


def _fp8(matrix: Any) -> Written:
    (strategy, owners), scales = _groups(matrix), matrix.scales
    of_blocks = scales[::_FP8_BLOCK]
    if matrix.scale_block[1] == _FP8_BLOCK and torch.equal(
        of_blocks.repeat_interleave(_FP8_BLOCK, 0)[: len(scales)], scales
    ):
        strategy, scales = {"strategy": "block", "block_structure": [_FP8_BLOCK] * 2}, of_blocks
    else:
        scales = scales[:, owners]
    tensors = {"weight": matrix.data.view(torch.float8_e4m3fn), "weight_scale": _narrowest(scales)}
    return Written(tensors, _scheme("float-quantized", "float", 8, **strategy))


def written(matrix: QuantizedTensor) -> Written:
    """`matrix` is as `PackedWeights.unpack` gives it, with scales for each row."""
    if matrix.format in ("int4", "int8"):
        return _integers(matrix)
    if matrix.format == "fp8":
        return _fp8(matrix)
    scales: Any = matrix.scales
    tensors = {"weight_packed": matrix.data, "weight_scale": scales}
    if matrix.format == "mxfp4":
        options = {"group_size": 32, "scale_dtype": "torch.uint8"}
        return Written(tensors, _scheme("mxfp4-pack-quantized", "float", 4, "group", **options))
    tensors["weight_scale"] = scales.view(torch.float8_e4m3fn)
    tensors["weight_global_scale"] = 1 / torch.as_tensor(matrix.global_scale).reshape(1)
    options = {"group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
    return Written(tensors, _scheme("nvfp4-pack-quantized", "float", 4, "tensor_group", **options))


def rows_of(matrix: Any, rows: slice) -> Any:
    if isinstance(matrix, Tensor):
        return matrix[rows]
    zeros = None if matrix.zeros is None else matrix.zeros[rows]
    planes = matrix.data[rows], matrix.scales[rows], zeros, matrix.global_scale
    return QuantizedTensor._from_planes(matrix.format, *planes, matrix.scale_block)
