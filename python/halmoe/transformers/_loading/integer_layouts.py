"""The published layouts of 4-bit and 8-bit integers. Most pack their codes into int32 words."""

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
#: A word that has 1 in each of its codes, by their width.
_ONES = {4: 0x11111111, 8: 0x01010101}
_INDICES = [torch.int32, torch.int64]


def _bytes(words: Tensor) -> Tensor:
    return words.view(torch.uint8)


def _transposed(matrix: Tensor) -> Tensor:
    # `contiguous` would keep the odd strides of a single column, which a view as bytes refuses.
    return matrix.new_empty(matrix.shape[::-1]).copy_(aligned(matrix).T)


def _unpacked(words: Tensor, bits: int) -> Tensor:
    """A byte for each code of [A, B] words, the lowest first."""
    if bits == 8:
        return _bytes(words)
    return torch.stack([_bytes(words) & 15, _bytes(words) >> 4], -1).flatten(1)


def _in_awq_order(nibbles: Tensor) -> Tensor:
    return nibbles.unflatten(1, (-1, 8))[..., _AWQ_NIBBLES].flatten(1)


def _from_unsigned(
    bits: int, codes: Tensor, scales: Tensor, zeros: Tensor | None, group_size: int
) -> QuantizedTensor:
    """`codes` are bytes that hold one or two. Without `zeros`, each is the middle code."""
    if bits == 4:
        return QuantizedTensor.from_int4(codes, scales, zeros, group_size)
    zeros = None if zeros is None else (zeros ^ 0x80).view(torch.int8)
    return QuantizedTensor.from_int8((codes ^ 0x80).view(torch.int8), scales, zeros, group_size)


def _group_sizes(name: str, columns: int, bits: int | None, scheme: Scheme) -> list[int]:
    sizes = {min(size or columns, columns) for b, size in scheme.integers if bits in (b, None)}
    if not sizes:
        raise ValueError(f"{name} has {bits or 8}-bit codes, but its quantization_config has none")
    return sorted(sizes)


