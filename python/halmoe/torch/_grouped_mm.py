"""The grouped matmul and its weight gradient, which are each other's backward pass."""

from __future__ import annotations

from typing import Any

from torch import Tensor

import halmoe
from halmoe.torch._arguments import TensorWeights, as_indices, as_tensor, autocast, stacked
from halmoe.torch._operator import Gradients, differentiate, fake, operator


@operator("grouped_mm")
def _grouped_mm(x: Tensor, w: Tensor, offsets: Tensor) -> Tensor:
    return halmoe.grouped_mm(x, w, offsets)


@operator("grouped_mm_wgrad")
def grouped_mm_wgrad(x: Tensor, grad: Tensor, offsets: Tensor) -> Tensor:
    return halmoe.grouped_mm_wgrad(x, grad, offsets)


@fake(_grouped_mm)
def _(x: Tensor, w: Tensor, offsets: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], w.shape[2])


@fake(grouped_mm_wgrad)
def _(x: Tensor, grad: Tensor, offsets: Tensor) -> Tensor:
    return x.new_empty(offsets.shape[0], x.shape[1], grad.shape[1])


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor], output: Tensor) -> None:
    # Each operand serves the other's gradient alone.
    left, right, offsets = inputs
    needs_left, needs_right = ctx.needs_input_grad[:2]
    ctx.save_for_backward(left if needs_right else None, right if needs_left else None, offsets)
    ctx.is_transposed = right.stride(-2) == 1 and right.stride(-1) != 1


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    x, w, offsets = ctx.saved_tensors
    of_x = None if w is None else _grouped_mm(grad, w.mT, offsets)
    if x is None:
        return of_x, None
    # In the layout of w, so that autograd keeps it without a copy.
    if ctx.is_transposed:
        return of_x, grouped_mm_wgrad(grad, x, offsets).mT
    return of_x, grouped_mm_wgrad(x, grad, offsets)


def _wgrad_backward(ctx: Any, grad: Tensor) -> Gradients:
    left, right, offsets = ctx.saved_tensors
    of_left = None if right is None else _grouped_mm(right, grad.mT, offsets)
    of_right = None if left is None else _grouped_mm(left, grad, offsets)
    return of_left, of_right


differentiate(_grouped_mm, _save, _backward, is_bilinear=True)
differentiate(grouped_mm_wgrad, _save, _wgrad_backward, is_bilinear=True)


def grouped_mm(x: Tensor, w: TensorWeights, offsets: Tensor) -> Tensor:
    """`halmoe.grouped_mm`, differentiable in `x` and `w`."""
    x = as_tensor("grouped_mm", "x", x)
    w = stacked("grouped_mm", "w", w)
    return _grouped_mm(autocast(x), autocast(w), as_indices("grouped_mm", "offsets", offsets, x))
