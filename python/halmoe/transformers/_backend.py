"""The forward pass of an experts module."""

from __future__ import annotations

import functools
import os
from typing import Any, NamedTuple

import torch
from torch import Tensor

import halmoe
from halmoe._cuda import are_groups_large
from halmoe.transformers._formula import fused_options


class Projections(NamedTuple):
    """Views of a module's weights, in `moe`'s layout."""

    gate_up: Tensor
    down: Tensor
    gate_up_bias: Tensor | None
    down_bias: Tensor | None


def parameter_names(experts: Any) -> list[str]:
    """In the order of Projections, less the biases that the module lacks."""
    first = "gate_up_proj" if experts.has_gate else "up_proj"
    return [first, "down_proj"] + ([f"{first}_bias", "down_proj_bias"] if experts.has_bias else [])


def projections_of(experts: Any) -> Projections:
    gate_up, down, *biases = [getattr(experts, name) for name in parameter_names(experts)]
    if experts.is_transposed:
        gate_up, down = gate_up.mT, down.mT
    return Projections(gate_up, down, *(biases or (None, None)))


def _without_sentinels(ids: Tensor, num_experts: int) -> Tensor:
    """transformers marks another rank's expert with an id past the last; halmoe uses -1."""
    return ids.masked_fill(ids >= num_experts, -1)


def _operations(
    x: Tensor, *others: Tensor | None, may_have_parameters: bool, is_large: bool
) -> Any:
    """halmoe.torch where PyTorch has to see or multiply, or else the cheaper plain functions."""
    needs_gradient = torch.is_grad_enabled() and (
        may_have_parameters or any(t is not None and t.requires_grad for t in (x, *others))
    )
    is_followed = torch.compiler.is_compiling() or torch.is_autocast_enabled(x.device.type)
    if needs_gradient or is_followed or is_large:
        import halmoe.torch as operators

        return operators
    return halmoe


def _run_in_steps(
    ops: Any, experts: Any, layer: Projections, x: Tensor, ids: Tensor, weights: Tensor
) -> Tensor:
    """Two grouped matmuls, around the module's own functions."""
    plan = ops.plan(ids, layer.down.shape[0])
    offsets = plan.offsets
    # Padding rows take any expert: nothing reads their results.
    expert_of_row = ids.flatten()[plan.indices].clamp(min=0)

    def project(rows: Tensor, matrices: Tensor, bias: Tensor | None) -> Tensor:
        product: Tensor = ops.grouped_mm(rows, matrices.mT, offsets)
        return product if bias is None else product + bias[expert_of_row]

    rows = project(ops.gather(x, plan), layer.gate_up, layer.gate_up_bias)
    rows = experts._apply_gate(rows) if experts.has_gate else experts.act_fn(rows)
    rows = project(rows, layer.down, layer.down_bias)
    if getattr(experts, "has_post_expert_norm", False):
        rows = experts._apply_post_expert_norm(rows, expert_of_row)
    return ops.scatter(rows, plan, weights=weights)


class _InferenceOnly(torch.autograd.Function):
    """Lets a prepared model run outside `no_grad`, and stops a gradient that would be wrong."""

    @staticmethod
    def forward(ctx: Any, packed: halmoe.Experts, x: Tensor, ids: Tensor, weights: Tensor) -> Any:
        return packed(x, ids, weights)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise RuntimeError(
            "halmoe: prepare() packed this model's experts for inference, so no gradient passes "
            "through them. To train it, load the model again and do not prepare it."
        )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run_packed(packed: halmoe.Experts, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    run = functools.partial(_InferenceOnly.apply, packed) if torch.is_grad_enabled() else packed
    return run(x, _without_sentinels(ids, packed.num_experts), weights)


def forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """The names of the arguments are transformers'."""
    x, weights = hidden_states, top_k_weights
    if "_halmoe_packed" in experts.__dict__:
        return _run_packed(experts._halmoe_packed, x, top_k_index, weights)

    layer, options = projections_of(experts), fused_options(experts)
    ids, num_experts = top_k_index, layer.down.shape[0]
    # On a device the layer skips such ids itself, unless it is asked to check them.
    if not x.is_cuda or options is None or os.environ.get("HALMOE_CHECK") == "1":
        ids = _without_sentinels(ids, num_experts)
    is_large = x.is_cuda and are_groups_large(ids.numel(), num_experts)
    # A module's own functions may hold parameters that need a gradient.
    ops = _operations(x, weights, *layer, may_have_parameters=options is None, is_large=is_large)
    if options is None:
        return _run_in_steps(ops, experts, layer, x, ids, weights).to(x.dtype)
    return ops.moe(
        x,
        ids,
        weights,
        layer.gate_up,
        layer.down,
        gate_up_bias=layer.gate_up_bias,
        down_bias=layer.down_bias,
        **options,
    ).to(x.dtype)
