"""Places the tensors of a GGUF file in a transformers model."""

from __future__ import annotations

import re
from typing import Any, get_args

import torch
from torch import Tensor

from halmoe import QuantizedTensor
from halmoe._types import Format
from halmoe.transformers._conversion import Weight, widened
from halmoe.transformers._loading.files import Files
from halmoe.transformers._loading.gguf_config import config_of
from halmoe.transformers._loading.gguf_file import decoder, mapped_bytes, read_gguf
from halmoe.transformers._loading.gguf_names import Repair, name_in_file, repair_of
from halmoe.transformers._loading.stored import Piece, Stored, some_of, warn

_FLOATS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
_BLOCK_FORMATS = {name for names in get_args(Format) for name in get_args(names) or [names]}


def _stored(tensor: Any, repair: Repair, half: int | None = None) -> Stored:
    """With `half`, the gate or the up projection of a merged tensor, which has the gate first."""
    format, plane = tensor.tensor_type.name.lower(), mapped_bytes(tensor)
    rows = plane if half is None else plane.chunk(2, -2)[half]
    shape = (*rows.shape[:-1], int(tensor.shape[0]))  # GGUF lists the innermost axis first.
    if repair.rows is not None and shape[0] != len(repair.rows):
        raise ValueError(f"{tensor.name} has {shape[0]} rows, but must have {len(repair.rows)}")
    is_float = format in _FLOATS
    is_lacking = not is_float and format not in _BLOCK_FORMATS
    decode = decoder(tensor) if is_lacking else None

    def read() -> Weight:
        data = rows.view(_FLOATS[format]) if is_float else rows
        data = data if repair.rows is None else data[repair.rows]
        if decode is not None:
            return decode(data)
        return data if is_float else QuantizedTensor(data, format, shape)

    return Stored(
        tensor.name,
        shape,
        (plane,),
        read,
        is_quantized=not is_float,
        is_gguf=True,
        has_k_last=True,
        copied_layout="" if repair.rows is None else "GGUF's reordered attention rows",
        lacking_format=format if is_lacking else "",
        columns=repair.columns,
    )


def _computed(name: str, values: Tensor) -> Stored:
    return Stored(name, tuple(values.shape), (), values.clone, is_quantized=False)


def _floats(stored: Stored) -> Tensor:
    return widened(stored.read(), torch.float32)


class GgufCheckpoint:
    def __init__(self, files: Files, file: str) -> None:
        metadata, self._tensors = read_gguf(files, file)
        self.config = config_of(metadata, self._tensors)
        # As transformers does. Norms are float32 in every file.
        formats = {tensor.tensor_type.name.lower() for tensor in self._tensors.values()} - {"f32"}
        self.dtype = _FLOATS.get(formats.pop() if len(formats) == 1 else "", torch.float32)

    def _take(self, name: str) -> Any:
        if name not in self._tensors:
            raise ValueError(f"the GGUF file lacks {name}")
        return self._tensors.pop(name)

    def _gate_and_up(self, name: str) -> list[Stored]:
        if name in self._tensors:
            merged = self._take(name)
            return [_stored(merged, Repair(), half) for half in (0, 1)]
        parts = [self._take(name.replace("gate_up", part)) for part in ("gate", "up")]
        return [_stored(part, Repair()) for part in parts]

    def _gate_up_bias(self, name: str, experts: Any) -> Stored:
        if name in self._tensors:
            halves = list(_floats(_stored(self._take(name), Repair())).chunk(2, -1))
        else:
            halves = [_floats(half) for half in self._gate_and_up(name)]
        if halves[0].shape != halves[1].shape:
            raise ValueError(f"the gate's and the up projection's parts of {name} differ in shape")
        axis = -2 if experts.is_concatenated else -1
        return _computed(name, torch.stack(halves, axis).flatten(-2))

    def _whole(self, name: str, shape: torch.Size, config: Any) -> Stored:
        repair = repair_of(name, config)
        stored = _stored(self._take(name), repair)
        if repair.values is not None:
            return _computed(name, repair.values(_floats(stored)))
        # The file leaves out axes of one element.
        if len(stored.shape) < len(shape) and stored.shape == tuple(n for n in shape if n != 1):
            return _computed(name, _floats(stored).reshape(shape))
        return stored

    def _report_leftovers(self, layers: int) -> None:
        """Blocks past the last layer predict further tokens. Any other is part of the formula."""
        blocks = {name: re.match(r"blk\.(\d+)\.", name) for name in self._tensors}
        if needed := [
            name for name, block in blocks.items() if not block or int(block[1]) < layers
        ]:
            raise ValueError(f"halmoe does not know how to apply the GGUF file's {some_of(needed)}")
        if blocks:
            warn(f"the model has no use for the GGUF file's {some_of(list(blocks))}")

    def pieces(self, model: Any) -> list[Piece]:
        pieces = []
        for parameter, like in model.state_dict().items():
            name = name_in_file(parameter, model.config)
            if name not in self._tensors and parameter in model.all_tied_weights_keys:
                continue
            if name.endswith("gate_up_exps.weight"):
                halves = enumerate(self._gate_and_up(name))
                pieces += [Piece(stored, parameter, parameter, half) for half, stored in halves]
                continue
            if name.endswith("gate_up_exps.bias"):
                stored = self._gate_up_bias(name, model.get_submodule(parameter.rpartition(".")[0]))
            else:
                stored = self._whole(name, like.shape, model.config)
            pieces.append(Piece(stored, parameter, parameter))
        self._report_leftovers(model.config.num_hidden_layers)
        return pieces
