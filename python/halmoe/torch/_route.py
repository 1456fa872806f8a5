"""The router."""

from __future__ import annotations

from typing import Any, cast, get_args

import torch
from torch import Tensor

import halmoe
from halmoe import _native
from halmoe._types import GroupRanking, Scoring
from halmoe.torch._arguments import as_rows, as_scores
from halmoe.torch._operator import Gradients, differentiate, fake, operator
from halmoe.torch._options import choice, integer, number, optional_integer

_SCORINGS, _GROUP_RANKINGS = get_args(Scoring), get_args(GroupRanking)


@operator("route")
def _route(
    logits: Tensor,
    top_k: int,
    bias: Tensor | None,
    groups: int | None,
    top_groups: int | None,
    scoring: str,
    renormalize: bool,
    scale: float,
    group_ranking: str = "top2_sum",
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
        group_ranking=cast(GroupRanking, group_ranking),
    )
    return weights, ids


@fake(_route)
def _(logits: Tensor, top_k: int, *options: Any) -> tuple[Tensor, Tensor]:
    ids = logits.new_empty((logits.shape[0], top_k), dtype=torch.int32)
    return torch.empty_like(ids, dtype=torch.float32), ids


@operator("route_backward")
def _route_backward(
    logits: Tensor, expert_ids: Tensor, grad: Tensor, scoring: str, renormalize: bool, scale: float
) -> Tensor:
    return _native.route_backward(logits, expert_ids, grad, scoring, renormalize, scale)


@fake(_route_backward)
def _(logits: Tensor, *others: Any) -> Tensor:
    return logits.new_empty(logits.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(inputs[0], output[1])
    ctx.options = inputs[5:8]


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    return (_route_backward(*ctx.saved_tensors, grad, *ctx.options),)


differentiate(_route, _save, _backward)


def route(
    logits: Tensor,
    top_k: int,
    *,
    scoring: Scoring = "softmax",
    renormalize: bool = False,
    bias: Tensor | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    group_ranking: GroupRanking = "top2_sum",
    scale: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """`halmoe.route`. The weights carry gradient to `logits`; `bias` only picks, and gets none."""
    logits = as_scores("route", "logits", logits)
    weights, ids = _route(
        as_rows(logits),
        integer("route", "top_k", top_k),
        None if bias is None else as_scores("route", "bias", bias, logits).detach(),
        optional_integer("route", "groups", groups),
        optional_integer("route", "top_groups", top_groups),
        choice("route", "scoring", scoring, _SCORINGS),
        bool(renormalize),
        number("route", "scale", scale),
        choice("route", "group_ranking", group_ranking, _GROUP_RANKINGS),
    )
    if logits.dim() > 2:
        return ids.unflatten(0, logits.shape[:-1]), weights.unflatten(0, logits.shape[:-1])
    return ids, weights
