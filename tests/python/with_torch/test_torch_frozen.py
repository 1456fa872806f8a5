"""halmoe.torch.linear, and gradients through quantised and packed weights."""

import functools
import gc

import pytest
import reference
import torch
from gradient_checks import assert_same_gradients
from reference import FLOATS, random_layer
from test_linear import FORMS, formula, in_form

import halmoe
import halmoe.torch as ht

FROZEN = FORMS[1:]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("rows", ["dense", "by token", "by slot"])
def test_linear(form, dtype, rows):
    ids = None if rows == "dense" else torch.randint(-1, 3, (2, 9, 2))
    experts = () if ids is None else (3,)
    x = torch.randn(2, 9, *([2] if rows == "by slot" else []), 288).to(dtype)
    w, values = in_form(torch.randn(*experts, 1100, 288).to(dtype), form)
    inputs = {"x": x, "bias": torch.randn(*experts, 1100).to(dtype)}
    ours, exact = (functools.partial(f, expert_ids=ids) for f in (ht.linear, formula))
    if form == "in place":
        assert_same_gradients(ours, exact, inputs | {"w": w})
        assert_same_gradients(ours, exact, inputs | {"w": w}, ["w"])
    else:
        assert_same_gradients(
            functools.partial(ours, w=w), functools.partial(exact, w=values), inputs
        )


def layer_inputs(hidden, dtype=torch.float32):
    x, ids, weights, gate_up, down = random_layer(33, 160, hidden, dtype=dtype)
    ids[0, 1] = -1
    return {"x": x, "weights": weights, "addend": torch.randn_like(x)}, ids, gate_up, down


@pytest.mark.parametrize("form", FROZEN)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("hidden", [64, 96])
def test_moe_trains_whatever_is_not_frozen(form, dtype, hidden):
    inputs, ids, gate_up, down = layer_inputs(hidden, dtype)
    inputs |= {"gate_up_bias": torch.randn(4, 2 * hidden), "down_bias": torch.randn(4, 160)}
    floats = {"gate_up": gate_up, "down": down}
    for names in (["gate_up"], ["down"], ["gate_up", "down"]):
        frozen = {name: in_form(floats[name], form) for name in names}
        assert_same_gradients(
            functools.partial(ht.moe, expert_ids=ids, **{n: w for n, (w, _) in frozen.items()}),
            functools.partial(reference.moe, ids=ids, **{n: v for n, (_, v) in frozen.items()}),
            inputs | {name: w for name, w in floats.items() if name not in names},
        )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("gating", ["concat", "interleaved", "none"])
def test_experts(form, gating):
    inputs, ids, gate_up, down = layer_inputs(96)
    gate_up = gate_up[:, :96] if gating == "none" else gate_up
    (gate_up, gate_up_values), (down, down_values) = in_form(gate_up, form), in_form(down, form)
    options = {"gating": gating, "down_bias": torch.randn(4, 160)}
    layer = functools.partial(ht.Experts(gate_up, down, **options), expert_ids=ids)
    exact = functools.partial(reference.moe, ids=ids, gate_up=gate_up_values, down=down_values)
    for wanted in (None, ["weights"], ["addend"]):
        assert_same_gradients(layer, functools.partial(exact, **options), inputs, wanted)


def test_a_list_of_quantised_matrices():
    inputs, ids, gate_up, down = layer_inputs(64)
    blocks = [halmoe.quantize(matrix, "q8_0") for matrix in down]
    values = torch.stack([matrix.dequantize() for matrix in blocks])
    assert_same_gradients(
        functools.partial(ht.moe, expert_ids=ids, gate_up=gate_up, down=blocks),
        functools.partial(reference.moe, ids=ids, gate_up=gate_up, down=values),
        inputs,
    )


@pytest.mark.parametrize("form", FROZEN)
def test_the_graph_keeps_its_weights_alive(form):
    x, w = torch.randn(3, 32, requires_grad=True), torch.randn(5, 32)
    expected = in_form(w, form)[1].sum(0).expand(3, 32)
    out = ht.linear(x, in_form(w, form)[0])
    gc.collect()
    torch.testing.assert_close(torch.autograd.grad(out.sum(), x)[0], expected)


def test_the_backward_pass_widens_only_tiles():
    x, ids, weights, gate_up, down = random_layer(4, 512, 256, experts=32, dtype=torch.bfloat16)
    layer = ht.Experts(gate_up, down)
    halmoe.release_workspace()
    layer(x.requires_grad_(), ids, weights).sum().backward()
    assert halmoe.workspace_bytes() < (1 + halmoe.get_num_threads()) * 2**20


def test_layers_share_one_compiled_graph():
    torch.compiler.reset()
    graphs = []

    def counting(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda x, w: ht.linear(x, w), backend=counting, fullgraph=True)
    x = torch.randn(3, 32)
    for w in torch.randn(3, 5, 32):
        packed = halmoe.PackedWeights(w)
        assert torch.equal(compiled(x, packed), halmoe.linear(x, packed))
    assert len(graphs) == 1


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_the_keys_of_cuda_survive_compilation(backend):
    """They hold their number in their shape, which works as well on the host."""
    torch.compiler.reset()
    compiled = torch.compile(lambda x, w: ht.linear(x, w), backend=backend, fullgraph=True)
    x = torch.randn(3, 32, requires_grad=True)
    for w in torch.randn(3, 5, 32):
        packed = halmoe.PackedWeights(w)
        packed._key.tensor = torch.empty((0, packed._key.number), dtype=torch.int64)
        (gradient,) = torch.autograd.grad(compiled(x, packed).sum(), x)
        torch.testing.assert_close(gradient, w.sum(0).expand(3, 32))


def test_a_quantised_tensor_may_first_be_used_in_compiled_code():
    torch.compiler.reset()
    x, blocks = torch.randn(3, 32, requires_grad=True), halmoe.quantize(torch.randn(5, 32), "q8_0")
    for is_first in (True, False):
        compiled = torch.compile(
            lambda x: ht.linear(x, blocks), backend="aot_eager", fullgraph=not is_first
        )
        (gradient,) = torch.autograd.grad(compiled(x).sum(), x)
        torch.testing.assert_close(gradient, blocks.dequantize().sum(0).expand(3, 32))
        torch.compiler.reset()


def test_autocast_changes_x_alone():
    x, w = torch.randn(3, 32), torch.randn(5, 32)
    with torch.autocast("cpu", torch.bfloat16):
        for weights in (w, halmoe.PackedWeights(w)):
            assert torch.equal(ht.linear(x, weights), halmoe.linear(x.bfloat16(), weights))


def test_refusals():
    x, w = torch.randn(3, 32, requires_grad=True), torch.randn(5, 32)
    with pytest.raises(TypeError, match=r"^linear: w is int64"):
        ht.linear(x, w.long())
    with pytest.raises(ValueError, match="packed with precision float32"):
        ht.linear(x, halmoe.PackedWeights(w, precision="float32"), precision="int8")
    (gradient,) = torch.autograd.grad(ht.linear(x, w).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        gradient.sum().backward()
