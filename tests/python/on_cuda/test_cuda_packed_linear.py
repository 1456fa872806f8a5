"""`linear` on packed weights on CUDA."""

import numpy as np
import pytest
import reference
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
from quantized_cases import KINDS, PLANES, from_planes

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


@pytest.mark.parametrize("cache_slots", [None, 1])
@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("mxfp4", {}),
        ("fp8", {"block": (1, 128)}),
        ("int4", {"group": 128}),
        ("int4", {"has_zeros": True}),
        ("int8", {"dtype": np.float32}),
    ],
    ids=str,
)
def test_bfloat16_is_right_for_rows_of_any_size(format, options, cache_slots):
    rng = np.random.default_rng(0)
    draw, values_of = PLANES[format]
    codes, scales, *rest = draw(rng, (3, 100, 1024), **options)
    powers = rng.integers(-95, 112, (3, 100, 1))
    larger = scales + powers if scales.dtype == np.uint8 else scales.astype(float) * 2.0**powers
    planes = codes, larger.astype(scales.dtype), *rest
    stored, values = from_planes(format, planes), torch.from_numpy(values_of(*planes)).to(DEVICE)
    sizes = torch.from_numpy(2.0 ** powers[..., 0]).to(DEVICE)
    stack = halmoe.PackedWeights(stored, device=DEVICE, cache_slots=cache_slots)
    one = halmoe.PackedWeights(stored[2], device=DEVICE, batch_invariant=False)
    for tokens in (1, 20, 400):
        x = torch.randn(tokens, 1024, device=DEVICE).to(BF16)
        ids = torch.randint(3, (tokens, 1), device=DEVICE)
        for actual, exact, size in (
            (halmoe.linear(x, stack, ids), exact_linear(x, values, ids), sizes[ids]),
            (halmoe.linear(x, one), exact_linear(x, values[2]), sizes[2]),
        ):
            assert reference.relative_error(actual / size, exact / size) < 6e-3, tokens


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [2.0**-105, 2.0**110])
def test_bfloat16_is_right_for_activations_of_any_size(kind, size):
    stored, values = matrices(kind, (3, 100, 768))
    x = torch.randn(30, 768, device=DEVICE).to(BF16)
    actual = halmoe.linear(x * size, halmoe.PackedWeights(stored[0], device=DEVICE))
    assert_within_bound(actual / size, exact_linear(x, values[0]))


@pytest.mark.parametrize("tokens", [2, 75])
def test_ragged_linear(tokens):
    layer = Layer("q8_0", 6, 160, 96)
    x, ids, _ = layer.ragged_batch(tokens)
    w = halmoe.PackedWeights(layer.gate_up, device=DEVICE)
    assert_within_bound(halmoe.linear(x, w, ids), exact_linear(x, layer.values[0], ids))
