"""Finds a model's experts modules, and swaps their parameters for frozen weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

import halmoe
from halmoe.torch._operator import aligned
from halmoe.transformers._backend import parameter_names, projections_of
from halmoe.transformers._conversion import Stack, check_values, quantized
from halmoe.transformers._errors import refusal
from halmoe.transformers._formula import fused_options
from halmoe.transformers._frozen import take_over
from halmoe.transformers._in_place import ExpertsInPlace
from halmoe.transformers._mapped import page_out
from halmoe.transformers._packed_experts import packed_class
from halmoe.transformers._packed_layer import PackedLayer
from halmoe.transformers._settings import Settings

_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


def experts_in(model: torch.nn.Module) -> dict[str, Any]:
    """transformers' `use_experts_implementation` leaves these attributes."""
    marks = ("has_gate", "is_transposed", "_apply_gate")
    return {name: m for name, m in model.named_modules() if all(hasattr(m, a) for a in marks)}


def obstacle(experts: Any) -> str | None:
    """Why the module has to keep its parameters."""
    for name in parameter_names(experts):
        weight = experts._parameters.get(name)
        if weight is not None and type(weight) is not torch.nn.Parameter:
            return f"{name} is a {type(weight).__name__}, not a plain parameter"
        if weight is None or weight.dtype not in _FLOATS:
            return f"{name} is not a plain float32, float16 or bfloat16 parameter"
        if weight.device.type not in ("cpu", "cuda"):
            return f"{name} is on the device {weight.device}"
    return None if fused_options(experts) else "it has a function or a hook of its own to run"


def check_parameters(experts: Any, settings: Settings) -> None:
    """Raises what `pack_parameters` would, without the memory that packing takes."""
    layer = projections_of(experts)
    shapes: dict[str, Any] = {
        part: None if weight is None else weight.new_zeros((), device="cpu").expand(weight.shape)
        for part, weight in layer._asdict().items()
    }
    no_tokens = np.empty((0, layer.gate_up.shape[-1]), np.float32)
    no_ids, no_weights = np.empty((0, 0), np.int32), np.empty((0, 0), np.float32)
    halmoe.moe(no_tokens, no_ids, no_weights, **shapes, **(fused_options(experts) or {}))
    for kind in ("gate_up", "down"):
        check_values(getattr(layer, kind), settings.formats.get(kind))


def _refuse_other_formulas(experts: Any, arguments: Any) -> None:
    if (implementation := experts.config._experts_implementation) != "halmoe":
        raise refusal(f"{implementation!r} cannot run them")
    if fused_options(experts, has_backward=False) != experts._halmoe_options:
        raise refusal("their activation cannot change, or run a hook")


def pack_weights(
    sharers: list[Any],
    settings: Settings,
    placement: dict[str, Any],
    gate_up: Stack,
    down: Stack,
    up: Stack | None = None,
) -> None:
    """Makes modules of one formula run on these weights, which are in `moe`'s layout.

    `placement` has the `device` and `cache_slots` of `halmoe.Experts`, or nothing for the CPU.
    """
    layer, formula = projections_of(sharers[0]), fused_options(sharers[0]) or {}
    options = dict(formula)
    source = gate_up.device if isinstance(gate_up, torch.Tensor) else "cpu"
    gate_up_bias, down_bias = (
        bias if bias is None else aligned(bias.detach().to(source))
        for bias in (layer.gate_up_bias, layer.down_bias)
    )
    if up is not None and formula["gating"] == "interleaved":
        options["gating"] = "concat"
        if gate_up_bias is not None:
            gate_up_bias = torch.cat([gate_up_bias[:, ::2], gate_up_bias[:, 1::2]], 1)
    weights = {
        "gate_up": quantized(gate_up, settings.formats.get("gate_up")),
        "up": up if up is None else quantized(up, settings.formats.get("gate_up")),
        "down": quantized(down, settings.formats.get("down")),
        "gate_up_bias": gate_up_bias,
        "down_bias": down_bias,
    }
    options["precision"] = settings.precision_for(*weights.values())
    packed: Any = (
        PackedLayer(**weights, **options, **placement, batch_invariant=settings.batch_invariant)
        if settings.pack
        else ExpertsInPlace(weights, options)
    )
    for experts in sharers:
        experts._halmoe_count = layer.down.shape[0]
        experts._halmoe_packed, experts._halmoe_options = packed, formula
        experts.config._experts_implementation = "halmoe"
        experts.register_forward_pre_hook(_refuse_other_formulas)
        take_over(experts, packed_class(experts.__class__), parameter_names(experts))


def pack_parameters(sharers: list[Any], settings: Settings) -> None:
    """Packs the parameters that these modules share."""
    layer = projections_of(sharers[0])
    # The quantisers run on the host.
    source = "cpu" if settings.formats.keys() - {"dense"} else layer.down.device
    gate_up, down = layer.gate_up.detach().to(source), layer.down.detach().to(source)
    pack_weights(sharers, settings, {"device": layer.down.device}, gate_up, down)
    page_out(layer.gate_up)
    page_out(layer.down)
