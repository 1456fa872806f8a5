"""Runs experts whose weights `prepare` or `from_pretrained` has frozen."""

from __future__ import annotations

import os
from typing import Any

import torch
from torch import Tensor

from halmoe.torch._arguments import autocast
from halmoe.torch._experts import run_experts
from halmoe.torch._lora import ScaledLora, adapter_arguments
from halmoe.torch._modes import needs_operators
from halmoe.transformers._in_place import ExpertsInPlace
from halmoe.transformers._offload import run_on_host


def without_sentinels(ids: Tensor, num_experts: int) -> Tensor:
    """transformers marks another rank's expert with an id past the last; halmoe uses -1."""
    return ids.masked_fill(ids >= num_experts, -1)


def _run_plainly(packed: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    return run_on_host(packed, x, ids, weights) if x.is_cuda else packed(x, ids, weights)


def _run_through_operators(packed: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Gradients reach `x` and the routing weights, and the experts stay frozen."""
    if x.is_cuda:  # Autograd and tracers follow ordinary copies.
        return _run_through_operators(packed, x.cpu(), ids.cpu(), weights.cpu()).to(x.device)
    if isinstance(packed, ExpertsInPlace):
        return packed.through_operators(x, ids, weights)
    return run_experts(packed, x, ids, weights)


def _run_adapted(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    packed, rows, loras = experts._halmoe_packed, autocast(x), experts._halmoe_loras
    if packed.device == "cpu":  # The rest of the model may be on a device.
        rows, ids, weights = rows.cpu(), ids.cpu(), weights.cpu()
        loras = {name: ScaledLora(a.cpu(), b.cpu(), scale) for name, (a, b, scale) in loras.items()}
    if isinstance(packed, ExpertsInPlace):
        named = {f"{name}_lora": lora for name, lora in experts.by_weight(loras).items()}
        return packed.through_operators(rows, ids, weights, **named).to(x)
    if "gate_up" in loras and experts._halmoe_options["gating"] != packed.layer["gating"]:
        # The layer has gate and up apart, but takes one adapter for both.
        gate, up = map(experts.by_weight(loras).get, ("gate_up", "up"))
        loras = loras | {"gate_up": ScaledLora(gate.a, torch.cat([gate.b, up.b], 1), gate.scale)}
    adapters = adapter_arguments(loras)
    return run_experts(packed, rows, ids, weights, None, adapters).to(x)


def run_packed(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    packed, count = experts._halmoe_packed, experts._halmoe_count
    if packed.device != "cpu":
        # On a device the layer skips sentinels itself, unless it is asked to check its ids.
        ids = without_sentinels(ids, count) if os.environ.get("HALMOE_CHECK") == "1" else ids
        if experts._halmoe_loras:
            return _run_adapted(experts, x, ids, weights)
        return run_experts(packed, x, ids, weights)
    if experts._halmoe_loras:
        return _run_adapted(experts, x, without_sentinels(ids, count), weights)
    if needs_operators(x, ids, weights):
        return _run_through_operators(packed, x, without_sentinels(ids, count), weights)
    # Sentinels are rare, and masking them would add two operations to each layer of each decoding
    # step. The layer checks the ids before it does any work.
    try:
        return _run_plainly(packed, x, ids, weights)
    except IndexError:
        return _run_plainly(packed, x, without_sentinels(ids, count), weights)
