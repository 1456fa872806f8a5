"""Adapters on packed experts on a card, against the CPU's layer on merged weights."""

import itertools

import pytest
import torch
from on_device import captured, needs_device
from reference import relative_error

import halmoe
import halmoe.torch as ht
from halmoe.torch._lora import ScaledLora

pytestmark = needs_device

E, TOP_K = 5, 3
OPTIONS = {
    "concat": {},
    "apart": {"activation": "gelu"},
    "two formats": {"activation": "gelu_tanh"},  # Packing cannot pair their rows.
    "gpt-oss": {"gating": "interleaved", "activation": "gpt_oss", "limit": 100.0},
    "ungated": {"gating": "none", "activation": "relu2"},
}
#: Under float16 the backward pass runs in bfloat16.
TOLERANCE = {torch.float32: 2e-5, torch.bfloat16: 2e-2, torch.float16: 2e-2}


def drawn(*shape):
    return (torch.randn(shape) / max(shape[-1], 1) ** 0.5).bfloat16().float()


class Case:
    def __init__(self, kind="concat", dtype=torch.bfloat16, tokens=300, rank=16, widths=(192, 96)):
        model, hidden = widths
        projected = hidden if kind == "ungated" else 2 * hidden
        shapes = {"gate_up": (projected, model), "down": (model, hidden)}
        if kind in ("apart", "two formats"):
            shapes |= dict.fromkeys(("gate_up", "up"), (hidden, model))
        self.floats = {name: drawn(E, *shape) for name, shape in shapes.items()}
        self.frozen = {name: w.bfloat16() for name, w in self.floats.items()}
        if model % 32 == hidden % 32 == 0:
            formats = {"up": "q8_0"} if kind == "two formats" else {}
            self.frozen = {
                name: halmoe.quantize(w, formats.get(name, "q4_0"))
                for name, w in self.floats.items()
            }
            self.floats = {name: w.dequantize() for name, w in self.frozen.items()}
        biases = {"gate_up_bias": drawn(E, projected), "down_bias": drawn(E, model)}
        self.options = OPTIONS[kind] | biases
        self.ids = torch.randint(-1, E - 1, (tokens, TOP_K))  # The last expert has no rows.
        self.x = torch.randn(tokens, model).to(dtype)
        self.weights, self.grad = torch.rand(tokens, TOP_K), torch.randn(tokens, model).to(dtype)
        self.loras = {n: (drawn(E, rank, k), drawn(E, r, rank)) for n, (r, k) in shapes.items()}

    def experts(self, **placement):
        return ht.Experts(**self.frozen, **self.options, device="cuda", **placement)

    def merged(self, x, ids, weights, **loras):
        terms = {
            name.removesuffix("_lora"): b.float() @ a.float() for name, (a, b) in loras.items()
        }
        layer = {name: w + terms.get(name, 0) for name, w in self.floats.items()}
        return ht.moe(x.float(), ids, weights, **layer, **self.options).to(x.dtype)

    def results(self, layer, device, is_wanted=lambda position: True):
        """The output, and the gradients of x, the routing weights and the factors."""
        given = (self.x, self.weights, *sum(self.loras.values(), ()))
        x, weights, *factors = leaves = [
            t.to(device, copy=True).requires_grad_(is_wanted(i)) for i, t in enumerate(given)
        ]
        loras = {f"{name}_lora": factors[2 * i : 2 * i + 2] for i, name in enumerate(self.loras)}
        out = layer(x, self.ids.to(device), weights, **loras)
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        return out, *(torch.autograd.grad(out, wanted, self.grad.to(device)) if wanted else ())

    def check(self, layer, *which):
        pairs = self.results(layer, "cuda", *which), self.results(self.merged, "cpu", *which)
        for position, (ours, theirs) in enumerate(zip(*pairs, strict=True)):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if theirs.any():
                error = relative_error(ours.detach().cpu(), theirs.detach().double())
                assert error < TOLERANCE[self.x.dtype], position
            else:
                assert not ours.any(), position


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("tokens", [0, 2, 300])
@pytest.mark.parametrize("kind", OPTIONS)
def test_every_kind_of_layer(kind, tokens, dtype):
    case = Case(kind, dtype, tokens)
    case.check(case.experts())


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("widths", [(192, 96), (37, 21)], ids=str)
@pytest.mark.parametrize("kind", ["concat", "two formats"])
def test_a_scale_beside_the_factors(kind, widths, dtype):
    case = Case(kind, dtype, widths=widths)
    experts = case.experts()

    def layer(*batch, **loras):
        scaled = {name: ScaledLora(a / 3, b, 3.0) for name, (a, b) in loras.items()}
        return experts(*batch, **scaled)

    case.check(layer)


@pytest.mark.parametrize("rank", [1, 8, 20, 64, 136])
@pytest.mark.parametrize("widths", [(320, 160), (72, 40), (37, 21)], ids=str)
def test_any_rank_and_width(widths, rank):
    case = Case(tokens=700, rank=rank, widths=widths)
    case.check(case.experts())


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_factors_of_any_dtype_in_any_order_of_axes(order, dtype):
    case, back = Case(rank=5), [order.index(axis) for axis in range(3)]
    for name, lora in case.loras.items():
        case.loras[name] = tuple(
            f.to(dtype).permute(order).contiguous().permute(back) for f in lora
        )
    case.check(case.experts())


@pytest.mark.parametrize("name", ["gate_up", "up", "down"])
@pytest.mark.parametrize("kind", ["apart", "two formats"])
def test_one_adapter_alone(kind, name):
    case = Case(kind)
    case.loras = {name: case.loras[name]}
    case.check(case.experts())


@pytest.mark.parametrize("wanted", [None, *range(6)])
def test_one_gradient_alone_or_none(wanted):
    case = Case()
    case.check(case.experts(), lambda position: position == wanted)


@pytest.mark.parametrize("tokens", [1, 300])
@pytest.mark.parametrize("kind", ["concat", "two formats"])
def test_paged_experts(kind, tokens):
    case = Case(kind, tokens=tokens)
    case.check(case.experts(cache_slots=3))


def test_a_token_with_no_expert_reaches_no_gradient():
    case = Case()
    case.ids[7] = -1
    experts = case.experts()
    expected = case.results(experts, "cuda")
    case.x[7] = torch.nan
    for ours, theirs in zip(case.results(experts, "cuda"), expected, strict=True):
        assert torch.equal(ours, theirs)


def test_compiled():
    case = Case()
    experts = case.experts()
    case.check(torch.compile(lambda *b, **o: experts(*b, **o), backend="aot_eager", fullgraph=True))


def test_captured():
    case = Case(tokens=4)
    experts, batch = case.experts(), [t.cuda() for t in (case.x, case.ids, case.weights)]
    loras = {f"{name}_lora": (a.cuda(), b.cuda()) for name, (a, b) in case.loras.items()}
    expected = experts(*batch, **loras)
    with captured() as graph:
        out = experts(*batch, **loras)
    graph.replay()
    assert torch.equal(out, expected)


def test_the_operator_checks_its_factors():
    case = Case()
    experts, (a, b) = case.experts(), (t.cuda() for t in case.loras["gate_up"])
    batch = case.x.cuda(), case.ids.cuda(), case.weights.cuda(), None, None
    with pytest.raises(ValueError, match=r"gate_up_lora has shape .* \[E, N, r\]"):
        experts._packed.run(batch, None, (a, b[:, 1:]))
