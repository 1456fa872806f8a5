"""Runs experts whose weights `prepare` or `from_pretrained` has frozen."""

from __future__ import annotations

import os
from typing import Any

from torch import Tensor

from halmoe.torch._arguments import autocast
from halmoe.torch._experts import run_experts
from halmoe.torch._lora import Adapters, run_adapted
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


def _run_with_adapters(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """The experts may be on the host, for a model that is on a device."""
    packed, loras = experts._halmoe_packed, {}
    x, like = autocast(x), x
    for name, (a, b) in experts._halmoe_loras.items():
        loras[name] = a.to(packed.device, x.dtype), b.to(packed.device, x.dtype)
    x, ids, weights = (tensor.to(packed.device) for tensor in (x, ids, weights))
    return run_adapted("experts", packed.layer, Adapters(**loras), x, ids, weights, None).to(like)


def run_packed(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    packed, count = experts._halmoe_packed, experts._halmoe_count
    if experts._halmoe_loras:
        return _run_with_adapters(experts, x, without_sentinels(ids, count), weights)
    if packed.device != "cpu":
        # On a device the layer skips sentinels itself, unless it is asked to check its ids.
        is_checked = os.environ.get("HALMOE_CHECK") == "1"
        return run_experts(packed, x, without_sentinels(ids, count) if is_checked else ids, weights)
    if needs_operators(x, ids, weights):
        return _run_through_operators(packed, x, without_sentinels(ids, count), weights)
    # Sentinels are rare, and masking them would add two operations to each layer of each decoding
    # step. The layer checks the ids before it does any work.
    try:
        return _run_plainly(packed, x, ids, weights)
    except IndexError:
        return _run_plainly(packed, x, without_sentinels(ids, count), weights)
