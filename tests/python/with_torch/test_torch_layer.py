import itertools
from functools import partial

import pytest
import reference
import torch
from gradient_checks import assert_same_gradients
from reference import ACTIVATIONS

import halmoe
import halmoe.torch as ht

# Expert 3 is empty, token 1 names an expert twice, and token 2 has none.
IDS = torch.tensor([[0, 1], [2, 2], [-1, -1], [4, -1], [1, 0], [0, 4], [0, 2], [1, 0], [0, 1]])


def layer_inputs(ids=IDS, width=40, hidden=19, experts=5, gating="concat", dtype=torch.float32):
    projected = hidden * (1 if gating == "none" else 2)
    inputs = {
        "x": torch.randn(len(ids), width),
        "weights": torch.rand(ids.shape),
        "gate_up": torch.randn(experts, projected, width) / (width + 1) ** 0.5,
        "down": torch.randn(experts, width, hidden) / (hidden + 1) ** 0.5,
        "gate_up_bias": torch.randn(experts, projected),
        "down_bias": torch.randn(experts, width),
        "addend": torch.randn(len(ids), width),
    }
    return {name: tensor.to(dtype) for name, tensor in inputs.items()}


def formula(gate_up, up=None, **others):
    return reference.moe(gate_up=gate_up if up is None else torch.cat([gate_up, up], 1), **others)


def check(inputs, ids=IDS, wanted=None, **options):
    ours, plain = partial(ht.moe, expert_ids=ids, **options), partial(formula, ids=ids, **options)
    assert_same_gradients(ours, plain, inputs, wanted)


def with_up_apart(inputs):
    gate, up = inputs["gate_up"].chunk(2, 1)
    return inputs | {"gate_up": gate, "up": up}


@pytest.mark.parametrize("gating", ["concat", "interleaved", "none"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_and_gating(activation, gating):
    if gating == "none" and activation == "gpt_oss":
        with pytest.raises(ValueError, match="needs a gate"):
            check(layer_inputs(gating=gating), gating=gating, activation=activation)
        return
    for hidden, limit in itertools.product([3, 19], [None] if gating == "none" else [None, 0.7]):
        inputs = layer_inputs(hidden=hidden, gating=gating)
        alpha = 1.3 if activation == "gpt_oss" and limit else None
        check(inputs, gating=gating, activation=activation, limit=limit, alpha=alpha)


@pytest.mark.parametrize("dtype", reference.FLOATS)
def test_every_dtype_alone_and_mixed(dtype):
    inputs = layer_inputs(dtype=dtype)
    check(inputs)
    for name in inputs:
        check(inputs | {name: inputs[name].float()})


def test_each_gradient_alone():
    inputs = with_up_apart(layer_inputs())
    check(inputs)
    for name in inputs:
        check(inputs, wanted=[name])


def test_frozen_experts_get_no_gradient_buffer():
    inputs = layer_inputs()
    inputs["x"].requires_grad_()
    with torch.profiler.profile(profile_memory=True) as profile:
        ht.moe(expert_ids=IDS, **inputs).sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest < inputs["down"].nbytes


def test_transposed_inputs_get_gradients_in_their_layout():
    inputs = {name: t.mT.contiguous().mT for name, t in layer_inputs().items()}
    check(inputs)
    down = inputs["down"].requires_grad_()
    (gradient,) = torch.autograd.grad(ht.moe(expert_ids=IDS, **inputs).sum(), down)
    assert gradient.stride() == down.stride()


def test_lists_of_matrices():
    def on_lists(gate_up, down, **others):
        return ht.moe(expert_ids=IDS, gate_up=list(gate_up), down=list(down), **others)

    assert_same_gradients(on_lists, partial(formula, ids=IDS), layer_inputs())


@pytest.mark.parametrize("sizes", [(0, 2, 8, 4), (3, 0, 8, 4), (3, 2, 0, 4), (3, 2, 8, 0)])
def test_empty_sizes(sizes):
    tokens, top_k, width, hidden = sizes
    ids = torch.randint(5, (tokens, top_k))
    check(layer_inputs(ids, width, hidden), ids)


def test_an_unused_slot_has_zero_gradient_whatever_its_weight():
    inputs = layer_inputs()
    inputs["weights"][IDS < 0] = torch.nan
    inputs["x"][2] = torch.nan
    check(inputs)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_reaches_its_own_token_alone(activation):
    inputs = layer_inputs()
    inputs["x"][3, 5] = torch.nan
    x = inputs["x"].requires_grad_()
    ht.moe(expert_ids=IDS, activation=activation, **inputs).sum().backward()
    assert x.grad.isnan().any(1).tolist() == [token == 3 for token in range(len(IDS))]


def test_a_batch_larger_than_the_workspace():
    ids = torch.randint(-1, 7, (1300, 6))
    ids[:, :2] = 2  # More rows than there are tokens.
    check(with_up_apart(layer_inputs(ids, width=3, hidden=4000, experts=7)), ids)


def test_it_keeps_only_its_inputs_and_the_pre_activations():
    inputs = {name: t.requires_grad_() for name, t in layer_inputs().items()}
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        out = ht.moe(expert_ids=IDS, **inputs)
    given = {tensor.data_ptr() for tensor in (IDS, *inputs.values())}
    assert [t.shape for t in saved if t.data_ptr() not in given] == [(IDS.numel(), 2 * 19)]
    with torch.no_grad():
        assert torch.equal(out, halmoe.moe(expert_ids=IDS, **inputs))


def test_bad_input_raises_as_the_plain_function_does():
    inputs = {name: t.requires_grad_() for name, t in layer_inputs().items()}
    with pytest.raises(IndexError, match=r"moe: expert_ids\[3, 0\] is 5"):
        ht.moe(expert_ids=IDS + 1, **inputs)
    with pytest.raises(ValueError, match="moe: down has shape"):
        ht.moe(expert_ids=IDS, **inputs | {"down": inputs["down"][0]})
    with pytest.raises(TypeError, match="moe: x is float64"):
        ht.moe(expert_ids=IDS, **inputs | {"x": inputs["x"].double()})
    with pytest.raises(TypeError, match="moe: x is a ndarray"):
        ht.moe(expert_ids=IDS, **inputs | {"x": inputs["x"].detach().numpy()})
    with pytest.raises(ValueError, match=r"moe: down\[1\] has shape"):
        ht.moe(expert_ids=IDS, **inputs | {"down": [torch.ones(2, 2), torch.ones(2, 3)]})


def test_a_pre_activation_past_float16_keeps_the_gradients_finite():
    x = torch.full((1, 64), 100.0, dtype=torch.float16, requires_grad=True)
    gate_up = torch.tensor([-20, 0.01]).half()[None, :, None].repeat(1, 1, 64).requires_grad_()
    out = ht.moe(x, [[0]], [[1.0]], gate_up, torch.ones(1, 64, 1).half())
    for tensor in (out, *torch.autograd.grad(out.sum(), (x, gate_up))):
        assert not tensor.any()
