"""The fused expert layer. Beyond its inputs, it keeps the pre-activations alone."""

from __future__ import annotations

from typing import Any, get_args

import torch
from torch import Tensor

from halmoe import _native
from halmoe._types import Activation, Gating, Precision
from halmoe.torch import _cuda_layer
from halmoe.torch._arguments import (
    TensorWeights,
    as_indices,
    as_optional_tensor,
    as_rows,
    as_scores,
    as_tensor,
    autocast,
    stacked,
    token_axes,
)
from halmoe.torch._modes import needs_gradient
from halmoe.torch._operator import Gradients, differentiate, fake, operator
from halmoe.torch._options import choice, optional_number

#: The differentiable tensors lead both operators' arguments, and the options end them.
_INPUTS = (
    "Tensor x, Tensor weights, Tensor gate_up, Tensor down, Tensor? up, Tensor? gate_up_bias, "
    "Tensor? down_bias"
)
_OPTIONS = "str gating, str activation, float? alpha, float? limit, str? precision=None"
_DIFFERENTIABLE = _INPUTS.count("Tensor")
_GATINGS, _ACTIVATIONS, _PRECISIONS = get_args(Gating), get_args(Activation), get_args(Precision)


def _split(arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    return arguments[:_DIFFERENTIABLE], arguments[_DIFFERENTIABLE:]


def _new_pre_activations(arguments: tuple[Any, ...]) -> Tensor:
    (x, _, _, down, *_), (ids, _, keep, gating, *_) = _split(arguments)
    expert_width = down.shape[2] if down.dim() == 3 else 0
    shape = (ids.numel() if keep else 0, expert_width * (1 if gating == "none" else 2))
    # A pre-activation may overflow float16 where the result and its gradients do not.
    return x.new_empty(shape, dtype=torch.float32 if x.dtype == torch.float16 else x.dtype)


def _new_gradients(arguments: tuple[Any, ...]) -> tuple[Tensor | None, ...]:
    inputs, (is_wanted, *_) = _split(arguments)
    pairs = zip(inputs, is_wanted, strict=True)
    return tuple(torch.empty_like(tensor) if wanted else None for tensor, wanted in pairs)


@operator(
    "moe",
    f"({_INPUTS}, Tensor expert_ids, Tensor? addend, bool keep, {_OPTIONS}) -> (Tensor, Tensor)",
)
def _moe(*arguments: Any) -> tuple[Tensor, Tensor]:
    """The result, and the pre-activations, which have no rows unless `keep`."""
    (x, weights, *parameters), (ids, addend, keep, *options) = _split(arguments)
    kept = _new_pre_activations(arguments)
    layer = (*parameters, *options)
    if x.is_cuda and not keep and _cuda_layer.suits_tensor_cores(layer, x, ids):
        return _cuda_layer.on_tensor_cores(layer, x, ids, weights, addend), kept
    return _native.moe(layer, (x, ids, weights, addend, None), kept if keep else None), kept


@fake(_moe)
def _(*arguments: Any) -> tuple[Tensor, Tensor]:
    x = arguments[0]
    return x.new_empty(x.shape), _new_pre_activations(arguments)


@operator(
    "moe_backward",
    f"({_INPUTS}, bool[] is_wanted, Tensor expert_ids, Tensor pre_activations, "
    f"Tensor grad, {_OPTIONS}) -> Tensor[]",
)
def _moe_backward(*arguments: Any) -> list[Tensor]:
    """The wanted gradients, each in its input's layout."""
    (x, weights, *parameters), (_, ids, kept, grad, *options) = _split(arguments)
    if kept.shape[0] != ids.numel():
        # The forward pass saw no need of a gradient: vmap hid it, or it was traced under no_grad.
        kept = _moe(x, weights, *parameters, ids, None, True, *options)[1]
    gradients = _new_gradients(arguments)
    _native.moe_backward((*parameters, *options), (x, ids, weights, kept, grad), gradients)
    return [gradient for gradient in gradients if gradient is not None]


@fake(_moe_backward)
def _(*arguments: Any) -> list[Tensor]:
    return [gradient for gradient in _new_gradients(arguments) if gradient is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[: _DIFFERENTIABLE + 1], output[1])
    _, (_, _, _, *ctx.options) = _split(inputs)
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    *inputs, expert_ids, kept = ctx.saved_tensors
    is_wanted = list(ctx.needs_input_grad[:_DIFFERENTIABLE])
    gradients = []
    if any(is_wanted):
        gradients = _moe_backward(*inputs, is_wanted, expert_ids, kept, grad, *ctx.options)
    remaining = iter(gradients)
    of_inputs = [next(remaining, None) if wanted else None for wanted in is_wanted]
    of_addend = grad if ctx.needs_input_grad[_DIFFERENTIABLE + 1] else None
    return *of_inputs, None, of_addend


differentiate(_moe, _save, _backward)


def moe(
    x: Tensor,
    expert_ids: Tensor,
    weights: Tensor,
    gate_up: TensorWeights,
    down: TensorWeights,
    *,
    up: TensorWeights | None = None,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gating: Gating = "concat",
    activation: Activation = "silu",
    alpha: float | None = None,
    limit: float | None = None,
    precision: Precision | None = None,
    addend: Tensor | None = None,
) -> Tensor:
    """`halmoe.moe`, differentiable once in every float tensor.

    Only the gradients that are required are computed. Autocast changes the type of `x`, and so of
    the result; the experts are read as they are.
    """
    x = autocast(as_tensor("moe", "x", x))
    ids = as_indices("moe", "expert_ids", expert_ids, x)
    weights = as_scores("moe", "weights", weights, x)
    addend = as_optional_tensor("moe", "addend", addend)
    addend_shape = () if addend is None else addend.shape
    token_axes("moe", x=x.shape, expert_ids=ids.shape, weights=weights.shape, addend=addend_shape)
    ids, addend = as_rows(ids), None if addend is None else as_rows(addend)
    inputs = (
        as_rows(x),
        as_rows(weights),
        stacked("moe", "gate_up", gate_up),
        stacked("moe", "down", down),
        None if up is None else stacked("moe", "up", up),
        as_optional_tensor("moe", "gate_up_bias", gate_up_bias),
        as_optional_tensor("moe", "down_bias", down_bias),
    )
    options = (
        choice("moe", "gating", gating, _GATINGS),
        choice("moe", "activation", activation, _ACTIVATIONS),
        optional_number("moe", "alpha", alpha),
        optional_number("moe", "limit", limit),
        None if precision is None else choice("moe", "precision", precision, _PRECISIONS),
    )
    # TorchScript checks that a second trace, under no_grad, gives the same graph.
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined]
    keep = needs_gradient(*inputs) and (x.is_cuda or not is_traced)
    # Under vmap, a tensor does not say whether it needs a gradient.
    if x.is_cuda and (keep or torch._C._are_functorch_transforms_active()):
        rows, weights, *parameters = inputs
        out = _cuda_layer.differentiable((*parameters, *options), rows, ids, weights, addend)
    else:
        out = _moe(*inputs, ids, addend, keep, *options)[0]
    return out.view_as(x) if x.dim() > 2 else out
