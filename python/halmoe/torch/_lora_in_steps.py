"""`moe` with adapters on a card, where only `Experts` takes them in the layer's own two calls.

Each product is a `linear` with ids, which sorts the rows and runs the same grouped matmuls.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from halmoe.torch._linear import linear
from halmoe.torch._lora import ScaledLora
from halmoe.torch._routing import scatter

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "relu2": lambda gate: functional.relu(gate).square(),
}
_GPT_OSS_ALPHA, _GPT_OSS_LIMIT = 1.702, 7.0


def _activate(gate: Tensor, up: Tensor | None, layer: dict[str, Any]) -> Tensor:
    activation, alpha, limit = layer["activation"], layer["alpha"], layer["limit"]
    if up is None:
        return _ACTIVATIONS[activation](gate)
    limit = _GPT_OSS_LIMIT if limit is None and activation == "gpt_oss" else limit
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation == "gpt_oss":
        return (up + 1) * gate * torch.sigmoid((_GPT_OSS_ALPHA if alpha is None else alpha) * gate)
    return _ACTIVATIONS[activation](gate) * up


def run_in_steps(
    layer: dict[str, Any],
    loras: Mapping[str, ScaledLora],
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    addend: Tensor | None,
) -> Tensor:
    """`layer` has `moe`'s weights and options, which have been checked. `x` is [T, D]."""
    if weights.shape != ids.shape or (addend is not None and addend.shape != x.shape):
        raise ValueError("moe: weights must have the shape of expert_ids, and addend that of x")

    def project(name: str, rows: Tensor, bias: Tensor | None) -> Tensor:
        product = linear(rows, layer[name], ids, bias=bias, precision=layer["precision"])
        if (lora := loras.get(name)) is None:
            return product
        a, b = (factor.to(x.dtype) for factor in lora.folded())  # For tensor cores.
        return product.add_(linear(linear(rows, a, ids), b, ids))

    bias, up = layer["gate_up_bias"], None
    if layer["up"] is not None:
        biases = (None, None) if bias is None else bias.chunk(2, -1)
        gate, up = project("gate_up", x, biases[0]), project("up", x, biases[1])
    else:
        gate = project("gate_up", x, bias)
        if layer["gating"] == "concat":
            gate, up = gate.chunk(2, -1)
        elif layer["gating"] == "interleaved":
            gate, up = gate.unflatten(-1, (-1, 2)).unbind(-1)
    rows = project("down", _activate(gate, up, layer), layer["down_bias"]).flatten(0, 1)
    in_order = torch.arange(ids.numel(), dtype=torch.int32, device=x.device)
    out = scatter(rows, in_order, ids.shape[1], weights=weights.masked_fill(ids < 0, 0))
    return out if addend is None else (out + addend).to(x.dtype)
