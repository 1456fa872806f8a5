"""gather_mm. Its backward pass is made of the other operators, so it differentiates again."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

import halmoe
from halmoe.torch._arguments import as_indices, as_tensor, autocast
from halmoe.torch._grouped_mm import grouped_mm_wgrad
from halmoe.torch._routing import gather, plan


@torch.library.custom_op("halmoe::gather_mm", mutates_args=())
def _gather_mm(
    lhs: Tensor,
    rhs: Tensor,
    lhs_indices: Tensor | None,
    rhs_indices: Tensor | None,
    axis: int,
    is_flat: bool,
) -> Tensor:
    return halmoe.gather_mm(
        lhs, rhs, lhs_indices, rhs_indices, num_batch_axes=axis, flat_indices=is_flat
    )


def _matrix_numbers(operand: Tensor, indices: Tensor | None, axis: int, is_flat: bool) -> Tensor:
    """The operand after its `take`, with each matrix replaced by its row-major number.

    On a device, where indices are not checked, a bad one gives -1.
    """
    batch = operand.shape[:-2]
    numbers = torch.arange(math.prod(batch), device=operand.device).view(batch)
    if indices is None:
        return numbers
    numbers, indices = numbers.flatten() if is_flat else numbers, indices.long()
    before, entries, after = numbers.shape[:axis], numbers.shape[axis], numbers.shape[axis + 1 :]
    if operand.is_cuda:
        numbers = torch.cat([numbers, numbers.new_full((*before, 1, *after), -1)], axis)
        indices = indices.where((indices >= 0) & (indices < entries), entries)
    return numbers.index_select(axis, indices.flatten()).view((*before, *indices.shape, *after))


@_gather_mm.register_fake
def _(lhs: Tensor, rhs: Tensor, lhs_indices: Any, rhs_indices: Any, *options: Any) -> Tensor:
    batch = torch.broadcast_shapes(
        _matrix_numbers(lhs, lhs_indices, *options).shape,
        _matrix_numbers(rhs, rhs_indices, *options).shape,
    )
    return lhs.new_empty(*batch, lhs.shape[-2], rhs.shape[-1])


class _Operand(NamedTuple):
    matrices: Tensor  # [count, rows, columns]
    numbers: Tensor  # [B]: the matrix that each product took.
    is_in_order: bool  # Product b took matrix b.

    def transposed(self) -> _Operand:
        return _Operand(self.matrices.mT, self.numbers, self.is_in_order)


def _left_gradient(left: _Operand, right: _Operand, grad: Tensor) -> Tensor:
    """For each matrix of `left`, the sum of grad[b] @ right[b]^H over the products that took it."""
    count, rows, depth = left.matrices.shape
    products, _, columns = grad.shape
    adjoint = right.matrices.mH.resolve_conj()
    if left.is_in_order:
        return _gather_mm(grad, adjoint, None, right.numbers, 0, False)
    if grad.dtype == torch.float64 or grad.is_complex():
        terms = _gather_mm(grad, adjoint, None, right.numbers, 0, False)
        return terms.new_zeros(count, rows, depth).index_add(0, left.numbers, terms)

    by_matrix = plan(left.numbers.where(right.numbers >= 0, -1), count)
    order, ends = by_matrix.indices, by_matrix.offsets
    # Whichever takes less memory: each product's two factors, or its result.
    if columns * (rows + depth) < rows * depth:
        first, second = grad.mT[order], adjoint[right.numbers[order]].to(grad.dtype)
        factors, ends = (first.flatten(0, 1), second.flatten(0, 1)), ends.long() * columns
        # In the operand's layout, so that autograd keeps it without a copy.
        if left.matrices.stride(1) == 1:
            return grouped_mm_wgrad(factors[1], factors[0], ends).mT
        return grouped_mm_wgrad(*factors, ends)
    terms = _gather_mm(grad.float(), adjoint, None, right.numbers, 0, False)
    in_order = gather(terms.flatten(1), by_matrix)
    return grouped_mm_wgrad(terms.new_ones(products, 1), in_order, ends).view(count, rows, depth)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    lhs, rhs, lhs_indices, rhs_indices = ctx.saved_tensors
    batch = grad.shape[:-2]

    def stack_of(tensor: Tensor) -> Tensor:
        return tensor.reshape(math.prod(tensor.shape[:-2]), *tensor.shape[-2:])

    def operand_of(tensor: Tensor, indices: Tensor | None) -> _Operand:
        numbers = _matrix_numbers(tensor, indices, *ctx.options).expand(batch).flatten()
        matrices = stack_of(tensor)
        return _Operand(
            matrices, numbers, indices is None and matrices.shape[0] == numbers.shape[0]
        )

    left, right = operand_of(lhs, lhs_indices), operand_of(rhs, rhs_indices)
    of_lhs = of_rhs = None
    if ctx.needs_input_grad[0]:
        of_lhs = _left_gradient(left, right, stack_of(grad)).reshape(lhs.shape)
    if ctx.needs_input_grad[1]:
        transposed = _left_gradient(right.transposed(), left.transposed(), stack_of(grad).mT)
        of_rhs = transposed.mT.reshape(rhs.shape)
    return of_lhs, of_rhs, None, None, None, None


_gather_mm.register_autograd(_backward, setup_context=_save)


def gather_mm(
    lhs: Tensor,
    rhs: Tensor,
    lhs_indices: Tensor | None = None,
    rhs_indices: Tensor | None = None,
    *,
    num_batch_axes: int = 0,
    flat_indices: bool = False,
) -> Tensor:
    """`halmoe.gather_mm`, differentiable in both operands.

    A matrix that several products take, by index or by broadcasting, gets the sum of their
    gradients.
    """
    lhs = autocast(as_tensor("gather_mm", "lhs", lhs))
    rhs = autocast(as_tensor("gather_mm", "rhs", rhs))
    if lhs_indices is not None:
        lhs_indices = as_indices("gather_mm", "lhs_indices", lhs_indices, lhs)
    if rhs_indices is not None:
        rhs_indices = as_indices("gather_mm", "rhs_indices", rhs_indices, lhs)
    return _gather_mm(lhs, rhs, lhs_indices, rhs_indices, num_batch_axes, bool(flat_indices))
