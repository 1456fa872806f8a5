"""The fused expert layer. Beyond its inputs, it keeps the pre-activations alone."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from halmoe import _native
from halmoe._types import Activation, Gating
from halmoe.torch import _cuda_layer
from halmoe.torch._arguments import (
    TensorWeights,
    as_indices,
    as_optional_tensor,
    as_tensor,
    autocast,
    needs_gradient,
    stacked,
)

#: The differentiable tensors lead both operators' arguments, and the options end them.
_INPUTS = (
    "Tensor x, Tensor weights, Tensor gate_up, Tensor down, Tensor? up, Tensor? gate_up_bias, "
    "Tensor? down_bias"
)
_OPTIONS = "str gating, str activation, float? alpha, float? limit"
_DIFFERENTIABLE = _INPUTS.count("Tensor")


def _split(arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    return arguments[:_DIFFERENTIABLE], arguments[_DIFFERENTIABLE:]


def _new_pre_activations(arguments: tuple[Any, ...]) -> Tensor:
    (x, _, _, down, *_), (ids, _, keep, gating, *_) = _split(arguments)
    expert_width = down.shape[2] if down.dim() == 3 else 0
    return x.new_empty(ids.numel() if keep else 0, expert_width * (1 if gating == "none" else 2))


def _new_gradients(arguments: tuple[Any, ...]) -> tuple[Tensor | None, ...]:
    inputs, (is_wanted, *_) = _split(arguments)
    pairs = zip(inputs, is_wanted, strict=True)
    return tuple(torch.empty_like(tensor) if wanted else None for tensor, wanted in pairs)


@torch.library.custom_op(
    "halmoe::moe",
    mutates_args=(),
    schema=f"({_INPUTS}, Tensor expert_ids, Tensor? addend, bool keep, {_OPTIONS}) "
    "-> (Tensor, Tensor)",
)
def _moe(*arguments: Any) -> tuple[Tensor, Tensor]:
    """The result, and the pre-activations, which have no rows unless `keep`."""
    (x, weights, *parameters), (ids, addend, keep, *options) = _split(arguments)
    kept = _new_pre_activations(arguments)
    layer = (*parameters, *options)
    if x.is_cuda and not keep and _cuda_layer.suits_tensor_cores(layer, x, ids):
        return _cuda_layer.on_tensor_cores(layer, x, ids, weights, addend), kept
    return _native.moe(layer, (x, ids, weights, addend, None), kept if keep else None), kept


@_moe.register_fake
def _(*arguments: Any) -> tuple[Tensor, Tensor]:
    x = arguments[0]
    return x.new_empty(x.shape), _new_pre_activations(arguments)


@torch.library.custom_op(
    "halmoe::moe_backward",
    mutates_args=(),
    schema=f"({_INPUTS}, bool[] is_wanted, Tensor expert_ids, Tensor pre_activations, "
    f"Tensor grad, {_OPTIONS}) -> Tensor[]",
)
def _moe_backward(*arguments: Any) -> list[Tensor]:
    """The wanted gradients, each in its input's layout."""
    (x, weights, *parameters), (_, ids, kept, grad, *options) = _split(arguments)
    gradients = _new_gradients(arguments)
    _native.moe_backward((*parameters, *options), (x, ids, weights, kept, grad), gradients)
    return [gradient for gradient in gradients if gradient is not None]


@_moe_backward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    return [gradient for gradient in _new_gradients(arguments) if gradient is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[: _DIFFERENTIABLE + 1], output[1])
    ctx.options = inputs[-4:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad: Tensor | None, _unused: None) -> tuple[Tensor | None, ...]:
    *inputs, expert_ids, kept = ctx.saved_tensors
    is_wanted = list(ctx.needs_input_grad[:_DIFFERENTIABLE])
    gradients = []
    if grad is not None and any(is_wanted):
        gradients = _moe_backward(*inputs, is_wanted, expert_ids, kept, grad, *ctx.options)
    remaining = iter(gradients)
    of_inputs = [next(remaining, None) if wanted else None for wanted in is_wanted]
    of_addend = grad if ctx.needs_input_grad[_DIFFERENTIABLE + 1] else None
    return *of_inputs, None, of_addend, *[None] * 5


_moe.register_autograd(_backward, setup_context=_save)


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
    addend: Tensor | None = None,
) -> Tensor:
    """`halmoe.moe`, differentiable once in every float tensor.

    Only the gradients that are required are computed. Autocast changes the type of `x`, and so of
    the result; the experts are read as they are.
    """
    inputs = (
        autocast(as_tensor("moe", "x", x)),
        as_tensor("moe", "weights", weights),
        stacked("moe", "gate_up", gate_up),
        stacked("moe", "down", down),
        None if up is None else stacked("moe", "up", up),
        as_optional_tensor("moe", "gate_up_bias", gate_up_bias),
        as_optional_tensor("moe", "down_bias", down_bias),
    )
    addend = as_optional_tensor("moe", "addend", addend)
    ids = as_indices("moe", "expert_ids", expert_ids, x)
    options = (gating, activation, alpha, limit)
    keep = needs_gradient(*inputs)
    if keep and x.is_cuda:
        return _cuda_layer.differentiable((*inputs[2:], *options), inputs[0], ids, weights, addend)
    return _moe(*inputs, ids, addend, keep, *options)[0]
