"""Adapters on the experts, against the fused layer on weights that have them merged."""

import pytest
import torch
from on_device import needs_device
from reference import relative_error

import halmoe
import halmoe.torch as ht

E, D, H, R = 5, 64, 32, 4
LAYERS = {
    "swiglu": {},
    "apart": {"activation": "gelu_tanh", "limit": 0.7},
    "gpt-oss": {"gating": "interleaved", "activation": "gpt_oss"},
    "ungated": {"gating": "none", "activation": "relu2"},
    "gelu": {"activation": "gelu"},
}
DEVICES = ["cpu", pytest.param("cuda", marks=needs_device)]


def drawn(*shape, device="cpu"):
    return (0.2 * torch.randn(shape)).to(device).requires_grad_()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("how", ["floats", "quantised", "Experts"])
@pytest.mark.parametrize("kind", LAYERS)
def test_results_and_gradients(kind, how, device):
    projected = H if kind == "ungated" else 2 * H
    shapes = {"gate_up": (H, D), "up": (H, D)} if kind == "apart" else {"gate_up": (projected, D)}
    shapes["down"] = (D, H)
    frozen = {name: halmoe.quantize(drawn(E, *s).detach(), "q4_0") for name, s in shapes.items()}
    floats = {name: w.dequantize().to(device) for name, w in frozen.items()}
    loras = {
        f"{name}_lora": (drawn(E, R, k, device=device), drawn(E, n, R, device=device))
        for name, (n, k) in shapes.items()
    }
    biases = {"gate_up_bias": drawn(E, projected), "down_bias": drawn(E, D)}
    options = LAYERS[kind] | {name: bias.detach().to(device) for name, bias in biases.items()}
    x, weights, addend = (drawn(2, 9, width, device=device) for width in (D, 2, D))
    batch = 5 * x, torch.randint(-1, E - 1, (2, 9, 2), device=device), weights

    merged = {
        name: w + loras[f"{name}_lora"][1] @ loras[f"{name}_lora"][0] for name, w in floats.items()
    }
    expected = ht.moe(*batch, **merged, **options, addend=addend)
    if device == "cuda":
        frozen = {name: w.to(device) for name, w in frozen.items()}
    if how == "Experts":
        actual = ht.Experts(**frozen, **options)(*batch, addend=addend, **loras)
    else:
        layer = floats if how == "floats" else frozen
        actual = ht.moe(*batch, **layer, **options, addend=addend, **loras)
    assert relative_error(actual.cpu(), expected.cpu().double()) < 1e-5
    leaves, grad = [x, weights, addend, *sum(loras.values(), ())], torch.randn_like(x)
    gradients = (
        torch.autograd.grad(y, leaves, grad, retain_graph=True) for y in (actual, expected)
    )
    for ours, theirs in zip(*gradients, strict=True):
        assert relative_error(ours.cpu(), theirs.cpu().double()) < 1e-5


@pytest.mark.parametrize(
    ("error", "text", "options"),
    [
        (ValueError, "up_lora needs up", {"up_lora": (drawn(E, R, D), drawn(E, H, R))}),
        (ValueError, "down_lora has the shapes", {"down_lora": (drawn(E, R, H), drawn(E, D, 1))}),
        (TypeError, "must be a pair", {"down_lora": drawn(2, E, R, H)}),
        (ValueError, "limit is -1", {"down_lora": (drawn(E, R, H), drawn(E, D, R)), "limit": -1}),
    ],
)
def test_bad_adapters(error, text, options):
    batch = drawn(3, D), [[0]] * 3, drawn(3, 1)
    with pytest.raises(error, match=text):
        ht.moe(*batch, drawn(E, 2 * H, D), drawn(E, D, H), **options)
