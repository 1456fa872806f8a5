"""Packed weights in CUDA graphs, and under `torch.compile`."""

import pytest
import torch
from device_layers import Layer, assert_within_bound, with_gradients
from on_device import DEVICE, captured, needs_device

import halmoe
import halmoe.torch

pytestmark = needs_device


@pytest.mark.parametrize("tokens", [1, 20, 600])
@pytest.mark.parametrize("is_invariant", [False, True])
def test_a_graph_gives_the_same_bits(tokens, is_invariant):
    layer = Layer("q4_k", biases=True)
    packed = layer.packed(batch_invariant=is_invariant)
    head = halmoe.PackedWeights(layer.gate_up[0], device=DEVICE, batch_invariant=is_invariant)
    in_place = [w.to(DEVICE) for w in (layer.gate_up, layer.down)]

    def run(*batch):
        return packed(*batch), halmoe.linear(batch[0], head), halmoe.moe(*batch, *in_place)

    static = layer.batch(tokens)
    run(*static)
    with captured() as graph:
        results = run(*static)
    for _ in range(2):
        for target, fresh in zip(static, layer.batch(tokens), strict=True):
            target.copy_(fresh)
        graph.replay()
        assert all(map(torch.equal, results, run(*static)))
        assert_within_bound(results[0], layer.exact(*static))


def test_a_training_step_in_a_graph():
    layer = Layer("q4_k")
    packed, batch = layer.packed(), layer.batch(40)
    expected = with_gradients(packed, *batch)
    with captured() as graph:
        results = with_gradients(packed, *batch)
    graph.replay()
    assert all(map(torch.equal, results, expected))


def model_of(kind):
    layer = Layer(kind)
    packed, head = layer.packed(), halmoe.PackedWeights(layer.gate_up[0], device=DEVICE)
    return layer, lambda *batch: halmoe.torch.linear(packed(*batch), head)


def test_compiled_without_a_break_or_a_tensor_on_the_host():
    torch.compiler.reset()
    inputs = []

    def backend(graph, examples):
        inputs.extend(example for example in examples if isinstance(example, torch.Tensor))
        return torch._dynamo.lookup_backend("aot_eager")(graph, examples)

    for kind in ("q4_k", "int4", "q6_k"):  # They share code, and must not share weights.
        layer, model = model_of(kind)
        compiled, batch = torch.compile(model, fullgraph=True, backend=backend), layer.batch(9)
        ours, expected = with_gradients(compiled, *batch), with_gradients(model, *batch)
        assert all(map(torch.equal, ours, expected))
    assert {tensor.device.type for tensor in inputs} == {DEVICE}


@torch.no_grad()
def test_compiled_into_cuda_graphs():
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    layer, model = model_of("q4_k")
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        batch = layer.batch(1)
        assert torch.equal(compiled(*batch), model(*batch))
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
