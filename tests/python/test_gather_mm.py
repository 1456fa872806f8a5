import os

import ml_dtypes
import numpy as np
import pytest
import torch
from reference import restrided

import halmoe

BF16 = ml_dtypes.bfloat16
SAME = [np.float32, np.float16, BF16, np.float64, np.complex64, np.complex128]
DTYPE_PAIRS = [(dtype, dtype) for dtype in SAME] + [(np.float32, np.float16), (np.float32, BF16)]
INDEX_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SIZES = [0, 1, 1, 2, 3, 5, 7, 16, 17, 32, 64, 70]


def is_complex(dtype):
    return np.dtype(dtype).kind == "c"


def random_values(rng, shape, dtype):
    values = rng.standard_normal(shape)
    if is_complex(dtype):
        values = values + 1j * rng.standard_normal(shape)
    return np.asarray(values).astype(dtype)


def in_any_layout(rng, array, filler=np.nan):
    """Often plain or transposed, which the kernels read in place."""
    if array.ndim == 0 or rng.random() < 0.3:
        return array
    if array.ndim >= 2 and rng.random() < 0.3:
        return np.ascontiguousarray(array.swapaxes(-1, -2)).swapaxes(-1, -2)
    return restrided(rng, array, filler, (1, 1, 1, -1, 2))


def random_operand(rng, batch, matrix, dtype, axis, is_flat):
    """An operand and perhaps indices, whose take has a batch shape that broadcasts to `batch`."""
    taken = [size if rng.random() < 0.7 else 1 for size in batch]
    taken = taken[rng.integers(0, len(taken) - axis + 1) if rng.random() < 0.3 else 0 :]
    if rng.random() < 0.3:
        return in_any_layout(rng, random_values(rng, (*taken, *matrix), dtype)), None
    end = len(taken) if is_flat else rng.integers(axis, len(taken) + 1)
    indexed = rng.integers(1, 4, rng.integers(1, 4) if is_flat else 1)
    shape = (*taken[:axis], *indexed, *taken[end:], *matrix)
    indices = np.asarray(rng.integers(0, indexed.prod(), taken[axis:end]), rng.choice(INDEX_TYPES))
    return in_any_layout(rng, random_values(rng, shape, dtype)), in_any_layout(rng, indices, 99)


def take_then_matmul(lhs, rhs, lhs_indices=None, rhs_indices=None, axis=0, is_flat=False):
    def take(operand, indices):
        wide = operand.astype(np.complex128 if is_complex(operand.dtype) else np.float64)
        if indices is None:
            return wide
        if is_flat:
            wide = wide.reshape(np.prod(wide.shape[:-2]), *wide.shape[-2:])
        return np.take(wide, indices.astype(np.int64), axis)

    return take(lhs, lhs_indices) @ take(rhs, rhs_indices)


def assert_close(actual, expected, depth=128):
    assert actual.shape == expected.shape
    rounding = float(ml_dtypes.finfo(actual.dtype).eps)
    summing = min(rounding, np.finfo(np.float32).eps) * depth**0.5
    largest = np.abs(expected).max(initial=0)
    np.testing.assert_allclose(
        actual.astype(expected.dtype), expected, rtol=rounding, atol=summing * largest + rounding**2
    )


@pytest.mark.parametrize(("lhs_type", "rhs_type"), DTYPE_PAIRS)
def test_random_ranks_broadcasts_strides_and_indices(lhs_type, rhs_type):
    rng = np.random.default_rng(0)
    for _ in range(300):
        batch = rng.choice([0, 1, 2, 3], rng.integers(0, 5), p=[0.02, 0.2, 0.4, 0.38]).tolist()
        is_flat = rng.random() < 0.25
        axis = 0 if is_flat else int(rng.integers(0, len(batch) + 1))
        m, k, n = rng.choice(SIZES[:7]), rng.choice(SIZES), rng.choice(SIZES)
        lhs, lhs_indices = random_operand(rng, batch, (m, k), lhs_type, axis, is_flat)
        rhs, rhs_indices = random_operand(rng, batch, (k, n), rhs_type, axis, is_flat)
        arguments = lhs, rhs, lhs_indices, rhs_indices
        expected = take_then_matmul(*arguments, axis, is_flat)
        out = in_any_layout(rng, np.full(expected.shape, np.nan, lhs_type))
        halmoe.gather_mm(*arguments, num_batch_axes=axis, flat_indices=is_flat, out=out)
        assert_close(out, expected)


