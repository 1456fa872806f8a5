"""The layer in steps on a device: for tensor cores, and for autograd to follow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

import halmoe
from halmoe import _native
from halmoe.torch import _routing, _tensor_cores
from halmoe.torch._grouped_mm import grouped_mm
from halmoe.torch._modes import is_followed, is_ordinary
from halmoe.torch._operator import Gradients, differentiate, fake, operator

#: (gate_up, down, up, gate_up_bias, down_bias, gating, activation, alpha, limit), which
#: precision may follow.
Layer: TypeAlias = tuple[Any, ...]


@operator("activate")
def _activate(
    projected: Tensor, gating: str, activation: str, alpha: float | None, limit: float | None
) -> Tensor:
    return _native.activate(projected, gating, activation, alpha, limit)


@operator("activate_backward")
def _activate_backward(
    rows: Tensor,
    grad: Tensor,
    gating: str,
    activation: str,
    alpha: float | None,
    limit: float | None,
) -> Tensor:
    return _native.activate_backward(rows, grad, gating, activation, alpha, limit)


@fake(_activate)
def _(projected: Tensor, gating: str, *options: Any) -> Tensor:
    rows, width = projected.shape
    return projected.new_empty(rows, width if gating == "none" else width // 2)


@fake(_activate_backward)
def _(rows: Tensor, *others: Any) -> Tensor:
    return rows.new_empty(rows.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0])
    ctx.options = inputs[1:]


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    return (_activate_backward(*ctx.saved_tensors, grad, *ctx.options),)


differentiate(_activate, _save, _backward)


def _check(layer: Layer, x: Tensor, ids: Tensor, weights: Tensor, addend: Tensor | None) -> None:
    """Raises what the fused layer would, by running it on no tokens if they are equally many."""
    batch = [x, ids, weights, addend]
    if all(t is None or (t.dim() == 2 and t.shape[0] == x.shape[0]) for t in batch):
        batch = [None if t is None else t[:0] for t in batch]
    with torch.no_grad():
        _native.moe(layer, (*batch, None), None)


@operator("checked_ids")
def _checked_ids(
    ids: Tensor,
    x: Tensor,
    weights: Tensor,
    others: list[Tensor | None],
    gating: str,
    activation: str,
    alpha: float | None,
    limit: float | None,
) -> Tensor:
    """`_check` inside a traced graph, which keeps it because the plan needs its result."""
    addend, *parameters = others
    _check((*parameters, gating, activation, alpha, limit), x, ids, weights, addend)
    return ids.clone()


@fake(_checked_ids)
def _(ids: Tensor, *others: Any) -> Tensor:
    return ids.clone()


class _Steps(NamedTuple):
    routing: Any  # A module with plan, gather and scatter.
    multiply: Callable[[Tensor, Tensor, Tensor], Tensor]
    activate: Callable[..., Tensor]


_RECORDED = _Steps(_routing, grouped_mm, _activate)
_UNRECORDED = _Steps(halmoe, _tensor_cores.multiply_planned, _native.activate)


def _in_steps(steps: _Steps, layer: Layer, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    gate_up, down, up, gate_up_bias, down_bias, *options = layer[:9]
    plan = steps.routing.plan(ids, down.shape[0])
    ends = plan.offsets

    def biased(rows: Tensor, bias: Tensor | None) -> Tensor:
        if bias is None or bias.shape[0] == 0:
            return rows
        # Padding rows take the last expert's: nothing reads their results.
        row = torch.arange(rows.shape[0], dtype=ends.dtype, device=ends.device)
        expert = torch.searchsorted(ends[:-1], row, right=True)
        return (rows + bias[expert]).to(rows.dtype)

    routed = steps.routing.gather(x, plan)
    rows = steps.multiply(routed, gate_up.mT, ends)
    if up is not None:
        rows = torch.cat([rows, steps.multiply(routed, up.mT, ends)], dim=1)
    del routed
    rows = steps.activate(biased(rows, gate_up_bias), *options)
    rows = biased(steps.multiply(rows, down.mT, ends), down_bias)
    return steps.routing.scatter(rows, plan, weights=weights)


def _finish(result: Tensor, addend: Tensor | None, dtype: torch.dtype) -> Tensor:
    return (result if addend is None else result + addend).to(dtype)


def _keeps_float32(layer: Layer) -> bool:
    return layer[9:] == ("float32",)


def suits_tensor_cores(layer: Layer, x: Tensor, ids: Tensor) -> bool:
    matrices = [m for m in layer[:3] if m is not None]
    return (
        x.dtype == torch.bfloat16
        and not _keeps_float32(layer)
        and all(m.dim() == 3 for m in matrices)
        and _tensor_cores.pays(x, ids.numel(), *layer[1].shape)
        and all(_tensor_cores.is_aligned(m) for m in matrices)
    )


def on_tensor_cores(
    layer: Layer, x: Tensor, ids: Tensor, weights: Tensor, addend: Tensor | None
) -> Tensor:
    _check(layer, x, ids, weights, addend)
    result = _in_steps(_UNRECORDED, layer, x, ids, weights)
    return _finish(result, addend, x.dtype).contiguous()


def differentiable(
    layer: Layer, x: Tensor, ids: Tensor, weights: Tensor, addend: Tensor | None
) -> Tensor:
    if is_followed() or not all(t is None or is_ordinary(t) for t in (x, *layer[:5])):
        others = [None if t is None else t.detach() for t in (addend, *layer[:5])]
        ids = _checked_ids(ids, x.detach(), weights.detach(), others, *layer[5:9])
    else:
        _check(layer, x, ids, weights, addend)
    if _keeps_float32(layer):
        with torch.autocast("cuda", enabled=False):
            return _finish(_in_steps(_RECORDED, layer, x.float(), ids, weights), addend, x.dtype)
    is_uniform = all(m is None or m.dtype == x.dtype for m in layer[:3])
    rows = x if is_uniform or torch.is_autocast_enabled("cuda") else x.float()
    return _finish(_in_steps(_RECORDED, layer, rows, ids, weights), addend, x.dtype)
