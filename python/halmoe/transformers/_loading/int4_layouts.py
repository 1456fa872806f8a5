"""The published layouts of 4-bit integers, each of which packs eight codes into an int32."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from halmoe import QuantizedTensor
from halmoe.torch._operator import aligned
from halmoe.transformers._loading.planes import FLOATS, Planes
from halmoe.transformers._loading.scheme import Scheme
from halmoe.transformers._loading.stored import Stored

#: The nibble of an AWQ word that holds each of its eight rows.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


def _bytes(words: Tensor) -> Tensor:
    return words.view(torch.uint8)


def _transposed(matrix: Tensor) -> Tensor:
    # `contiguous` would keep the odd strides of a single column, which a view as bytes refuses.
    return matrix.new_empty(matrix.shape[::-1]).copy_(aligned(matrix).T)


def _nibbles(words: Tensor) -> Tensor:
    """[A, B] words as [A, 8B] bytes, the lowest nibble first."""
    return torch.stack([_bytes(words) & 15, _bytes(words) >> 4], -1).flatten(1)


def _in_awq_order(nibbles: Tensor) -> Tensor:
    return nibbles.unflatten(1, (-1, 8))[..., _AWQ_NIBBLES].flatten(1)


def _group_counts(name: str, columns: int, scheme: Scheme) -> list[int]:
    """How many scales a row may have."""
    sizes = [size or columns for size in scheme.group_sizes]
    if counts := [columns // size for size in sizes if columns % size == 0]:
        return counts
    raise ValueError(f"{name} has {columns} columns, but the 4-bit group_size is {sizes or None}")


def _check_group_order(
    planes: Planes, name: str, columns: int, groups: int, scheme: Scheme
) -> None:
    if name in planes or scheme.needs_group_index:
        index = aligned(planes.take(name, [torch.int32, torch.int64], (columns,)))
        if not torch.equal(index.long(), torch.arange(columns) // (columns // groups)):
            raise ValueError(
                f"{name} reorders the groups (desc_act or actorder), but halmoe reads only groups "
                "of neighbouring columns"
            )


def compressed_tensors(planes: Planes, layer: str, scheme: Scheme) -> Stored:
    name = f"{layer}.weight_packed"
    words = planes.take_codes(name, [torch.int32], 2)
    rows, columns = words.shape[0], 8 * words.shape[1]
    if (shape_name := f"{layer}.weight_shape") in planes:
        shape = aligned(planes.take(shape_name, [torch.int32, torch.int64], (2,))).tolist()
        if shape != [rows, columns]:
            raise ValueError(f"{shape_name} is {shape}, but {name} holds {[rows, columns]} nibbles")
    shapes = [(rows, count) for count in _group_counts(name, columns, scheme)]
    scales = planes.take(f"{layer}.weight_scale", FLOATS, *shapes)
    groups = scales.shape[1]
    _check_group_order(planes, f"{layer}.weight_g_idx", columns, groups, scheme)

    zeros = None
    if (zeros_name := f"{layer}.weight_zero_point") in planes or scheme.needs_zeros:
        # Packed zero points run down the rows, and have 8 added, as the codes do.
        is_signed = zeros_name in planes and planes[zeros_name].dtype == torch.int8
        height = rows if is_signed else math.ceil(rows / 8)
        zeros = planes.take(zeros_name, [torch.int32, torch.int8], (height, groups))

    def read() -> QuantizedTensor:
        points = zeros
        if zeros is not None and zeros.dtype == torch.int8:
            points = (zeros + 8).view(torch.uint8)
        elif zeros is not None:
            points = _transposed(_nibbles(_transposed(zeros))[:, :rows])
        return QuantizedTensor.from_int4(_bytes(words), aligned(scales), points)

    return Stored(name, (rows, columns), (words, scales), read)


def gptq_or_awq(planes: Planes, layer: str, scheme: Scheme) -> Stored:
    """Both store the transposed matrix. GPTQ packs it along K, and AWQ along N."""
    name, is_awq = f"{layer}.qweight", scheme.method == "awq"
    words = planes.take_codes(name, [torch.int32], 2)
    height, width = words.shape
    rows, columns = (8 * width, height) if is_awq else (width, 8 * height)
    shapes = [(count, rows) for count in _group_counts(name, columns, scheme)]
    scales = planes.take(f"{layer}.scales", FLOATS, *shapes)
    groups = scales.shape[0]
    zeros = planes.take(f"{layer}.qzeros", [torch.int32], (groups, math.ceil(rows / 8)))
    _check_group_order(planes, f"{layer}.g_idx", columns, groups, scheme)

    def read() -> QuantizedTensor:
        if is_awq:
            pairs = _nibbles(words[0::2]) | _nibbles(words[1::2]) << 4
            codes, points = _transposed(_in_awq_order(pairs)), _in_awq_order(_nibbles(zeros))
        else:
            codes, points = _bytes(_transposed(words)), _nibbles(zeros)[:, :rows]
        points = _transposed(points) + scheme.zero_offset
        return QuantizedTensor.from_int4(codes, _transposed(scales), points)

    layout = "AWQ" if is_awq else "GPTQ"
    return Stored(name, (rows, columns), (words, scales, zeros), read, copied_layout=layout)