@pytest.mark.parametrize("dtype", SAME)
@pytest.mark.parametrize(("m", "k", "n"), [(2, 9008, 128), (300, 1100, 530), (1, 32, 9024)])
def test_sizes_past_every_block(dtype, m, k, n):
    rng = np.random.default_rng(0)
    lhs, rhs = random_values(rng, (m, k), dtype), random_values(rng, (k, n), dtype)
    expected = take_then_matmul(lhs, rhs)
    assert_close(halmoe.gather_mm(lhs, rhs), expected, k)
    assert_close(halmoe.gather_mm(lhs, np.asfortranarray(rhs)), expected, k)


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 4, 16, 32, 1),
        (1, 6, 8, 64, 128, 2),
        (2, 8, 8, 32, 64, 2),
        (1, 16, 16, 128, 256, 4),
        (3, 4, 4, 32, 64, 1),
    ],
)
def test_experts_alone_and_with_gate_and_up_stacked(sizes):
    batch, tokens, experts, width, hidden, top_k = sizes
    rng = np.random.default_rng(0)
    x = random_values(rng, (batch, tokens, 1, 1, width), np.float32)
    w = random_values(rng, (2, experts, width, hidden), np.float32)
    ids = rng.integers(0, experts, (batch, tokens, top_k), np.uint16)
    stacked = halmoe.gather_mm(x, w, rhs_indices=ids, num_batch_axes=1)
    assert stacked.shape == (2, batch, tokens, top_k, 1, hidden)
    assert_close(stacked, take_then_matmul(x, w, None, ids, axis=1))
    assert_close(halmoe.gather_mm(x, w[1], rhs_indices=ids), take_then_matmul(x, w[1], None, ids))


def test_more_products_than_are_listed_at_once():
    count = 2**20 + 3
    x = np.arange(count, dtype=np.float32).reshape(-1, 1, 1)
    ids = (np.arange(count) % 3).astype(np.uint8)
    w = np.float32([1, 2, 4]).reshape(3, 1, 1)
    assert np.array_equal(halmoe.gather_mm(x, w, rhs_indices=ids), x * w[ids])


def test_a_lazily_conjugated_tensor():
    lhs, rhs = torch.randn(2, 3, 3, dtype=torch.complex64)
    assert torch.allclose(halmoe.gather_mm(lhs, rhs.mH), lhs @ rhs.mH, atol=1e-5)


@pytest.mark.skipif(not os.environ.get("HALMOE_TEST_PEERS"), reason="set HALMOE_TEST_PEERS=1")
def test_flat_indices_agree_with_mlx():
    import mlx.core as mx

    rng = np.random.default_rng(0)
    for _ in range(500):
        batch = rng.integers(1, 4, rng.integers(0, 4)).tolist()
        m, k, n = rng.choice(SIZES[1:], 3)
        lhs, lhs_indices = random_operand(rng, batch, (m, k), np.float32, 0, True)
        rhs, rhs_indices = random_operand(rng, batch, (k, n), np.float32, 0, True)
        arguments = lhs, rhs, lhs_indices, rhs_indices
        theirs = mx.gather_mm(*[None if a is None else mx.array(a.copy()) for a in arguments])
        ours = halmoe.gather_mm(*arguments, flat_indices=True)
        assert_close(ours, np.asarray(theirs, np.float64))
