"""The linear layer, on float, quantised or packed weights."""

from __future__ import annotations

from typing import Any, get_args

from torch import Tensor

from halmoe import _native
from halmoe._types import Precision
from halmoe.torch._arguments import as_indices, as_optional_tensor, as_tensor, autocast
from halmoe.torch._frozen import AnyWeights, as_weights, is_frozen, resolved
from halmoe.torch._modes import needs_operators
from halmoe.torch._operator import (
    Gradients,
    aligned,
    differentiate,
    fake,
    new_gradients,
    operator,
    spread_gradients,
)
from halmoe.torch._options import choice

_INPUTS = "Tensor x, Tensor w, Tensor? bias, Tensor? expert_ids, str? precision"
_DIFFERENTIABLE = 3
_PRECISIONS = get_args(Precision)


def _native_arguments(
    x: Tensor, w: Tensor, bias: Tensor | None, ids: Tensor | None, precision: str | None
) -> tuple[Any, ...]:
    return x, resolved(w), ids, bias, precision


@operator("linear", f"({_INPUTS}, SymInt columns) -> Tensor")
def _linear(*arguments: Any) -> Tensor:
    return _native.linear(_native_arguments(*arguments[:-1]), None)


@fake(_linear)
def _(x: Tensor, w: Tensor, bias: Any, ids: Tensor | None, precision: Any, columns: int) -> Tensor:
    return x.new_empty((*(x.shape[:-1] if ids is None else ids.shape), columns))


@operator("linear_backward", f"({_INPUTS}, Tensor grad, bool[] is_wanted) -> Tensor[]")
def _linear_backward(*arguments: Any) -> list[Tensor]:
    """The wanted gradients, each in its input's layout."""
    *inputs, grad, is_wanted = arguments
    gradients = new_gradients(inputs[:_DIFFERENTIABLE], is_wanted)
    _native.linear_backward(_native_arguments(*inputs), grad, gradients)
    return [gradient for gradient in gradients if gradient is not None]


@fake(_linear_backward)
def _(*arguments: Any) -> list[Tensor]:
    gradients = new_gradients(arguments[:_DIFFERENTIABLE], arguments[-1])
    return [gradient for gradient in gradients if gradient is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.precision, _ = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    is_wanted = list(ctx.needs_input_grad[:_DIFFERENTIABLE])
    gradients = _linear_backward(*ctx.saved_tensors, ctx.precision, grad, is_wanted)
    return spread_gradients(gradients, is_wanted)


differentiate(_linear, _save, _backward)


def linear(
    x: Tensor,
    w: AnyWeights,
    expert_ids: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    precision: Precision | None = None,
) -> Tensor:
    """`halmoe.linear`, differentiable once in `x`, in `bias`, and in `w` if that is a tensor.

    Autocast changes the type of `x`, and so of the result; the weights are read as they are.
    """
    x = autocast(as_tensor("linear", "x", x))
    ids = None if expert_ids is None else as_indices("linear", "expert_ids", expert_ids, x)
    bias = as_optional_tensor("linear", "bias", bias)
    # Decoding calls this for every dense layer, and the dispatcher would cost more than the checks.
    if is_frozen(w) and not needs_operators(x, ids, bias):
        return _native.linear((aligned(x), w, aligned(ids), aligned(bias), precision), None)
    weights, shape = as_weights("linear", "w", w, x)
    if precision is not None:
        choice("linear", "precision", precision, _PRECISIONS)
    return _linear(x, weights, bias, ids, precision, shape[-2] if len(shape) > 1 else 0)
