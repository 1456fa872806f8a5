"""Quantised weights, byte for byte as a GGUF file or a safetensors checkpoint stores them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

from halmoe import _native
from halmoe._planes import (
    E4M3,
    E8M0,
    FLOATS,
    INT8,
    NIBBLE_PAIRS,
    as_array,
    as_plane,
    device_of,
    for_each_matrix,
    moved,
    with_dense_rows,
)
from halmoe._types import Array, Device, Format, WrittenFormat

#: The rows and the columns that share a scale in what `quantize` writes as fp8.
_FP8_BLOCK = (128, 128)


class QuantizedTensor(_native.QuantizedBase):  # type: ignore[misc]
    """A view of quantised weights, which `moe`, `Experts` and `linear` take for any weight.

    The constructor takes GGUF's uint8 blocks. They run along the last axis of `shape`, the shape of
    the values in row-major order. `data` is contiguous, or has that shape with its last axis
    counted in bytes, as the `gguf` package's reader gives it. The `from_` functions take the
    formats whose scales lie in arrays of their own. Blocks and codes are copied only if their last
    axis is strided, and scales never. The arrays may be PyTorch's on one CUDA device.
    """

    __module__ = "halmoe"  # A pickle names the class, and must not name this private module.

    # The binding reads these, with _data, _format and _shape.
    _scales: Array | None = None
    _zeros: Array | None = None
    _global_scale: Array | None = None
    _scale_block: Any = None

    def __init__(self, data: Array, format: Format, shape: Iterable[int]) -> None:
        super().__init__()
        try:
            self._shape = tuple(operator.index(size) for size in shape)
        except TypeError:
            message = f"QuantizedTensor: shape is {shape!r}, but must be a sequence of integers"
            raise TypeError(message) from None
        self._data, self._format = with_dense_rows(data), format
        self._shape_in_bytes: tuple[int, ...] = _native.check_quantized(self, "data")[1]

    @classmethod
    def _from_planes(
        cls,
        format: Format,
        codes: Array,
        scales: Array,
        zeros: Array | None = None,
        global_scale: Array | None = None,
        scale_block: Iterable[int] | None = None,
    ) -> QuantizedTensor:
        tensor = cls.__new__(cls)
        _native.QuantizedBase.__init__(tensor)
        tensor._data, tensor._format, tensor._scales = with_dense_rows(codes), format, scales
        tensor._zeros, tensor._global_scale, tensor._scale_block = zeros, global_scale, scale_block
        checked = _native.check_quantized(tensor, "values" if format == "fp8" else "codes")
        tensor._shape, tensor._shape_in_bytes, tensor._scale_block = checked
        return tensor

    @classmethod
    def from_fp8(
        cls, values: Array, scales: Array, block: Iterable[int] | None = None
    ) -> QuantizedTensor:
        """View FP8: `weight = value * scale`, where each `block` of (rows, columns) has one scale.

        `values` [..., N, K] are float8_e4m3fn, or its uint8 bits. `scales` [..., ceil(N / rows),
        ceil(K / columns)] are floats, or float8_e8m0fnu or its bits. `block` may be left out where
        the shapes give 1, a whole axis or a power of two.
        """
        values, scales = as_plane("values", values, E4M3), as_plane("scales", scales, FLOATS + E8M0)
        return cls._from_planes("fp8", values, scales, scale_block=block)

    @classmethod
    def from_mxfp4(cls, codes: Array, scales: Array) -> QuantizedTensor:
        """View MXFP4: `weight = e2m1(code) * 2 ** (scale - 127)`.

        `codes` are bytes [..., N, K/2] or [..., N, K/32, 16], whose low nibble is the even column.
        `scales` [..., N, K/32] are float8_e8m0fnu, or its uint8 bits.
        """
        codes, scales = as_plane("codes", codes, NIBBLE_PAIRS), as_plane("scales", scales, E8M0)
        if codes.ndim == scales.ndim + 1 > 2 and codes.shape[-1] == 16:
            codes = codes.reshape(*codes.shape[:-2], codes.shape[-2] * 16)
        return cls._from_planes("mxfp4", codes, scales)

    @classmethod
    def from_nvfp4(cls, codes: Array, scales: Array, global_scale: Array) -> QuantizedTensor:
        """View NVFP4: `weight = e2m1(code) * scale * global_scale`.

        `codes` are bytes [..., N, K/2], whose low nibble is the even column. `scales`
        [..., N, K/16] are float8_e4m3fn, or its uint8 bits. `global_scale` [...] is a float for
        each matrix, or one number for all.
        """
        codes, scales = as_plane("codes", codes, NIBBLE_PAIRS), as_plane("scales", scales, E4M3)
        global_scale = for_each_matrix("global_scale", global_scale, codes)
        return cls._from_planes("nvfp4", codes, scales, global_scale=global_scale)

    @classmethod
    def from_int4(
        cls, codes: Array, scales: Array, zeros: Array | None = None, group_size: int | None = None
    ) -> QuantizedTensor:
        """View int4: `weight = (code - zero) * scale`, in groups of g columns.

        `codes` are bytes [..., N, K/2], whose low nibble is the even column. `scales` are floats
        [..., N, ceil(K / g)], and `zeros` uint8 of that shape. Without them, each zero is 8.
        `group_size` is g, and may be left out where that divides K.
        """
        codes = as_plane("codes", codes, NIBBLE_PAIRS)
        zeros = None if zeros is None else as_plane("zeros", zeros, ("uint8",))
        return cls._from_integers("int4", codes, scales, zeros, group_size)

    @classmethod
    def from_int8(
        cls, codes: Array, scales: Array, zeros: Array | None = None, group_size: int | None = None
    ) -> QuantizedTensor:
        """View int8: `weight = (code - zero) * scale`, in groups of g columns.

        `codes` are int8 [..., N, K], `scales` floats [..., N, ceil(K / g)], and `zeros` int8 of
        that shape. Without them, each zero is 0. `group_size` is g, and may be left out where that
        divides K.
        """
        codes = as_plane("codes", codes, INT8)
        zeros = None if zeros is None else as_plane("zeros", zeros, INT8)
        return cls._from_integers("int8", codes, scales, zeros, group_size)

    @classmethod
    def _from_integers(
        cls, format: Format, codes: Array, scales: Array, zeros: Array, group_size: int | None
    ) -> QuantizedTensor:
        block = None if group_size is None else (1, group_size)
        scales = as_plane("scales", scales, FLOATS)
        return cls._from_planes(format, codes, scales, zeros, scale_block=block)

    @property
    def data(self) -> Array:
        """The blocks, or else the codes, in uint8. Those of "int8" are int8."""
        return self._data

    @property
    def scales(self) -> Array | None:
        """The scales, or None where blocks hold their own. An 8-bit float comes as uint8 bits."""
        return self._scales

    @property
    def zeros(self) -> Array | None:
        """The zero points of "int4" or "int8", if any were given."""
        return self._zeros

    @property
    def global_scale(self) -> Array | None:
        """The scale of each whole matrix, for "nvfp4" alone."""
        return self._global_scale

    @property
    def scale_block(self) -> tuple[int, int] | None:
        """The rows and the columns that share one of `scales`."""
        return self._scale_block

    @property
    def format(self) -> Format:
        """How the values are stored, such as "q4_k"."""
        return self._format

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values, not of their bytes."""
        return self._shape

    @property
    def nbytes(self) -> int:
        """The memory that the blocks or codes, the scales and the zeros take."""
        apart = sum(plane.nbytes for plane in self._planes_apart() if plane is not None)
        return math.prod(self._shape_in_bytes) + apart

    def _planes_apart(self) -> tuple[Array | None, ...]:
        return self._scales, self._zeros, self._global_scale

    @property
    def device(self) -> str:
        """Where its arrays are: "cpu", or such as "cuda:0"."""
        return device_of(self._data)

    def to(self, device: Device) -> QuantizedTensor:
        """Return the same weights as PyTorch tensors on `device`."""
        data = moved(self._data, device)
        if self._scales is None:
            return type(self)(data, self._format, self._shape)
        planes = (None if plane is None else moved(plane, device) for plane in self._planes_apart())
        scales, zeros, global_scale = planes
        return self._from_planes(self._format, data, scales, zeros, global_scale, self._scale_block)

    def dequantize(self) -> Array:
        """Return the exact values, in float32. The host decodes them, wherever they are."""
        if self.device != "cpu":
            return self.to("cpu").dequantize().to(self.device)
        return _native.dequantize(self)

    def __getitem__(self, index: SupportsIndex | slice) -> QuantizedTensor:
        """A view of one entry of the first axis, such as an expert, or of a slice of them."""
        whole, axes = ("rows", 1) if self._scales is None else ("matrices", 2)
        if len(self._shape) <= axes:
            raise ValueError(
                f"QuantizedTensor: shape is {list(self._shape)}, which has no axis to index "
                f"before its {whole}"
            )
        index = _checked_index(index, self._shape[0])
        data = as_array("data", self._data).reshape(self._shape_in_bytes)[index]
        if self._scales is None:
            return type(self)(data, self._format, (*data.shape[:-1], self._shape[-1]))
        # The ellipsis keeps a NumPy array of no axes a view.
        planes = (None if plane is None else plane[index, ...] for plane in self._planes_apart())
        scales, zeros, global_scale = planes
        return self._from_planes(self._format, data, scales, zeros, global_scale, self._scale_block)

    def __repr__(self) -> str:
        return f"QuantizedTensor(format={self._format!r}, shape={self._shape})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._scales is None:
            return type(self), (self._data, self._format, self._shape)
        integers = (self._zeros, self._scale_block[1])
        rest = {
            "fp8": (self._scale_block,),
            "mxfp4": (),
            "nvfp4": (self._global_scale,),
            "int4": integers,
            "int8": integers,
        }[self._format]
        return getattr(type(self), f"from_{self._format}"), (self._data, self._scales, *rest)


def _checked_index(index: Any, size: int) -> int | slice:
    if isinstance(index, slice):
        return index
    try:
        position = operator.index(index)
    except TypeError:
        message = f"QuantizedTensor: index is {index!r}, but must be an integer or a slice"
        raise TypeError(message) from None
    if not -size <= position < size:
        raise IndexError(f"QuantizedTensor: index is {position}, but the first axis has {size}")
    return position


def quantize(w: Array, format: WrittenFormat) -> QuantizedTensor:
    """Round `w` to blocks along its last axis. Every value must be finite.

    "fp8" has a float32 scale for each 128 x 128 of the last two axes, which may have any sizes.
    """
    data, scales, shape = _native.quantize(w, format)
    if scales is None:
        return QuantizedTensor(data, format, shape)
    return QuantizedTensor.from_fp8(data, scales, _FP8_BLOCK)
