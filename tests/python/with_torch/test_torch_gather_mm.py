from functools import partial

import pytest
import torch
from gradient_checks import assert_same_gradients
from reference import FLOATS

import halmoe.torch as ht

DTYPES = [(dtype, dtype) for dtype in (*FLOATS, torch.float64, torch.complex64, torch.complex128)]
DTYPES.append((torch.float32, torch.bfloat16))
IDS = torch.tensor([[0, 0], [2, 0], [3, 2]])  # Nothing takes matrix 1.

#: The two shapes, the two index arrays, and the options.
CASES = {
    "experts": ((3, 1, 1, 9), (4, 9, 7), None, IDS, {}),
    "experts on the left": ((4, 7, 9), (3, 1, 9, 1), IDS, None, {}),
    "both indexed": ((4, 5, 9), (4, 9, 7), IDS[:, :1], IDS[1].to(torch.uint16), {}),
    "batch axis": ((3, 1, 2, 9), (2, 4, 9, 7), None, IDS, {"num_batch_axes": 1}),
    "axis after the indexed one": ((2, 9), (4, 2, 9, 7), None, IDS, {}),
    "flat": ((2, 2, 2, 9), (2, 3, 9, 7), IDS, IDS + 2, {"flat_indices": True}),
    "one index": ((5, 9), (4, 9, 7), None, torch.tensor(2), {}),
    "batched": ((3, 5, 9), (3, 9, 7), None, None, {}),
    "broadcast": ((3, 1, 5, 9), (2, 9, 7), None, None, {}),
    "no products": ((0, 1, 1, 9), (4, 9, 7), None, IDS[:0], {}),
    "no depth": ((3, 1, 1, 0), (4, 0, 7), None, IDS, {}),
}


def take(operand, indices, num_batch_axes=0, flat_indices=False):
    if indices is None:
        return operand
    operand = operand.flatten(0, -3) if flat_indices else operand
    return operand[(slice(None),) * num_batch_axes + (indices.long(),)]


@pytest.mark.parametrize("case", CASES)
def test_gradients(case):
    lhs_shape, rhs_shape, lhs_indices, rhs_indices, options = CASES[case]
    ours = partial(ht.gather_mm, lhs_indices=lhs_indices, rhs_indices=rhs_indices, **options)

    def plain(lhs, rhs):
        return take(lhs, lhs_indices, **options) @ take(rhs, rhs_indices, **options)

    for lhs_dtype, rhs_dtype in DTYPES:
        lhs, rhs = torch.randn(lhs_shape, dtype=lhs_dtype), torch.randn(rhs_shape, dtype=rhs_dtype)
        assert_same_gradients(ours, plain, {"lhs": lhs, "rhs": rhs})


@pytest.mark.parametrize("size", [1, 8])
def test_half_gradients_accumulate_in_float32(size):
    rhs = torch.ones(1, size, size, dtype=torch.bfloat16, requires_grad=True)
    lhs = torch.ones(1, 1, size, dtype=torch.bfloat16)
    ht.gather_mm(lhs, rhs, None, [0] * 1000).sum().backward()
    assert (rhs.grad == 1000).all()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_second_derivative(dtype):
    operands = [torch.randn(shape, dtype=dtype).requires_grad_() for shape in [(2, 3), (4, 3, 2)]]
    assert torch.autograd.gradgradcheck(partial(ht.gather_mm, rhs_indices=IDS[1]), operands)
