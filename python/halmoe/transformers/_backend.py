"""The forward pass of an experts module."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor

import halmoe
import halmoe.torch
from halmoe._cuda import are_groups_large
from halmoe.torch._modes import is_followed, is_ordinary, needs_operators
from halmoe.transformers._formula import fused_options
from halmoe.transformers._packed import run_packed, without_sentinels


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


def _align(experts: Any) -> None:
    """Moves a parameter that a mapped file left at an odd address, which no kernel can read."""
    for name in parameter_names(experts):
        weight = experts._parameters.get(name)
        if type(weight) is torch.nn.Parameter and weight.data_ptr() % weight.element_size():
            with torch.inference_mode(weight.is_inference()):
                weight.data = weight.data.clone()


def _run_in_steps(
    ops: Any, experts: Any, layer: Projections, x: Tensor, ids: Tensor, weights: Tensor
) -> Tensor:
    """Two grouped matmuls, around the module's own functions."""
    plan = ops.plan(ids, layer.down.shape[0])
    offsets = plan.offsets
    # Padding rows take any expert: nothing reads their results.
    expert_of_row = ids.flatten()[plan.indices].clamp(min=0)

    def project(rows: Tensor, matrices: Tensor, bias: Tensor | None) -> Tensor:
        # Only float32 rows may meet weights of another dtype.
        if rows.dtype not in (matrices.dtype, torch.float32):
            rows = rows.float()
        product: Tensor = ops.grouped_mm(rows, matrices.mT, offsets)
        return product if bias is None else product + bias[expert_of_row]

    rows = project(ops.gather(x, plan), layer.gate_up, layer.gate_up_bias)
    rows = experts._apply_gate(rows) if experts.has_gate else experts.act_fn(rows)
    rows = project(rows, layer.down, layer.down_bias)
    if getattr(experts, "has_post_expert_norm", False):
        if hasattr(experts, "_apply_post_expert_norm"):
            rows = experts._apply_post_expert_norm(rows, expert_of_row)
        else:  # Until transformers 5.25.
            rows = experts.post_expert_norm(rows)
    return ops.scatter(rows, plan, weights=weights)


def _subclasses_in(experts: Any, *inputs: Tensor) -> list[str]:
    """The classes of tensors that PyTorch's own tracers did not make."""
    kinds = {type(t) for t in (*inputs, *experts.parameters()) if not is_ordinary(t)}
    kinds -= {Tensor, torch.nn.Parameter}
    return sorted(k.__name__ for k in kinds if not k.__module__.startswith("torch._subclasses"))


def _run(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    if "_halmoe_packed" in experts.__dict__:
        return run_packed(experts, x, ids, weights)

    if not is_followed():
        _align(experts)
    layer, options = projections_of(experts), fused_options(experts)
    num_experts = layer.down.shape[0]
    # On a device the layer skips such ids itself, unless it is asked to check them.
    if not x.is_cuda or options is None or os.environ.get("HALMOE_CHECK") == "1":
        ids = without_sentinels(ids, num_experts)
    is_plain = not (
        needs_operators(x, ids, weights, *layer)
        or torch.is_autocast_enabled(x.device.type)
        or (x.is_cuda and are_groups_large(ids.numel(), num_experts))
        # A module's own functions may hold parameters that need a gradient, or return a subclass.
        or (options is None and (torch.is_grad_enabled() or _subclasses_in(experts)))
    )
    ops: Any = halmoe if is_plain else halmoe.torch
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


def forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    """The names of the arguments are transformers'."""
    try:
        return _run(experts, hidden_states, top_k_index, top_k_weights)
    except (NotImplementedError, TypeError, AssertionError) as error:
        # These are the ways in which subclasses say that they do not know an operator.
        if names := _subclasses_in(experts, hidden_states, top_k_index, top_k_weights):
            raise TypeError(
                f"halmoe: the experts cannot run on a {' and a '.join(names)}. Pass ordinary "
                f"tensors, or choose another experts_implementation. ({error})"
            ) from error
        raise
