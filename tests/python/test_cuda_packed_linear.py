"""`linear` on packed weights on CUDA."""

import pytest
import torch
from device_layers import (
    ALL_KINDS,
    BF16,
    F16,
    F32,
    Layer,
    assert_within_bound,
    exact_linear,
    matrices,
)
from on_device import DEVICE, needs_device

import halmoe
import halmoe.torch

pytestmark = needs_device


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_linear(kind):
    stored, values = matrices(kind, (3, 100, 768))
    one = halmoe.PackedWeights(stored[1], device=DEVICE, batch_invariant=False)
    stack = halmoe.PackedWeights(stored, device=DEVICE)
    bias = torch.randn(3, 100, device=DEVICE)
    for tokens, dtype in ((1, BF16), (5, F32), (30, F16), (700, BF16)):
        x = torch.randn(tokens, 2, 768, device=DEVICE).to(dtype)
        ids = torch.randint(-1, 3, (tokens, 2), device=DEVICE)
        ids[0, 0] = 2
        for w in (one, stored[1].to(DEVICE)):
            assert_within_bound(halmoe.linear(x, w), exact_linear(x, values[1]), w)
        exact = exact_linear(x[:, 0], values[1], bias=bias[1])
        assert_within_bound(halmoe.linear(x[:, 0], one, bias=bias[1]), exact)
        for rows in (x, x[:, 0]):
            exact = exact_linear(rows, values, ids, bias)
            assert_within_bound(halmoe.linear(rows, stack, ids, bias=bias), exact, rows.shape)


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_a_few_rows_of_a_deep_matrix(kind):
    stored, values = matrices(kind, (1, 100, 3072))
    w = halmoe.PackedWeights(stored[0], device=DEVICE, batch_invariant=False)
    for rows, dtype in ((1, BF16), (2, BF16), (1, F16), (2, F32), (3, BF16)):
        x = torch.randn(rows, 4000, device=DEVICE).to(dtype)[:, 3:3075]
        for bias in (None, torch.randn(100, device=DEVICE)):
            exact = exact_linear(x, values[0], bias=bias)
            assert_within_bound(halmoe.linear(x, w, bias=bias), exact, rows)


@pytest.mark.parametrize("tokens", [2, 75])
def test_ragged_linear(tokens):
    layer = Layer("q8_0", 6, 160, 96)
    x, ids, _ = layer.ragged_batch(tokens)
    w = halmoe.PackedWeights(layer.gate_up, device=DEVICE)
    assert_within_bound(halmoe.linear(x, w, ids), exact_linear(x, layer.values[0], ids))
