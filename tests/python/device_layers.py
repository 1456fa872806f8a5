"""Random layers for the tests of packed weights on CUDA, with float64 references on the device."""

import functools

import reference
import torch
from on_device import DEVICE
from quantized_cases import KINDS

import halmoe.torch

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
FLOAT_KINDS = {"bfloat16": BF16, "float16": F16, "float32": F32}
ALL_KINDS = [*KINDS, *FLOAT_KINDS]
#: The norm of the error against float64, by the type of `x`.
BOUND = {BF16: 6e-3, F16: 6e-3, F32: 1e-5}
#: The error of fewer tokens than this varies around the bound.
FEW_TOKENS = 16


@functools.cache
def matrices(kind, shape, seed=0):
    """Weights on the host, and their values on the device."""
    if kind in FLOAT_KINDS:
        values = torch.randn(shape, generator=torch.Generator().manual_seed(seed)) / 10
        stored = values.to(FLOAT_KINDS[kind])
        return stored, stored.to(DEVICE, torch.float64)
    stored, values = KINDS[kind](shape, seed)
    return stored, torch.from_numpy(values).to(DEVICE, torch.float64)


class Layer:
    """`kind` is one for both weights, or a pair. `formula` has the options of the activation."""

    def __init__(self, kind, experts=8, width=512, hidden=256, top_k=3, biases=False, **formula):
        first, second = (kind, kind) if isinstance(kind, str) else kind
        rows = hidden if formula.get("gating") == "none" else 2 * hidden
        self.experts, self.width, self.top_k, self.formula = experts, width, top_k, formula
        self.gate_up, gate_up = matrices(first, (experts, rows, width), 1)
        self.down, down = matrices(second, (experts, width, hidden), 2)
        self.values = gate_up, down
        self.biases = {}
        if biases:
            self.biases["gate_up_bias"] = torch.randn(experts, rows).to(BF16) / 2
            self.biases["down_bias"] = torch.randn(experts, width)

    def packed(self, **options):
        return halmoe.torch.Experts(
            self.gate_up, self.down, device=DEVICE, **self.biases, **self.formula, **options
        )

    def device_options(self):
        return self.formula | {name: bias.to(DEVICE) for name, bias in self.biases.items()}

    def exact(self, x, ids, weights, **options):
        return reference.moe(x, ids, weights, *self.values, **self.device_options(), **options)

    def batch(self, tokens, dtype=BF16):
        """x, expert_ids and weights."""
        scores = torch.randn(tokens, self.experts, device=DEVICE).softmax(-1)
        weights, ids = scores.topk(self.top_k)
        return torch.randn(tokens, self.width, device=DEVICE).div(2).to(dtype), ids, weights

    def ragged_batch(self, tokens, dtype=BF16):
        """One expert has a row of most tokens, two have none, and some ids are -1 or wild."""
        x, _, weights = self.batch(tokens, dtype)
        ids = torch.randint(2, self.experts - 1, weights.shape)
        ids[:, 0] = 1
        bad = torch.tensor([-1, self.experts, -2, 2**31 - 1, -(2**31), 10**6])
        spoiled = ids.view(-1)[1::5]
        spoiled.copy_(bad[torch.arange(len(spoiled)) % len(bad)])
        return x, ids.to(DEVICE), weights


def assert_within_bound(actual, expected, what="", slack=1):
    error = reference.relative_error(actual, expected)
    slack *= 2 if len(actual) < FEW_TOKENS else 1
    assert error < slack * BOUND[actual.dtype], (what, actual.dtype, tuple(actual.shape), error)


def with_gradients(layer, x, ids, weights):
    """The result, and the gradients of `x` and `weights` under one that every type holds."""
    x, weights = x.detach().requires_grad_(), weights.detach().requires_grad_()
    out = layer(x, ids, weights)
    grad = torch.arange(out.numel(), device=out.device).view(out.shape).sin().to(BF16)
    return out.detach(), *torch.autograd.grad(out, (x, weights), grad.to(out.dtype))


def assert_trains_within_bound(layer, exact, x, ids, weights):
    ours = with_gradients(layer, x, ids, weights)
    theirs = with_gradients(exact, x.double(), ids, weights.double())
    for name, actual, expected in zip(("out", "x", "weights"), ours, theirs, strict=True):
        # A gradient passes through twice as many roundings as the result.
        assert_within_bound(actual.to(x.dtype), expected, name, slack=1 if name == "out" else 2)


def exact_linear(x, values, ids=None, bias=None):
    if ids is None:
        return x.double() @ values.T + (0 if bias is None else bias.double())
    rows = x.double() if x.dim() == 3 else x.double()[:, None].expand(*ids.shape, -1)
    products = torch.einsum("tkd,end->tken", rows, values) + (0 if bias is None else bias.double())
    picks = ids[..., None] == torch.arange(len(values), device=ids.device)
    return (products * picks[..., None]).sum(2)
