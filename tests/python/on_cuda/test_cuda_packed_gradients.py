"""Gradients through packed weights on CUDA."""

import functools

import pytest
import reference
import torch
from device_layers import (
    ALL_KINDS,
    BF16,
    F32,
    Layer,
    assert_trains_within_bound,
    assert_within_bound,
    exact_linear,
    matrices,
    with_gradients,
)
from on_device import DEVICE, needs_device
from test_cuda_layer import FORMULAS

import halmoe
import halmoe.torch

pytestmark = needs_device


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_gradients_flow_through_the_layer(kind):
    layer = Layer(kind, biases=True)
    packed = layer.packed()
    for tokens, dtype in ((2, BF16), (300, BF16), (40, F32)):
        x, ids, weights = layer.batch(tokens, dtype)
        ids[1, 1] = -1
        assert_trains_within_bound(packed, layer.exact, x, ids, weights)


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_gradients_of_every_formula(formula):
    layer = Layer("q8_0", width=160, hidden=96, biases=True, **formula)
    assert_trains_within_bound(layer.packed(), layer.exact, *layer.batch(21, F32))


@pytest.mark.parametrize("is_packed", [False, True])
def test_moe_trains_whatever_is_not_frozen(is_packed):
    layer = Layer("q4_k", biases=True)
    gate_up = layer.gate_up.to(DEVICE)
    gate_up = halmoe.PackedWeights(gate_up) if is_packed else gate_up
    x, ids, weights = layer.batch(50, F32)
    given = {"x": x, "weights": weights, "down": layer.values[1]} | layer.device_options()

    def gradients(moe, dtype):
        leaves = {name: t.detach().to(dtype).requires_grad_() for name, t in given.items()}
        return torch.autograd.grad(moe(**leaves).square().sum(), list(leaves.values()))

    ours = gradients(functools.partial(halmoe.torch.moe, expert_ids=ids, gate_up=gate_up), F32)
    exact = functools.partial(reference.moe, ids=ids, gate_up=layer.values[0])
    for name, actual, expected in zip(given, ours, gradients(exact, torch.float64), strict=True):
        assert_within_bound(actual, expected, name, slack=2)


@pytest.mark.parametrize("kind", ["q6_k", "int4", "bfloat16"])
@pytest.mark.parametrize("rows", ["dense", "by token", "by slot"])
def test_gradients_flow_through_linear(kind, rows):
    stored, values = matrices(kind, (3, 100, 768))
    ids = None if rows == "dense" else torch.randint(-1, 3, (70, 2), device=DEVICE)
    stored, values = (stored[1], values[1]) if ids is None else (stored, values)
    bias = torch.randn(values.shape[:-1], device=DEVICE)
    for w in (halmoe.PackedWeights(stored, device=DEVICE), stored.to(DEVICE)):
        for dtype in (BF16, F32):
            x = torch.randn(70, *([2] if rows == "by slot" else []), 768, device=DEVICE).to(dtype)
            assert_trains_within_bound(
                lambda x, ids, bias, w=w: halmoe.torch.linear(x, w, ids, bias=bias),
                lambda x, ids, bias: exact_linear(x, values, ids, bias),
                *(x, ids, bias),
            )


def test_the_backward_pass_never_widens_all_the_experts():
    codes = torch.zeros(512, 1024, 512, dtype=torch.uint8, device=DEVICE)
    w = halmoe.QuantizedTensor.from_int4(codes, torch.ones(512, 1024, 8, device=DEVICE))
    packed = halmoe.torch.Experts(w, w, gating="none")
    x, ids = torch.ones(256, 1024, dtype=BF16, device=DEVICE), torch.arange(512, device=DEVICE)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with_gradients(packed, x, ids.view(256, 2), x[:, :2])
    one_weight_in_bfloat16 = 4 * codes.numel()
    assert torch.cuda.max_memory_allocated() - before < 0.6 * one_weight_in_bfloat16
