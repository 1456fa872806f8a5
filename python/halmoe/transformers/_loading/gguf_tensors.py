"""Reads one tensor of a GGUF file, or a range of its rows."""

from __future__ import annotations

from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor

from halmoe import QuantizedTensor
from halmoe._types import Format
from halmoe.transformers._conversion import Weight, bits_of
from halmoe.transformers._loading.gguf_file import decoder
from halmoe.transformers._loading.gguf_names import Repair
from halmoe.transformers._loading.stored import Stored

FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_FORMATS = {name for names in get_args(Format) for name in get_args(names) or [names]}


class Rows(NamedTuple):
    #: As the `gguf` package describes the whole tensor.
    tensor: Any
    #: [..., rows, bytes of a row]
    data: Tensor
    #: What multiplies each matrix, for NVFP4 alone.
    scale: Tensor | None = None

    @property
    def format(self) -> str:
        return self.tensor.tensor_type.name.lower()


def _from_nvfp4(blocks: Tensor, scale: Tensor | None) -> QuantizedTensor:
    """A block is four scales, and then eight bytes for each. Byte j holds codes j and j + 8."""
    blocks = blocks.unflatten(-1, (-1, 36))
    scales, runs = blocks[..., :4].flatten(-2), blocks[..., 4:].unflatten(-1, (4, 8))
    even, odd = runs[..., 0::2], runs[..., 1::2]
    codes = torch.cat([even & 15 | odd << 4, even >> 4 | odd & 0xF0], -1).flatten(-3)
    scales = scales.masked_fill(scales == 0x7F, 0) & 0x7F  # ggml reads e4m3's NaN as 0.
    return QuantizedTensor.from_nvfp4(codes, scales, 1.0 if scale is None else scale)


def stored_from(rows: Rows, repair: Repair) -> Stored:
    name, format = rows.tensor.name, rows.format
    is_float = format in FLOATS
    plane = rows.data.view(FLOATS[format]) if is_float else rows.data
    # GGUF lists the last axis first.
    shape = (*plane.shape[:-1], plane.shape[-1] if is_float else int(rows.tensor.shape[0]))
    if repair.rows is not None and shape[0] != len(repair.rows):
        raise ValueError(f"{name} has {shape[0]} rows, but must have {len(repair.rows)}")
    is_lacking = not is_float and format not in _FORMATS
    decode = decoder(rows.tensor) if is_lacking else None

    def read() -> Weight:
        data = plane if repair.rows is None else plane[repair.rows]
        if decode is not None:
            return decode(data)
        if format == "nvfp4":
            return _from_nvfp4(data, rows.scale)
        return data if is_float else QuantizedTensor(data, format, shape)  # type: ignore[arg-type]

    layout = "" if repair.rows is None else "GGUF's reordered attention rows"
    return Stored(
        name,
        shape,
        (plane,),
        read,
        bits=None if is_float else bits_of(format),
        has_blocks=not (is_float or is_lacking or format == "nvfp4"),
        has_k_last=True,
        copied_layout="GGUF's NVFP4" if format == "nvfp4" else layout,
        lacking_format=format if is_lacking else "",
        columns=repair.columns,
    )
