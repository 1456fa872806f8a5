"""Chooses the linear layers that halmoe takes over, and converts them where they stand."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import torch
from torch import Tensor

import halmoe
from halmoe._types import WrittenFormat
from halmoe.torch._operator import aligned
from halmoe.transformers._conversion import Weight, fitting_format, quantized
from halmoe.transformers._frozen import take_over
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
    return fitting_format(settings.formats.get("dense"), linear.in_features)


def gains_from_packing(
    linear: Any, settings: Settings, device: torch.device, is_quantized: bool = False
) -> bool:
    """On a card, PyTorch's own layer reads floats as fast, but its bits depend on the batch."""
    is_converted = format_for(linear, settings) is not None
    return device.type == "cpu" or is_quantized or is_converted or settings.batch_invariant


def pack_weight(
    linear: Any,
    settings: Settings,
    device: torch.device,
    weight: Weight,
    input_order: Tensor | None = None,
) -> None:
    frozen = quantized(weight, settings.formats.get("dense"))
    precision = settings.precision_for(frozen)
    if settings.pack or device.type != "cpu":
        frozen = halmoe.PackedWeights(
            frozen,
            precision=precision,
            batch_invariant=settings.batch_invariant,
            device=device,
        )
    take_over(linear, PackedLinear, ["weight"])
    linear._halmoe_packed = aligned(frozen)
    linear._halmoe_order = None if input_order is None else input_order.to(device)
    linear._halmoe_precision = precision


def pack_parameter(linear: Any, settings: Settings, device: torch.device, is_shared: bool) -> None:
    if not gains_from_packing(linear, settings, device):
        return
    weight = linear.weight
    if is_shared and format_for(linear, settings) is None:
        weight.data = aligned(weight.data)
        linear.__class__, linear._precision = TiedLinear, settings.precision
        return
    pack_weight(linear, settings, device, weight.detach())
    page_out(weight)
    if is_shared:
        weight.requires_grad_(False)  # Training it would leave the packed copy behind.


def untie_packed_weights(model: torch.nn.Module) -> None:
    """Keeps a later `tie_weights()` from looking for parameters that are gone."""
    for part in model.modules():
        packed = {f"{n}.weight" for n, m in part.named_modules() if "_like" in m._buffers}
        for table in ("_tied_weights_keys", "all_tied_weights_keys"):
            if isinstance(ties := getattr(part, table, None), dict):
                if "lm_head.weight" in packed & ties.keys():  # PEFT would compare their addresses.
                    config: Any = part.config
                    if getattr(config, "tie_word_embeddings", False):
                        vars(part)["_halmoe_head_tie"] = {"lm_head.weight": ties["lm_head.weight"]}
                    config.tie_word_embeddings = False
                setattr(part, table, {a: b for a, b in ties.items() if not {a, b} & packed})
