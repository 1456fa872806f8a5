"""Reads the pieces of one parameter: as halmoe takes them, or as the float model holds them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from halmoe.torch._operator import aligned
from halmoe.transformers._conversion import Stack, Weight, widened
from halmoe.transformers._errors import prefixed
from halmoe.transformers._loading.mixed import in_one_format
from halmoe.transformers._loading.planes import FLOATS
from halmoe.transformers._loading.stored import Piece, Stored


def keeps_its_dtype(stored: torch.dtype, model: torch.dtype) -> bool:
    """A float32 model computes the same from 16-bit weights, in half the memory."""
    return stored == model or (model == torch.float32 and stored in FLOATS)


def read_weight(stored: Stored, dtype: torch.dtype, is_transposed: bool = False) -> Weight:
    """K is the last axis. `is_transposed` says that the model has it before N."""
    with prefixed(stored.name):
        weight = stored.read()
    if is_transposed and not stored.has_k_last:
        weight = (weight if isinstance(weight, Tensor) else widened(weight, dtype)).mT
    if isinstance(weight, Tensor) and not keeps_its_dtype(weight.dtype, dtype):
        return widened(weight, dtype)
    return weight


def read_halves(pieces: list[Piece], experts: Any, dtype: torch.dtype) -> list[Stack]:
    """A weight of an experts module: whole, or as the gate and the up projection."""
    halves: dict[int, list[Weight]] = {}
    for piece in pieces:
        weight = read_weight(piece.stored, dtype, experts.is_transposed)
        halves.setdefault(piece.half or 0, []).append(weight)
    is_stacked = pieces[0].expert is None
    name = pieces[0].parameter
    return [
        matrices[0] if is_stacked else in_one_format(name, matrices, dtype)
        for _, matrices in sorted(halves.items())
    ]


def experts_parameter(pieces: list[Piece], experts: Any, dtype: torch.dtype) -> Tensor:
    halves = [widened(half, dtype) for half in read_halves(pieces, experts, dtype)]
    rows = torch.stack(halves, 1 if experts.is_concatenated else 2).flatten(1, 2)
    return rows.mT if experts.is_transposed else rows


def plain_parameter(stored: Stored, dtype: torch.dtype, may_view: bool = False) -> Tensor:
    """Floats keep the file's dtype, and quantised values take `dtype`.

    Unless it `may_view` the file, the result outlives whatever happens to that.
    """
    with prefixed(stored.name):
        weight = stored.read()
    if stored.is_quantized or not isinstance(weight, Tensor):
        values = widened(weight, dtype)
    else:
        values = (
            weight if may_view else aligned(weight).clone(memory_format=torch.contiguous_format)
        )
    return values if stored.columns is None else values[:, stored.columns]
