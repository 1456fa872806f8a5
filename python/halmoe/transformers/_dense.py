"""Chooses the linear layers that halmoe takes over, and converts them where they stand."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from typing import Any

import torch
from torch import Tensor

import halmoe
from halmoe._types import WrittenFormat
from halmoe.torch._operator import aligned
from halmoe.transformers._conversion import Weight, block_width, quantized
from halmoe.transformers._linear import PackedLinear, TiedLinear
from halmoe.transformers._mapped import page_out
from halmoe.transformers._settings import Settings

#: A little rounding in a router sends tokens to other experts.
_ROUTERS = {"gate", "router", "shared_expert_gate"}
#: Mamba's layers multiply by this module's weight themselves.
_READ_DIRECTLY = {"dt_proj"}
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def is_kept_in_float32(model: torch.nn.Module, name: str) -> bool:
    """Whether the model's authors marked the module or parameter as sensitive to rounding."""
    marks = ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
    patterns = [pattern for mark in marks for pattern in getattr(model, mark, None) or ()]
    return any(re.search(pattern.replace("*", ".*"), name) for pattern in patterns)


def _adapter_parts(model: torch.nn.Module) -> set[torch.nn.Module]:
    """The modules that PEFT has added, which it trains and saves."""
    parts: set[torch.nn.Module] = set()
    for wrapper in model.modules():
        if hasattr(wrapper, "base_layer") or hasattr(wrapper, "original_module"):
            added = [child for name, child in wrapper.named_children() if name != "base_layer"]
            parts.update(module for child in added for module in child.modules())
    return parts


def dense_layers(model: torch.nn.Module) -> dict[str, Any]:
    """Subclasses of `nn.Linear` are left alone, because they may compute something else."""
    adapters = _adapter_parts(model)
    return {
        name: module
        for name, module in model.named_modules()
        if type(module) is torch.nn.Linear
        and module not in adapters
        and type(module.weight) is torch.nn.Parameter
        and module.weight.dtype in _FLOATS
        and not (_ROUTERS | _READ_DIRECTLY).intersection(name.split("."))
        and not is_kept_in_float32(model, f"{name}.weight")
    }


def shared_parameters(model: torch.nn.Module) -> set[Tensor]:
    counts = Counter(weight for _, weight in model.named_parameters(remove_duplicate=False))
    return {weight for weight, count in counts.items() if count > 1}


def format_for(linear: Any, settings: Settings) -> WrittenFormat | None:
    format = settings.formats.get("dense")
    return None if format is None or linear.in_features % block_width(format) else format


def warn_of_odd_widths(layers: dict[str, Any], settings: Settings) -> None:
    format = settings.formats.get("dense")
    odd = [name for name, linear in layers.items() if format_for(linear, settings) != format]
    if format is not None and odd:
        warnings.warn(
            f"halmoe: {len(odd)} dense layers, such as {odd[0]}, are not converted to {format}, "
            f"because their width is no multiple of {block_width(format)}",
            stacklevel=2,
        )


def pack_weight(
    linear: Any, settings: Settings, weight: Weight, input_order: Tensor | None = None
) -> None:
    """The module keeps its identity, and so its hooks and its place in the model."""
    frozen = quantized(weight, format_for(linear, settings))
    if settings.pack:
        frozen = halmoe.PackedWeights(frozen, precision=settings.precision)
    linear.register_buffer("_like", linear.weight.new_empty(0).detach(), persistent=False)
    del linear.weight
    linear.__class__ = PackedLinear
    linear._halmoe_packed, linear._input_order = aligned(frozen), input_order
    linear._precision = settings.precision


def pack_parameter(linear: Any, settings: Settings, is_shared: bool) -> None:
    weight = linear.weight
    if is_shared and format_for(linear, settings) is None:
        weight.data = aligned(weight.data)
        linear.__class__, linear._precision = TiedLinear, settings.precision
        return
    pack_weight(linear, settings, weight.detach())
    page_out(weight)
    if is_shared:
        weight.requires_grad_(False)  # Training it would leave the packed copy behind.


def untie_packed_weights(model: torch.nn.Module) -> None:
    """Keeps a later `tie_weights()` from looking for parameters that are gone."""
    for part in model.modules():
        packed = {f"{n}.weight" for n, m in part.named_modules() if "_like" in m._buffers}
        for table in ("_tied_weights_keys", "all_tied_weights_keys"):
            if isinstance(ties := getattr(part, table, None), dict):
                setattr(part, table, {a: b for a, b in ties.items() if not {a, b} & packed})
