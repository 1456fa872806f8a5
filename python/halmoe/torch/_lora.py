"""The expert layer with low-rank adapters, which never meet their weights as whole matrices.

Packed experts on a card take them in the layer's own two calls. Elsewhere each product is a
`linear` with ids, which sorts the rows and runs the same grouped matmuls.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from halmoe._linear import PackedWeights
from halmoe._placement import device_index
from halmoe.torch._arguments import as_tensor
from halmoe.torch._linear import linear
from halmoe.torch._routing import scatter

#: `a` [E, r, K] and `b` [E, N, r].
Lora: TypeAlias = tuple[Tensor, Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "relu2": lambda gate: functional.relu(gate).square(),
}
_GPT_OSS_ALPHA, _GPT_OSS_LIMIT = 1.702, 7.0
_PACKING = ("precision", "batch_invariant", "device", "cache_slots")
_DEFAULTS = {"gating": "concat", "activation": "silu"} | dict.fromkeys(
    ("gate_up_bias", "down_bias", "alpha", "limit", "precision")
)


class Adapters(NamedTuple):
    gate_up: Lora | None = None
    up: Lora | None = None
    down: Lora | None = None


def is_for_a_card(layer: dict[str, Any]) -> bool:
    """Whether `Experts` with these arguments runs on CUDA."""
    if layer.get("device") is not None:
        return device_index("Experts", layer["device"]) != -1
    return str(getattr(layer["gate_up"], "device", "")).startswith("cuda")


def with_packed_weights(layer: dict[str, Any]) -> dict[str, Any]:
    """`Experts`' arguments, with each weight packed by itself. `Experts` then shares them."""
    given = {name: layer[name] for name in Adapters._fields if layer.get(name) is not None}
    options = {key: layer[key] for key in _PACKING if layer.get(key) is not None}
    for weights in given.values():  # What is packed already decides for the others.
        if isinstance(weights, PackedWeights):
            own = {"precision": weights.precision, "device": weights.device}
            options = own | options
    return layer | {
        name: weights if isinstance(weights, PackedWeights) else PackedWeights(weights, **options)
        for name, weights in given.items()
    }


def kept_for_adapters(layer: dict[str, Any]) -> dict[str, Any]:
    """What `run_adapted` takes, from `Experts`' arguments. Its biases are copies, on the host."""
    layer = {key: layer.get(key, default) for key, default in _DEFAULTS.items()} | {
        name: layer.get(name) for name in Adapters._fields
    }
    for name in ("gate_up_bias", "down_bias"):
        if (bias := layer[name]) is not None:
            bias = bias.detach() if isinstance(bias, Tensor) else torch.tensor(np.float32(bias))
            layer[name] = bias.to("cpu", copy=True)
    return layer


def _checked(operation: str, name: str, lora: Any, shape: Sequence[int] | None) -> Lora:
    if shape is None:
        raise ValueError(f"{operation}: {name}_lora needs {name}")
    if not isinstance(lora, tuple | list) or len(lora) != 2:
        raise TypeError(f"{operation}: {name}_lora must be a pair of tensors, (a, b)")
    a, b = (as_tensor(operation, f"{name}_lora[{i}]", factor) for i, factor in enumerate(lora))
    experts, rows, columns = shape
    rank = a.shape[1] if a.dim() == 3 else -1
    if a.shape != (experts, rank, columns) or b.shape != (experts, rows, rank):
        raise ValueError(
            f"{operation}: {name}_lora has the shapes {list(a.shape)} and {list(b.shape)}, but "
            f"must be [E, r, K] = [{experts}, r, {columns}] and [E, N, r] = [{experts}, {rows}, r]"
        )
    return a, b


def checked_adapters(operation: str, adapters: Adapters, shapes: dict[str, Any]) -> dict[str, Lora]:
    """Those that are given, by the names of their weights, which have these shapes."""
    return {
        name: _checked(operation, name, lora, shapes.get(name))
        for name, lora in zip(Adapters._fields, adapters, strict=True)
        if lora is not None
    }


def _shape_of(weights: Any) -> Sequence[int]:
    return weights.shape if hasattr(weights, "shape") else (len(weights), *weights[0].shape)


def factors_for_a_card(loras: Mapping[str, Lora]) -> tuple[Tensor | None, ...]:
    """`a` and `b` of each adapter, as the operator takes them."""
    factors: list[Tensor | None] = []
    for name in Adapters._fields:
        factors += lora if (lora := loras.get(name)) and lora[0].shape[1] > 0 else (None, None)
    return tuple(factors)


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


def run_adapted(
    operation: str,
    layer: dict[str, Any],
    adapters: Adapters,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    addend: Tensor | None,
) -> Tensor:
    """`layer` has `moe`'s weights and options, which have been checked. `x` is [T, D]."""
    if weights.shape != ids.shape or (addend is not None and addend.shape != x.shape):
        raise ValueError(
            f"{operation}: weights must have the shape of expert_ids, and addend that of x"
        )
    shapes = {name: _shape_of(layer[name]) for name in Adapters._fields if layer[name] is not None}
    loras = checked_adapters(operation, adapters, shapes)

    def project(name: str, rows: Tensor, bias: Tensor | None) -> Tensor:
        product = linear(rows, layer[name], ids, bias=bias, precision=layer["precision"])
        if (lora := loras.get(name)) is None:
            return product
        a, b = (factor.to(x.dtype) if x.is_cuda else factor for factor in lora)  # For tensor cores.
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
