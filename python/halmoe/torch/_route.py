"""The router."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor

import halmoe
from halmoe import _native
from halmoe._types import Scoring
from halmoe.torch._arguments import as_tensor


@torch.library.custom_op("halmoe::route", mutates_args=())
def _route(
    logits: Tensor,
    top_k: int,
    bias: Tensor | None,
    groups: int | None,
    top_groups: int | None,
    scoring: str,
    renormalize: bool,
    scale: float,
) -> tuple[Tensor, Tensor]:
    """The weights come first: opcheck cannot sum results that start with integers."""
    ids, weights = halmoe.route(
        logits,
        top_k,
        scoring=cast(Scoring, scoring),
        renormalize=renormalize,
        bias=bias,
        groups=groups,
        top_groups=top_groups,
        scale=scale,
    )
    return weights, ids


@_route.register_fake
def _(logits: Tensor, top_k: int, *options: Any) -> tuple[Tensor, Tensor]:
    ids = logits.new_empty((logits.shape[0], top_k), dtype=torch.int32)
    return torch.empty_like(ids, dtype=torch.float32), ids


@torch.library.custom_op("halmoe::route_backward", mutates_args=())
def _route_backward(
    logits: Tensor, expert_ids: Tensor, grad: Tensor, scoring: str, renormalize: bool, scale: float
) -> Tensor:
    return _native.route_backward(logits, expert_ids, grad, scoring, renormalize, scale)


@_route_backward.register_fake
def _(logits: Tensor, *others: Any) -> Tensor:
    return logits.new_empty(logits.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], output[1])
    ctx.options = inputs[5:]


def _backward(ctx: Any, grad: Tensor, _of_ids: Tensor) -> tuple[Tensor | None, ...]:
    return _route_backward(*ctx.saved_tensors, grad, *ctx.options), *[None] * 7


_route.register_autograd(_backward, setup_context=_save)


def route(
    logits: Tensor,
    top_k: int,
    *,
    scoring: Scoring = "softmax",
    renormalize: bool = False,
    bias: Tensor | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """`halmoe.route`. The weights carry gradient to `logits`; `bias` only picks, and gets none."""
    logits = as_tensor("route", "logits", logits)
    bias = None if bias is None else as_tensor("route", "bias", bias).detach()
    weights, ids = _route(
        logits, top_k, bias, groups, top_groups, scoring, bool(renormalize), scale
    )
    return ids, weights
