"""Measures what a checkpoint needs on a CUDA device and what is free, before anything is read."""

from __future__ import annotations

import logging
import math
import re
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from halmoe._types import WrittenFormat
from halmoe.transformers._backend import parameter_names
from halmoe.transformers._conversion import bits_of, fitting_format
from halmoe.transformers._dense import dense_layers
from halmoe.transformers._experts import experts_in
from halmoe.transformers._formula import fused_options
from halmoe.transformers._loading.costs import bytes_in_file
from halmoe.transformers._loading.plan import Plan
from halmoe.transformers._loading.residence import LayerSize, Needs, Residence, Room, residence_for
from halmoe.transformers._loading.stored import Piece, warn
from halmoe.transformers._settings import Settings

#: What the card's layout adds to quantised weights, and the bits that scales add to each code.
_PACKING, _SCALE_BITS = 1.04, 0.6
#: The card pads each row to a multiple of this.
_ROW_STEP = 128
#: The codebook formats, and what the layout adds to those.
_CODEBOOKS, _CODEBOOK_PACKING = ("iq1", "iq2", "iq3"), 1.1


class CardTooSmallError(ValueError):
    """Not even the weights that are no experts fit."""


def _packed_bytes(
    like: Tensor, pieces: list[Piece], format: WrittenFormat | None, width: int
) -> int:
    """`like` is the model's own parameter. It has no pieces if transformers loads it."""
    tensors = [piece.stored for piece in pieces]
    bits = max((s.bits if s.bits and not s.lacking_format else 32 for s in tensors), default=32)
    if (format := fitting_format(format, width)) and bits_of(format) < bits:
        nbytes = _PACKING * like.numel() * (bits_of(format) + _SCALE_BITS) / 8
    elif bits < 4 and getattr(tensors[0].read(), "format", "").startswith(_CODEBOOKS):
        nbytes = _CODEBOOK_PACKING * bytes_in_file(tensors)
    else:
        nbytes = like.nbytes if bits == 32 else _PACKING * bytes_in_file(tensors)
    return math.ceil(nbytes * (1 + -width % _ROW_STEP / max(width, 1)))


def needs_of(model: Any, plan: Plan, settings: Settings) -> Needs:
    """`model` is on the meta device."""
    others = {name: t.nbytes for name, t in (*model.named_parameters(), *model.named_buffers())}
    for name, linear in dense_layers(model).items() if settings.dense else ():
        pieces, format = plan.held.get(f"{name}.weight", []), settings.formats.get("dense")
        if pieces or format:  # Then a tied head has a copy of its own.
            nbytes = _packed_bytes(linear.weight, pieces, format, linear.in_features)
            others[f"{name}.weight"] = nbytes
    layers = {}
    for name, experts in experts_in(model).items():
        if fused_options(experts) is None:
            continue
        nbytes = 0
        for kind, own in zip(("gate_up", "down"), parameter_names(experts), strict=False):
            like, pieces = getattr(experts, own), plan.held.get(f"{name}.{own}", [])
            width = like.shape[-2 if experts.is_transposed else -1]
            nbytes += _packed_bytes(like, pieces, settings.formats.get(kind), width)
            others.pop(f"{name}.{own}", None)
        layers[name] = LayerSize(len(experts.down_proj), nbytes)
    return Needs(layers, sum(others.values()))


def _host_room() -> int:
    meminfo, limit = Path("/proc/meminfo").read_text(), Path("/sys/fs/cgroup/memory.max")
    available = 1024 * int(re.findall(r"MemAvailable:\s+(\d+)", meminfo)[0])
    in_container = limit.read_text().strip() if limit.exists() else "max"
    return available if in_container == "max" else min(available, int(in_container))


def room_on(device: torch.device) -> Room:
    with torch.cuda.device(device):
        torch.cuda.empty_cache()
        free, total = torch.cuda.mem_get_info()
        allowed = int(total * torch.cuda.get_per_process_memory_fraction())
        return Room(min(free, allowed - torch.cuda.memory_reserved()), _host_room())


def choose_residence(
    model: Any, plan: Plan, settings: Settings, room: Room, asked: int | Literal["cpu"] | None
) -> Residence:
    """Says what will go where, in one line."""
    residence = residence_for(needs_of(model, plan, settings), room, asked)
    if residence.kind == "too large":
        raise CardTooSmallError(residence.account)
    if residence.kind == "cpu" and asked != "cpu":
        warn(residence.account)
    else:
        logging.getLogger("halmoe").warning("halmoe: %s", residence.account)
    return residence


def dtype_for_quantized(device: torch.device) -> torch.dtype:
    """Tensor cores take bfloat16 from compute capability 8.0 on."""
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
