"""Adapters on the experts, against the float64 formula on weights that have them merged."""

import itertools
from functools import partial

import pytest
import reference
import torch
from gradient_checks import assert_near, assert_same_gradients
from on_device import needs_device

import halmoe
import halmoe.torch as ht
from halmoe.torch._lora import ScaledLora

KINDS = {
    "swiglu": {},
    "apart": {"activation": "gelu_tanh", "limit": 0.7},
    "gpt-oss": {"gating": "interleaved", "activation": "gpt_oss"},
    "ungated": {"gating": "none", "activation": "relu2"},
    "gelu": {"activation": "gelu"},
    "relu": {"gating": "interleaved", "activation": "relu"},
}
DEVICES = ["cpu", pytest.param("cuda", marks=needs_device)]
CALLS = ["moe", "Experts"]


def drawn(*shape):
    return torch.randn(shape) / max(shape[-1], 1) ** 0.5


class Case:
    """Some ids are -1, and the last expert has no rows."""

    def __init__(self, kind="swiglu", format=None, widths=(64, 32), rank=4, experts=5, tokens=18):
        model, hidden = widths
        projected = hidden if kind == "ungated" else 2 * hidden
        shapes = {"gate_up": (projected, model), "down": (model, hidden)}
        if kind == "apart":
            shapes |= dict.fromkeys(("gate_up", "up"), (hidden, model))
        self.frozen = self.floats = {name: drawn(experts, *s) for name, s in shapes.items()}
        if isinstance(format, torch.dtype):
            self.frozen = self.floats = {name: w.to(format) for name, w in self.floats.items()}
        elif format:
            self.frozen = {name: halmoe.quantize(w, format) for name, w in self.floats.items()}
            self.floats = {name: w.dequantize() for name, w in self.frozen.items()}
        self.options, self.scale = KINDS[kind], None
        self.biases = {"gate_up_bias": drawn(experts, projected)}
        self.biases["down_bias"] = drawn(experts, model)
        self.ids = torch.randint(-1, experts - 1, (tokens, 2))
        self.inputs = {name: torch.randn(tokens, model) for name in ("x", "addend")}
        self.inputs["weights"] = torch.rand(tokens, 2)
        self.factors = {}
        for name, (rows, columns) in shapes.items():
            self.factors[f"{name}_a"] = drawn(experts, rank, columns)
            self.factors[f"{name}_b"] = drawn(experts, rows, rank)

    def formula(self, x, weights, addend, **others):
        layer = self.floats | self.biases | {n: t for n, t in others.items() if n[-2] != "_"}
        for name in self.floats:
            if f"{name}_a" in others:
                term = (self.scale or 1) * others[f"{name}_b"] @ others[f"{name}_a"]
                layer[name] = layer[name].double() + term
        if "up" in layer:
            layer["gate_up"] = torch.cat([layer["gate_up"], layer.pop("up")], 1)
        return reference.moe(x, self.ids, weights, addend=addend, **layer, **self.options)

    def layer(self, call, device="cpu"):
        """A function of the formula's arguments."""
        given = self.frozen | self.biases
        if device != "cpu":
            given = {name: w.to(device) for name, w in given.items()}
        experts = ht.Experts(**given, **self.options) if call == "Experts" else None

        def run(**inputs):
            inputs = {name: t.to(device) for name, t in inputs.items()}
            inputs["expert_ids"] = self.ids.to(device)
            for name in self.floats:
                if f"{name}_a" in inputs:
                    lora = inputs.pop(f"{name}_a"), inputs.pop(f"{name}_b")
                    inputs[f"{name}_lora"] = ScaledLora(*lora, self.scale) if self.scale else lora
            out = experts(**inputs) if experts else ht.moe(**given | inputs, **self.options)
            return out.cpu()

        return run

    def check(self, call, device="cpu", wanted=None):
        inputs = self.inputs | self.factors
        assert_same_gradients(self.layer(call, device), self.formula, inputs, wanted)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("format", [None, "q4_0"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_layer(kind, format, call, device):
    case = Case(kind, format)
    case.check(call, device)
    case.biases, case.scale = {}, -0.3
    case.check(call, device)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("format", ["q8_0", "mxfp4", "q4_k", "fp8", torch.bfloat16], ids=str)
def test_other_formats(format, call):
    Case(format=format, widths=(256, 256)).check(call)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_activations_of_16_bits(dtype, call):
    case = Case(format=dtype, widths=(128, 96), tokens=150)
    case.inputs = {name: t.to(dtype) for name, t in case.inputs.items()}
    case.check(call)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("rank", [0, 1, 7, 16, 41])
@pytest.mark.parametrize("widths", [(1216, 192), (37, 21), (5, 0), (0, 3)], ids=str)
def test_any_rank_and_width(widths, rank, call):
    Case(widths=widths, rank=rank).check(call)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("tokens", [0, 1, 900])
def test_any_number_of_tokens(tokens, call):
    Case(tokens=tokens).check(call)


def test_tokens_in_chunks_and_experts_in_runs():
    """The workspace holds neither all the routed rows, nor all their columns."""
    case = Case(widths=(2048, 8), experts=9, tokens=3000)
    case.ids = torch.randint(-80, 8, (3000, 32)).clamp(min=-1)
    case.inputs["weights"] = torch.rand(3000, 32)
    case.check("Experts")
    halmoe.release_workspace()


@pytest.mark.parametrize("dtype", reference.FLOATS, ids=str)
@pytest.mark.parametrize("tokens", [1, 60])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_factors_of_any_dtype_in_any_order_of_axes(order, tokens, dtype):
    case = Case(widths=(64, 37), rank=9, experts=19, tokens=tokens)
    back = [order.index(axis) for axis in range(3)]
    for name, factor in case.factors.items():
        case.factors[name] = factor.to(dtype).permute(order).contiguous().permute(back)
    case.check("Experts")


def test_factors_that_every_expert_shares():
    case = Case()
    case.factors = {name: factor[:1].expand_as(factor) for name, factor in case.factors.items()}
    case.check("Experts")


@pytest.mark.parametrize("call", CALLS)
def test_one_adapter_or_one_gradient_alone(call):
    case = Case("apart")
    for name in case.inputs | case.factors:
        case.check(call, wanted=[name])
    factors = case.factors
    for name in case.floats:
        case.factors = {key: factor for key, factor in factors.items() if key[:-2] == name}
        case.check(call)


@pytest.mark.parametrize("kind", ["swiglu", "apart"])
def test_weights_and_biases_train_beside_their_adapters(kind):
    case = Case(kind)
    case.inputs |= case.floats | case.biases
    case.check("moe")


def test_halves_that_were_packed_as_one():
    case = Case(widths=(64, 40))
    case.frozen = {name: halmoe.PackedWeights(w) for name, w in case.floats.items()}
    case.check("Experts")
    experts, (x, _, weights) = ht.Experts(**case.frozen), case.inputs.values()
    on_gate = case.factors["gate_up_a"], case.factors["gate_up_b"][:, :40]
    with pytest.raises(ValueError, match="on the gate or on up alone needs up"):
        experts._packed.run((x, case.ids, weights, None, None), None, on_gate)


def results_of(layer, case):
    leaves = {n: t.clone().requires_grad_() for n, t in (case.inputs | case.factors).items()}
    out = layer(**leaves)
    return out, *torch.autograd.grad(out.square().sum(), list(leaves.values()))


def test_the_same_bits_at_any_thread_count():
    case = Case(format="q4_0", widths=(640, 96), rank=7, tokens=400)
    layer, results, before = case.layer("Experts"), [], halmoe.get_num_threads()
    try:
        for threads in (1, 7):
            halmoe.set_num_threads(threads)
            results.append(results_of(layer, case))
    finally:
        halmoe.set_num_threads(before)
    assert all(map(torch.equal, *results))


@pytest.mark.parametrize("call", CALLS)
def test_what_is_not_routed_reaches_nothing(call):
    case = Case()
    case.ids[7] = -1
    layer, results = case.layer(call), []
    for poison in (0.0, torch.nan):
        case.inputs["x"][7] = poison
        for factor in case.factors.values():
            factor[-1] = poison
        results.append(results_of(layer, case))
    assert all(map(torch.equal, *results))


def test_a_token_has_the_same_bits_in_any_batch():
    case = Case(format="q4_0", widths=(352, 96), rank=7, tokens=90)
    layer, ids = case.layer("Experts"), case.ids
    whole = layer(**case.inputs, **case.factors)
    for count in (1, 2, 3, 11, 30):
        case.ids, inputs = ids[:count], {name: t[:count] for name, t in case.inputs.items()}
        assert torch.equal(layer(**inputs, **case.factors), whole[:count])


class Adapted(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, inputs):
        return self.layer(**inputs)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("tracer", ["compile", "export"])
def test_traced(tracer, call):
    case = Case(format="q4_0")
    case.scale = 2.0
    module, inputs = Adapted(case.layer(call)), case.inputs | case.factors
    module(inputs)  # It gives quantised weights their keys.
    if tracer == "compile":
        torch.compiler.reset()
        traced = torch.compile(module, backend="aot_eager", fullgraph=True, dynamic=True)
    else:
        traced = torch.export.export(module, (inputs,)).module()
    assert_same_gradients(lambda **given: traced(given), case.formula, inputs)


@pytest.mark.parametrize("call", CALLS)
def test_gradients_under_vmap(call):
    case = Case()
    layer, batch = case.layer(call), {n: torch.stack([f, -2 * f]) for n, f in case.factors.items()}

    def gradients(function):
        return torch.func.grad(lambda factors: function(**case.inputs, **factors).square().sum())

    ours = torch.vmap(gradients(layer))(batch)
    for entry in range(2):
        exact = gradients(case.formula)({name: f[entry].double() for name, f in batch.items()})
        for name, expected in exact.items():
            assert_near(ours[name][entry], expected, 1e-5, name)


@pytest.mark.parametrize("call", CALLS)
def test_no_second_derivative(call):
    case = Case()
    a = case.factors["down_a"].requires_grad_()
    out = case.layer(call)(**case.inputs, **case.factors)
    (gradient,) = torch.autograd.grad(out.square().sum(), a, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("error", "text", "lora"),
    [
        (ValueError, "up_lora needs up", {"up_lora": (drawn(5, 4, 64), drawn(5, 32, 4))}),
        (ValueError, "has the shapes", {"gate_up_lora": (drawn(5, 4, 64), drawn(5, 32, 4))}),
        (ValueError, "has the shapes", {"down_lora": (drawn(5, 4, 32), drawn(5, 64, 1))}),
        (ValueError, "has the shapes", {"down_lora": (drawn(4, 4, 32), drawn(4, 64, 4))}),
        (ValueError, "has the shapes", {"down_lora": (drawn(4, 32), drawn(64, 4))}),
        (TypeError, "must be a pair", {"down_lora": drawn(2, 5, 4, 32)}),
        (TypeError, "is a NoneType", {"down_lora": (drawn(5, 4, 32), None)}),
        (TypeError, "float64", {"down_lora": (drawn(5, 4, 32).double(), drawn(5, 64, 4))}),
    ],
)
def test_bad_adapters(error, text, lora, call):
    case = Case()
    batch = case.inputs["x"], case.ids, case.inputs["weights"]
    layer = ht.Experts(**case.frozen) if call == "Experts" else partial(ht.moe, **case.frozen)
    with pytest.raises(error, match=text):
        layer(*batch, **lora)
