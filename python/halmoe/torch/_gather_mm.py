"""gather_mm. Its backward pass is made of the other operators, so it differentiates again."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

import halmoe
from halmoe.torch._arguments import as_indices, as_tensor, autocast
from halmoe.torch._grouped_mm import grouped_mm_wgrad
from halmoe.torch._operator import Gradients, differentiate, fake, operator
from halmoe.torch._options import integer
from halmoe.torch._routing import gather, plan


@operator("gather_mm")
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


@fake(_gather_mm)
def _(lhs: Tensor, rhs: Tensor, lhs_indices: Any, rhs_indices: Any, *options: Any) -> Tensor:
    batch = torch.broadcast_shapes(
        _matrix_numbers(lhs, lhs_indices, *options).shape,
        _matrix_numbers(rhs, rhs_indices, *options).shape,
    )
    return lhs.new_empty(*batch, lhs.shape[-2], rhs.shape[-1])


@operator("sum_products")
def _sum_products(first: Tensor, second: Tensor, numbers: Tensor, count: int) -> Tensor:
    """`out[m]` is the sum of `first[b] @ second[b]` where `numbers[b]` is m.

    It stands in for `grouped_mm_wgrad`, which takes neither float64 nor complex numbers: the
    factors of one sum lie side by side along the depth of a single matmul.
    """
    by_matrix = halmoe.plan(numbers, count)
    order, depths = by_matrix.indices, (by_matrix.counts * first.shape[2]).tolist()
    lefts, rights = (factor[order].flatten(0, 1).split(depths) for factor in (first.mT, second))
    out = first.new_empty(count, first.shape[1], second.shape[2])
    for total, left, right in zip(out, lefts, rights, strict=False):
        halmoe.gather_mm(left.mT, right, out=total)
    return out


@fake(_sum_products)
def _(first: Tensor, second: Tensor, numbers: Tensor, count: int) -> Tensor:
    return first.new_empty(count, first.shape[1], second.shape[2])


def _save_factors(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])


def _sum_products_backward(ctx: Any, grad: Tensor) -> Gradients:
    first, second, numbers = ctx.saved_tensors
    return (
        _gather_mm(grad, second.mH, numbers, None, 0, False),
        _gather_mm(first.mH, grad, None, numbers, 0, False),
    )


differentiate(_sum_products, _save_factors, _sum_products_backward, is_bilinear=True)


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
    # Whichever takes less memory is summed: each product's two factors, or its result.
    are_factors_smaller = columns * (rows + depth) < rows * depth
    if grad.dtype == torch.float64 or grad.is_complex():
        if are_factors_smaller:
            # In the operand's layout, so that autograd keeps it without a copy.
            if left.matrices.stride(1) == 1:
                return _sum_products(adjoint[right.numbers].mT, grad.mT, left.numbers, count).mT
            return _sum_products(grad, adjoint[right.numbers], left.numbers, count)
        terms = _gather_mm(grad, adjoint, None, right.numbers, 0, False)
        return terms.new_zeros(count, rows, depth).index_add(0, left.numbers, terms)

    by_matrix = plan(left.numbers.where(right.numbers >= 0, -1), count)
    order, ends = by_matrix.indices, by_matrix.offsets
    if are_factors_smaller:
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


def _backward(ctx: Any, grad: Tensor) -> Gradients:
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
    return of_lhs, of_rhs


differentiate(_gather_mm, _save, _backward, is_bilinear=True)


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
    axis = integer("gather_mm", "num_batch_axes", num_batch_axes)
    return _gather_mm(lhs, rhs, lhs_indices, rhs_indices, axis, bool(flat_indices))
