"""The expert layer with low-rank adapters, which never meet their weights as whole matrices.

The fused layer has no place where a term could join between its steps. So each product is a
`linear` with ids, which sorts the rows and runs the same grouped matmuls.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from halmoe._layer import Experts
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


def with_lent_weights(layer: dict[str, Any], experts: Experts) -> dict[str, Any]:
    """The arguments that made `experts` on a card, with its own matrices for their weights.

    A card packs a layer whole, to give it one cache, and to pair the rows of gate and up. The
    matrix that has both then stands for each.
    """
    lent, is_paired = experts._packed.lend_weights()
    *inputs, down = (PackedWeights(w, batch_invariant=experts.batch_invariant) for w in lent)
    up = None if layer.get("up") is None else inputs[-1]
    return layer | {"gate_up": inputs[0], "up": up, "down": down, "is_paired": is_paired}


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


def kept_for_adapters(layer: dict[str, Any]) -> dict[str, Any] | None:
    """What `run_adapted` takes, from `Experts`' arguments. None unless all weights are packed."""
    paired = {"is_paired": True} if layer.get("is_paired") else {}
    layer = (
        {key: layer.get(key, default) for key, default in _DEFAULTS.items()}
        | paired
        | {name: layer.get(name) for name in Adapters._fields}
    )
    if not all(isinstance(layer[name], PackedWeights | None) for name in Adapters._fields):
        return None
    for name in ("gate_up_bias", "down_bias"):
        if (bias := layer[name]) is not None:
            bias = bias.detach() if isinstance(bias, Tensor) else torch.tensor(np.float32(bias))
            layer[name] = bias.to(layer["down"].device, copy=True)
    return layer


def _checked(operation: str, name: str, lora: Any, layer: dict[str, Any], x: Tensor) -> Lora | None:
    weights = layer[name]
    if lora is None:
        return None
    if weights is None:
        raise ValueError(f"{operation}: {name}_lora needs {name}")
    if not isinstance(lora, tuple | list) or len(lora) != 2:
        raise TypeError(f"{operation}: {name}_lora must be a pair of tensors, (a, b)")
    a, b = (as_tensor(operation, f"{name}_lora[{i}]", factor) for i, factor in enumerate(lora))
    is_list = not hasattr(weights, "shape")
    experts, rows, columns = (len(weights), *weights[0].shape) if is_list else weights.shape
    if name != "down" and layer.get("is_paired") and layer["up"] is not None:
        rows //= 2
    rank = a.shape[1] if a.dim() == 3 else -1
    if a.shape != (experts, rank, columns) or b.shape != (experts, rows, rank):
        raise ValueError(
            f"{operation}: {name}_lora has the shapes {list(a.shape)} and {list(b.shape)}, but "
            f"must be [E, r, K] = [{experts}, r, {columns}] and [E, N, r] = [{experts}, {rows}, r]"
        )
    return (a.to(x.dtype), b.to(x.dtype)) if x.is_cuda else (a, b)  # Tensor cores need one type.


def _paired(rows: Tensor) -> Tensor:
    """The halves of the second axis, in turns."""
    return rows.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)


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
    loras = {
        name: _checked(operation, name, lora, layer, x)
        for name, lora in zip(Adapters._fields, adapters, strict=True)
    }

    def adapted(name: str, rows: Tensor, product: Tensor) -> Tensor:
        if (lora := loras[name]) is None:
            return product
        return product.add_(linear(linear(rows, lora[0], ids), lora[1], ids))

    def frozen(name: str, rows: Tensor, bias: Tensor | None) -> Tensor:
        return linear(rows, layer[name], ids, bias=bias, precision=layer["precision"])

    def project(name: str, rows: Tensor, bias: Tensor | None) -> Tensor:
        return adapted(name, rows, frozen(name, rows, bias))

    bias, up = layer["gate_up_bias"], None
    if layer.get("is_paired"):
        if layer["up"] is None and (both := loras["gate_up"]) is not None:
            loras["gate_up"] = both[0], _paired(both[1])
        pairs = frozen("gate_up", x, None if bias is None else _paired(bias))
        if layer["up"] is None:
            gate, up = adapted("gate_up", x, pairs).unflatten(-1, (-1, 2)).unbind(-1)
        else:
            # Copies, because each adapter's term is added in place.
            gate, up = (half.clone() for half in pairs.unflatten(-1, (-1, 2)).unbind(-1))
            gate, up = adapted("gate_up", x, gate), adapted("up", x, up)
    elif layer["up"] is not None:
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
