"""Plans, and moving rows. Each of the three movers' gradients is one of the other two.

The operators take routing as (indices, top_k, num_tokens). With `num_tokens` the indices are a
plan's, and without it a permutation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import halmoe
from halmoe import _native
from halmoe._routing import Plan, _as_indices, _SortedArrays
from halmoe.torch._arguments import as_indices, as_rows, as_scores, as_tensor, token_axes
from halmoe.torch._operator import Gradients, differentiate, fake, operator
from halmoe.torch._options import integer, optional_integer


@operator("plan")
def _plan(
    expert_ids: Tensor, num_experts: int, pad_to: int, capacity: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    made = halmoe.plan(expert_ids, num_experts, pad_to=pad_to, capacity=capacity)
    return made.indices, made.counts, made.offsets


@fake(_plan)
def _(expert_ids: Tensor, experts: int, pad_to: int, capacity: int | None) -> tuple[Tensor, ...]:
    if capacity is None:
        rows = (expert_ids.numel() + experts * (pad_to - 1)) // pad_to * pad_to
    else:
        rows = experts * capacity
    return tuple(expert_ids.new_empty(size, dtype=torch.int32) for size in (rows, experts, experts))


@operator("gather")
def gather_rows(
    x: Tensor, weights: Tensor | None, indices: Tensor, top_k: int, num_tokens: int | None
) -> Tensor:
    return _native.gather(x, (indices, top_k, num_tokens), weights, None)


@operator("scatter")
def scatter_rows(
    routed: Tensor, weights: Tensor | None, indices: Tensor, top_k: int, num_tokens: int | None
) -> Tensor:
    return _native.scatter(routed, (indices, top_k, num_tokens), weights, None)


@operator("scatter_wgrad")
def _scatter_wgrad(
    routed: Tensor, grad: Tensor, indices: Tensor, top_k: int, num_tokens: int | None
) -> Tensor:
    return _native.scatter_wgrad(routed, grad, (indices, top_k, num_tokens), None)


@fake(gather_rows)
def _(x: Tensor, weights: Tensor | None, indices: Tensor, *sizes: Any) -> Tensor:
    return x.new_empty(indices.shape[0], x.shape[1])


@fake(scatter_rows)
def _(routed: Tensor, _weights: Any, indices: Tensor, top_k: int, tokens: int | None) -> Tensor:
    return routed.new_empty(
        indices.shape[0] // top_k if tokens is None else tokens, routed.shape[1]
    )


@fake(_scatter_wgrad)
def _(routed: Tensor, grad: Tensor, indices: Tensor, top_k: int, _tokens: Any) -> Tensor:
    return routed.new_empty(grad.shape[0] * top_k, dtype=torch.float32)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    rows, other, indices, *ctx.sizes = inputs
    # The rows serve the other operand's gradient alone.
    ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, other, indices)


def _gather_backward(ctx: Any, grad: Tensor) -> Gradients:
    x, weights, indices = ctx.saved_tensors
    routing = (indices, *ctx.sizes)
    of_x = scatter_rows(grad, weights, *routing) if ctx.needs_input_grad[0] else None
    of_weights = None if x is None else _scatter_wgrad(grad, x, *routing).view(weights.shape)
    return of_x, of_weights


def _scatter_backward(ctx: Any, grad: Tensor) -> Gradients:
    rows, weights, indices = ctx.saved_tensors
    routing = (indices, *ctx.sizes)
    of_rows = gather_rows(grad, weights, *routing) if ctx.needs_input_grad[0] else None
    of_weights = None if rows is None else _scatter_wgrad(rows, grad, *routing).view(weights.shape)
    return of_rows, of_weights


def _scatter_wgrad_backward(ctx: Any, grad: Tensor) -> Gradients:
    rows, tokens, indices = ctx.saved_tensors
    routing = (indices, *ctx.sizes)
    of_rows = gather_rows(tokens, grad, *routing) if ctx.needs_input_grad[0] else None
    of_tokens = None if rows is None else scatter_rows(rows, grad, *routing)
    return of_rows, of_tokens


differentiate(gather_rows, _save, _gather_backward, is_bilinear=True)
differentiate(scatter_rows, _save, _scatter_backward, is_bilinear=True)
differentiate(_scatter_wgrad, _save, _scatter_wgrad_backward, is_bilinear=True)


def plan(
    expert_ids: Tensor, num_experts: int, *, pad_to: int = 1, capacity: int | None = None
) -> Plan:
    """`halmoe.plan`, with arrays that `torch.compile` can follow."""
    ids = as_indices("plan", "expert_ids", expert_ids)
    indices, counts, offsets = _plan(
        as_rows(ids),
        integer("plan", "num_experts", num_experts),
        integer("plan", "pad_to", pad_to),
        optional_integer("plan", "capacity", capacity),
    )
    return Plan(_SortedArrays(indices, counts, offsets, ids.shape))


def _routing_of(
    operation: str, routing: Plan | Tensor, top_k: int | None, rows: Tensor
) -> tuple[Tensor, int, int | None]:
    top_k = optional_integer(operation, "top_k", top_k)
    if isinstance(routing, Plan):
        indices, top_k, tokens = _as_indices(operation, routing, top_k)
        return indices if isinstance(indices, Tensor) else torch.from_numpy(indices), top_k, tokens
    if top_k is None:
        raise ValueError(f"{operation}: top_k is needed where routing is not a Plan")
    return as_indices(operation, "indices", routing, rows), top_k, None


def _weights_and_axes(
    operation: str, weights: Any, routing: Plan | Tensor, rows: Tensor, **shapes: Sequence[int]
) -> tuple[Tensor | None, Sequence[int]]:
    """The weights as the operators take them, and the tokens' leading axes."""
    if isinstance(routing, Plan):
        shapes["the plan"] = routing._sorted.shape()
    if weights is None:
        return None, token_axes(operation, **shapes)
    weights = as_scores(operation, "weights", weights, rows)
    return as_rows(weights), token_axes(operation, **shapes, weights=weights.shape)


def gather(
    x: Tensor, routing: Plan | Tensor, top_k: int | None = None, *, weights: Tensor | None = None
) -> Tensor:
    """`halmoe.gather`, differentiable in `x` and `weights`."""
    x = as_tensor("gather", "x", x)
    weights, _ = _weights_and_axes("gather", weights, routing, x, x=x.shape)
    return gather_rows(as_rows(x), weights, *_routing_of("gather", routing, top_k, x))


def scatter(
    routed: Tensor,
    routing: Plan | Tensor,
    top_k: int | None = None,
    *,
    weights: Tensor | None = None,
) -> Tensor:
    """`halmoe.scatter`, differentiable in `routed` and `weights`."""
    routed = as_tensor("scatter", "routed", routed)
    weights, axes = _weights_and_axes("scatter", weights, routing, routed)
    indices, top_k, tokens = _routing_of("scatter", routing, top_k, routed)
    sums = scatter_rows(routed, weights, indices, top_k, tokens)
    if isinstance(tokens, Tensor):
        # TorchScript's tracer froze this size in the operator, but follows it here: a trace then
        # fails on another number of tokens, where it would have returned too many rows.
        sums = sums.view(tokens, sums.shape[1])
    return sums.unflatten(0, axes) if axes else sums
