"""Warns, before a load starts, of weights that will take more memory than the caller expects."""

from __future__ import annotations

import math
from typing import Any

import torch

from halmoe.transformers._conversion import fitting_format
from halmoe.transformers._dense import dense_layers, format_for
from halmoe.transformers._formula import fused_options
from halmoe.transformers._loading.plan import Plan, experts_by_weight
from halmoe.transformers._loading.reading import keeps_its_dtype
from halmoe.transformers._loading.residence import size_in_words
from halmoe.transformers._loading.stored import Stored, some_of, warn
from halmoe.transformers._settings import Settings


def bytes_in_file(tensors: list[Stored]) -> int:
    planes = {plane.data_ptr(): plane for stored in tensors for plane in stored.planes}
    return sum(plane.nbytes for plane in planes.values())


def _size_in_file(tensors: list[Stored]) -> str:
    return size_in_words(bytes_in_file(tensors))


def _widened_tensors(model: Any, plan: Plan, settings: Settings) -> list[tuple[Stored, str]]:
    """Each with the reason. Routers and the like, and what `quantize` converts, do not count."""
    experts_of = experts_by_weight(model)
    linears = {f"{name}.weight": linear for name, linear in dense_layers(model).items()}
    found = []
    for piece in [*plan.passed_on, *(p for pieces in plan.held.values() for p in pieces)]:
        stored, experts = piece.stored, experts_of.get(piece.parameter)
        if not stored.is_quantized:
            continue
        if experts is not None and fused_options(experts) is None:
            found.append((stored, "the experts have a function of their own"))
            continue
        if experts is not None:
            kind = "down" if piece.parameter.endswith("down_proj") else "gate_up"
            is_converted = bool(fitting_format(settings.formats.get(kind), stored.shape[-1]))
            has_k_last = stored.has_k_last or not experts.is_transposed
            is_readable = has_k_last and piece.parameter in plan.held
        else:
            linear = linears.get(piece.parameter)
            is_converted = linear is not None and format_for(linear, settings) is not None
            is_readable = not piece.needs_transformers
        if stored.lacking_format and not is_converted:
            found.append((stored, f"halmoe lacks {stored.lacking_format}"))
        elif not is_readable and not is_converted:
            found.append((stored, "the model rearranges them"))
    return found


def warn_of_widening(model: Any, plan: Plan, settings: Settings, dtype: torch.dtype) -> None:
    if found := _widened_tensors(model, plan, settings):
        tensors, reasons = [stored for stored, _ in found], sorted({why for _, why in found})
        nbytes = dtype.itemsize * sum(math.prod(stored.shape) for stored in tensors)
        warn(
            f"{some_of(list(dict.fromkeys(stored.name for stored in tensors)))} will be widened to "
            f"{dtype}, because {' and '.join(reasons)}. That takes {size_in_words(nbytes)}, for "
            f"{_size_in_file(tensors)} in the file."
        )


def _copied_layout(stored: Stored, dtype: torch.dtype) -> str:
    if stored.copied_layout or stored.is_quantized:
        return stored.copied_layout
    found = stored.read().dtype
    return "" if keeps_its_dtype(found, dtype) else f"{found} for a {dtype} model"


def warn_of_copies(plan: Plan, dtype: torch.dtype) -> None:
    """For `pack=False`, which promises to leave the weights in the file."""
    by_layout: dict[str, list[Stored]] = {}
    for pieces in plan.held.values():
        for piece in pieces:
            by_layout.setdefault(_copied_layout(piece.stored, dtype), []).append(piece.stored)
    by_layout.pop("", None)
    if by_layout:
        layouts = [f"{layout} ({_size_in_file(tensors)})" for layout, tensors in by_layout.items()]
        warn(f"pack=False had to convert, and so holds in memory: {', '.join(layouts)}")