def _group_size(
    planes: Planes, index_name: str, columns: int, groups: int, sizes: list[int], scheme: Scheme
) -> int:
    """The one of `sizes` that gives so many `groups`, and agrees with the file's index of them."""
    sizes = [size for size in sizes if math.ceil(columns / size) == groups]
    if index_name in planes or scheme.needs_group_index:
        index = aligned(planes.take(index_name, _INDICES, (columns,))).long()
        sizes = [size for size in sizes if torch.equal(index, torch.arange(columns) // size)]
    if not sizes:
        raise ValueError(
            f"{index_name} reorders the groups (desc_act or actorder), but halmoe reads only "
            "groups of neighbouring columns"
        )
    if len(sizes) > 1:
        layer = index_name.rpartition(".")[0]
        raise ValueError(f"the group_size of {layer} could be any of {sizes}")
    return sizes[0]


def _scales_by_row(
    planes: Planes, layer: str, shape: tuple[int, int], bits: int | None, scheme: Scheme
) -> tuple[Tensor, int]:
    """compressed-tensors' scales, as stored, and the columns that share one."""
    (rows, columns), sizes = shape, _group_sizes(f"{layer}.weight", shape[1], bits, scheme)
    shapes: list[tuple[int, ...]] = [(rows, math.ceil(columns / size)) for size in sizes]
    shapes += [(rows,), (1,), ()] if columns in sizes else []
    scales = planes.take(f"{layer}.weight_scale", FLOATS, *shapes)
    groups = scales.shape[1] if scales.ndim == 2 else 1
    return scales, _group_size(planes, f"{layer}.weight_g_idx", columns, groups, sizes, scheme)


def _for_each_row(numbers: Tensor, rows: int) -> Tensor:
    return (
        aligned(numbers) if numbers.ndim == 2 else aligned(numbers).reshape(-1, 1).expand(rows, 1)
    )


def unpacked(planes: Planes, layer: str, scheme: Scheme) -> Stored:
    """An int8 for each weight, whatever its range."""
    name, zeros = f"{layer}.weight", None
    codes = planes.take_codes(name, [torch.int8], 2)
    rows, columns = codes.shape
    scales, size = _scales_by_row(planes, layer, (rows, columns), None, scheme)
    if f"{name}_zero_point" in planes or scheme.needs_zeros:
        zeros = planes.take(f"{name}_zero_point", [torch.int8], scales.shape)

    def read() -> QuantizedTensor:
        points = None if zeros is None else _for_each_row(zeros, rows)
        return QuantizedTensor.from_int8(codes, _for_each_row(scales, rows), points, size)

    return Stored(name, (rows, columns), (codes, scales), read, bits=8)


def compressed_tensors(planes: Planes, layer: str, scheme: Scheme) -> Stored:
    name, shape_name = f"{layer}.weight_packed", f"{layer}.weight_shape"
    words = planes.take_codes(name, [torch.int32], 2)
    rows, widths = words.shape[0], {bits for bits, _ in scheme.integers}
    if shape_name in planes or len(widths) != 1:
        shape = aligned(planes.take(shape_name, _INDICES, (2,))).tolist()
    else:
        shape = [rows, words.shape[1] * 32 // min(widths)]
    columns = shape[1]
    fitting = [b for b in widths if [shape[0], math.ceil(columns * b / 32)] == list(words.shape)]
    if len(fitting) != 1:
        raise ValueError(f"{shape_name} is {shape}, but {name} holds {list(words.shape)} words")
    (bits,) = fitting
    scales, size = _scales_by_row(planes, layer, (rows, columns), bits, scheme)

    zeros = None
    if (zeros_name := f"{layer}.weight_zero_point") in planes or scheme.needs_zeros:
        # Packed zero points run down the rows, and have the middle code added, as the codes do.
        is_signed = zeros_name in planes and planes[zeros_name].dtype == torch.int8
        packed_shape = (math.ceil(rows * bits / 32), math.ceil(columns / size))
        expected = scales.shape if is_signed else packed_shape
        zeros = planes.take(zeros_name, [torch.int32, torch.int8], expected)

    def read() -> QuantizedTensor:
        points = zeros
        if zeros is not None and zeros.dtype == torch.int8:
            points = _for_each_row(_bytes(zeros) + 2 ** (bits - 1), rows)
        elif zeros is not None:
            points = _transposed(_unpacked(_transposed(zeros), bits)[:, :rows])
        codes = _bytes(words)[:, : columns * bits // 8]
        return _from_unsigned(bits, codes, _for_each_row(scales, rows), points, size)

    layout = "compressed-tensors' packed int8" if bits == 8 else ""
    return Stored(name, (rows, columns), (words, scales), read, bits, copied_layout=layout)


def gptq_or_awq(planes: Planes, layer: str, scheme: Scheme) -> Stored:
    """Both store the transposed matrix. GPTQ packs it along K, and AWQ along N."""
    name, zeros_name, is_awq = f"{layer}.qweight", f"{layer}.qzeros", scheme.method == "awq"
    words = planes.take_codes(name, [torch.int32], 2)
    height, width = words.shape
    rows, widths = 8 * width if is_awq else width, sorted({bits for bits, _ in scheme.integers})
    # Only the zero points show how many codes a word holds.
    zero_words = planes[zeros_name].shape[-1:] if zeros_name in planes else ()
    bits = next((b for b in widths if zero_words == (math.ceil(rows * b / 32),)), widths[0])
    columns = height if is_awq else height * 32 // bits
    sizes = _group_sizes(name, columns, bits, scheme)
    scales = planes.take(
        f"{layer}.scales", FLOATS, *((math.ceil(columns / s), rows) for s in sizes)
    )
    groups, zeros = scales.shape[0], None
    if zeros_name in planes or not scheme.is_symmetric:
        zeros = planes.take(zeros_name, [torch.int32], (groups, math.ceil(rows * bits / 32)))
    size = _group_size(planes, f"{layer}.g_idx", columns, groups, sizes, scheme)

    def zero_points(stored: Tensor) -> Tensor | None:
        # The writer subtracts from whole words, so a zero point of 0 borrows from its neighbour.
        raised = aligned(stored) + _ONES[bits] if scheme.has_lowered_zeros else stored
        points = _unpacked(raised, bits)
        points = _in_awq_order(points) if is_awq else points[:, :rows]
        if not scheme.is_symmetric:
            return _transposed(points)
        if (points != 2 ** (bits - 1)).any():
            raise ValueError(
                f"{zeros_name} does not decode to {2 ** (bits - 1)}, as a symmetric checkpoint's "
                "must. Its sym, zero_point or checkpoint_format is wrong"
            )
        return None

    def read() -> QuantizedTensor:
        if is_awq:
            pairs = _unpacked(words[0::2], 4) | _unpacked(words[1::2], 4) << 4
            codes = _transposed(_in_awq_order(pairs))
        else:
            codes = _bytes(_transposed(words))
        points = None if zeros is None else zero_points(zeros)
        return _from_unsigned(bits, codes, _transposed(scales), points, size)

    layout = "AWQ" if is_awq else "GPTQ"
    views = (words, scales) if zeros is None else (words, scales, zeros)
    return Stored(name, (rows, columns), views, read, bits, copied_layout=layout)
