"""The layer, with its experts sharded over a process group.

A token goes once to each rank that holds any of its experts, and comes back as their weighted sum.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

import halmoe
from halmoe.torch._arguments import (
    as_indices,
    as_rows,
    as_scores,
    as_tensor,
    autocast,
    stacked,
)
from halmoe.torch._collectives import ExchangeRows, exchange_lists
from halmoe.torch._frozen import AnyWeights, as_weights, is_frozen
from halmoe.torch._layer import moe
from halmoe.torch._modes import needs_gradient
from halmoe.torch._routing import gather_rows, plan, scatter_rows

_NAME = "expert_parallel_moe"
_ERRORS = (ValueError, TypeError, IndexError, MemoryError, Exception)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class _Header(NamedTuple):
    """What one rank tells another before any token moves."""

    error: int = -1  # A position in _ERRORS.
    rows: int = 0
    model_width: int = 0
    top_k: int = 0
    experts: int = 0
    dtype: int = 0  # A position in _FLOATS.
    grad_mode: int = 0
    x_needs_gradient: int = 0
    weights_need_gradient: int = 0
    experts_need_gradient: int = 0


#: The fields on which all ranks must agree: how to name each, and how to show its value.
_SHARED: dict[str, tuple[str, Callable[[int], Any]]] = {
    "model_width": ("D", int),
    "top_k": ("k", int),
    "experts": ("the number of local experts", int),
    "dtype": ("the dtype of x", _FLOATS.__getitem__),
    "grad_mode": ("grad mode", bool),
}


class _Dispatch:
    """One rank's checked arguments, and the rows that it sends. It does not communicate."""

    def __init__(self, ranks: int, x: Any, ids: Any, weights: Any, layer: dict[str, Any]) -> None:
        x = autocast(as_tensor(_NAME, "x", x))
        ids = as_indices(_NAME, "expert_ids", ids, x)
        weights = as_scores(_NAME, "weights", weights, x)
        for name in ("gate_up", "down", "up"):
            if (name != "up" or layer.get(name) is not None) and not is_frozen(layer[name]):
                layer[name] = stacked(_NAME, name, layer[name])
        tensors = [value for value in layer.values() if isinstance(value, Tensor)]
        # With no slot routed, the layer checks its arguments and multiplies nothing.
        with torch.no_grad():
            moe(x, torch.full_like(ids, -1, dtype=torch.int8), weights, **layer)
        x, ids, weights = as_rows(x), as_rows(ids), as_rows(weights)
        experts = as_weights(_NAME, "down", layer["down"], x)[1][0]
        # On the host, where index values are always checked.
        halmoe.plan(ids.cpu(), experts * ranks)

        ids = ids.long()
        owner = ids.div(max(experts, 1), rounding_mode="floor")
        every_rank = torch.arange(ranks, device=ids.device)
        is_owner = owner[:, None, :] == every_rank[:, None]  # [T, ranks, k]
        made = plan(torch.where(is_owner.any(-1), every_rank, -1), ranks)
        self.sent: list[int] = made.counts.tolist()
        rows = sum(self.sent)
        # Without its padding, so that a rank holds no more rows than it sends.
        self.routing = (made.indices[:rows], ranks, x.shape[0])
        local_ids = torch.where(is_owner, (ids - owner * experts)[:, None, :], -1).int()
        self.rows = (
            gather_rows(x, None, *self.routing),
            gather_rows(weights.float(), None, *self.routing),
            local_ids.flatten(0, 1)[self.routing[0]],
        )
        self.header = _Header(
            model_width=x.shape[1],
            top_k=ids.shape[1],
            experts=experts,
            dtype=_FLOATS.index(x.dtype),
            grad_mode=torch.is_grad_enabled(),
            x_needs_gradient=needs_gradient(x),
            weights_need_gradient=needs_gradient(weights),
            experts_need_gradient=needs_gradient(*tensors),
        )


def _exchange_headers(headers: list[_Header], group: Any, x: Any) -> list[_Header]:
    return [_Header(*values) for values in exchange_lists([list(h) for h in headers], group, x)]


def _check_agreement(headers: list[_Header]) -> None:
    for rank, header in enumerate(headers):
        if header.error >= 0:
            kind = _ERRORS[header.error]
            message = f"{_NAME}: rank {rank} refused its input, and raises the reason"
            raise (RuntimeError if kind is Exception else kind)(message)
    for rank, header in enumerate(headers):
        for field, (name, show) in _SHARED.items():
            first, own = getattr(headers[0], field), getattr(header, field)
            if own != first:
                raise (TypeError if field == "dtype" else ValueError)(
                    f"{_NAME}: {name} is {show(own)} on rank {rank}, but {show(first)} on rank 0"
                )


def expert_parallel_moe(
    x: Tensor,
    expert_ids: Tensor,
    weights: Tensor,
    gate_up: AnyWeights,
    down: AnyWeights,
    *,
    group: dist.ProcessGroup | None = None,
    **options: Any,
) -> Tensor:
    """`moe` over the ranks of `group`, which all call it together, and its backward pass too.

    Each rank passes its own tokens, global expert ids, and its own equal, consecutive share of the
    experts. `options` are `moe`'s keywords. Bad input on one rank raises on all of them.
    """
    ranks = dist.get_world_size(group)
    if ranks < 1:
        raise ValueError(f"{_NAME}: this process is not in group")
    layer = {"gate_up": gate_up, "down": down, **options}
    try:
        dispatch = _Dispatch(ranks, x, expert_ids, weights, layer)
    except Exception as error:
        kind = next(i for i, known in enumerate(_ERRORS) if isinstance(error, known))
        _exchange_headers([_Header(error=kind)] * ranks, group, x)
        if error.args and isinstance(error.args[0], str):
            error.args = (re.sub("^(moe|plan):", f"{_NAME}:", error.args[0]), *error.args[1:])
        raise
    headers = _exchange_headers([dispatch.header._replace(rows=n) for n in dispatch.sent], group, x)
    _check_agreement(headers)

    sent, received = dispatch.sent, [header.rows for header in headers]
    of_x = any(header.x_needs_gradient for header in headers)
    of_weights = any(header.weights_need_gradient for header in headers)
    of_sums = of_x or of_weights or any(header.experts_need_gradient for header in headers)
    anchor = x.new_empty(0).requires_grad_(of_sums)
    rows, row_weights, ids = ExchangeRows.apply(
        group, sent, received, (of_x, of_weights, False), anchor, *dispatch.rows
    )
    addend = layer.pop("addend", None)
    sums = moe(rows, ids, row_weights, **layer)
    (sums,) = ExchangeRows.apply(group, received, sent, (of_sums,), anchor, sums)
    if addend is None:
        out = scatter_rows(sums, None, *dispatch.routing)
    else:
        out = (scatter_rows(sums.float(), None, *dispatch.routing) + as_rows(addend)).to(sums.dtype)
    return out.view_as(x) if x.dim() > 2 else out
