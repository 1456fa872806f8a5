"""Each binding passes every argument on. The C++ tests cover the arithmetic in depth."""

import copy
import pickle

import pytest
import reference
import torch
from reference import FLOATS, TOLERANCE, random_layer, relative_error

import halmoe


def test_route_matches_topk():
    logits = torch.randn(50, 16)
    ids, weights = halmoe.route(logits, 4, renormalize=True, scale=2)
    expected, expected_ids = logits.double().softmax(-1).topk(4)
    assert (ids.dtype, weights.dtype) == (torch.int32, torch.float32)
    assert torch.equal(ids.long(), expected_ids)
    assert relative_error(weights, 2 * expected / expected.sum(-1, keepdim=True)) < 1e-6


def test_route_with_groups_and_bias():
    logits = torch.tensor([[3.0, -9, 1, 1, 0, 0]])
    bias = torch.tensor([0, 0, 0, 0.1, 0, 0])
    ids, weights = halmoe.route(logits, 2, scoring="sigmoid", bias=bias, groups=3, top_groups=1)
    assert ids.tolist() == [[3, 2]]
    assert torch.allclose(weights, torch.ones(1, 2).sigmoid())


def test_plan_fields_are_copies():
    plan = halmoe.plan(torch.tensor([[2, 0], [2, -1]]), 3, pad_to=2)
    plan.indices.fill_(99)
    assert plan.indices.tolist() == [1, -1, 0, 2, -1, -1]
    assert (plan.counts.tolist(), plan.offsets.tolist()) == ([1, 0, 2], [2, 2, 4])
    assert repr(plan) == "Plan(num_tokens=2, top_k=2, num_experts=3, num_rows=6)"
    assert halmoe.plan([[2, 0], [2, -1]], 3, capacity=1).indices.tolist() == [1, -1, 0]


@pytest.mark.parametrize(("tokens", "width"), [(4, 2), (1024, 4), (1024, 1536), (16384, 768)])
@pytest.mark.parametrize("experts", [4, 64, 128])
@pytest.mark.parametrize("top_k", [1, 2, 4])
def test_routing_at_the_shapes_that_megablocks_tests(tokens, width, experts, top_k):
    x, weights = torch.randn(tokens, width), torch.rand(tokens * top_k)
    plan = halmoe.plan(torch.randint(experts, (tokens, top_k)), experts)
    order = plan.indices.long()
    routed = halmoe.gather(x, order, top_k, weights=weights)
    assert torch.equal(routed, x[order // top_k] * weights[order, None])
    by_token = weights.view(tokens, top_k).double()
    summed = halmoe.scatter(routed, plan, weights=weights)
    assert relative_error(summed, x * by_token.square().sum(1, keepdim=True)) < 1e-6
    gradient = halmoe.scatter_wgrad(routed, x, plan).view(tokens, top_k)
    assert relative_error(gradient, by_token * x.double().square().sum(1, keepdim=True)) < 1e-6


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_single_operations_compose_into_the_layer(dtype):
    x, ids, weights, gate_up, down = layer = random_layer(dtype=dtype)
    plan = halmoe.plan(ids, 4, pad_to=4)
    projected = halmoe.grouped_mm(halmoe.gather(x, plan), gate_up.mT, plan.offsets)
    routed = halmoe.grouped_mm(reference.activate(projected), list(down.mT), plan.offsets)
    out = halmoe.scatter(routed, plan, weights=weights)
    assert relative_error(out, reference.moe(*layer)) < 2 * TOLERANCE[dtype]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "gelu", "limit": 0.5},
        {"activation": "gelu_tanh", "gating": "interleaved"},
        {"activation": "relu", "gating": "none"},
        {"activation": "relu2"},
        {"activation": "gpt_oss", "alpha": 0.5},
    ],
)
def test_layer_options(options):
    x, ids, weights, gate_up, down = random_layer()
    if options.get("gating") == "none":
        gate_up = gate_up[:, :24]
    options |= {"gate_up_bias": torch.randn(gate_up.shape[:2]), "down_bias": torch.randn(4, 40)}
    expected = reference.moe(x, ids, weights, gate_up, down, addend=x, **options)
    in_place = halmoe.moe(x, ids, weights, gate_up, down, addend=x, **options)
    packed = halmoe.Experts(gate_up, down, **options)(x, ids, weights, addend=x)
    assert relative_error(in_place, expected) < 1e-5
    assert relative_error(packed, expected) < 1e-5


def test_an_empty_batch_gives_an_empty_result():
    assert halmoe.moe(*random_layer(tokens=0, width=4)).shape == (0, 4)


def test_an_output_over_its_input_is_refused():
    x, *rest = random_layer()
    with pytest.raises(ValueError, match="moe: out overlaps x"):
        halmoe.moe(x, *rest, out=x)


def test_separate_up_as_a_list():
    x, ids, weights, gate_up, down = layer = random_layer()
    gate, up = gate_up.chunk(2, 1)
    out = halmoe.moe(x, ids, weights, gate, down, up=[matrix.clone() for matrix in up])
    assert relative_error(out, reference.moe(*layer)) < 1e-5


def test_experts_keep_their_bit_width_and_stay_in_memory():
    *_, gate_up, down = random_layer(width=128, hidden=64, dtype=torch.bfloat16)
    experts = halmoe.Experts(gate_up, down)
    assert experts.nbytes == gate_up.nbytes + down.nbytes
    assert (
        repr(copy.deepcopy(experts)) == "Experts(num_experts=4, model_width=128, expert_width=64)"
    )
    with pytest.raises(TypeError, match="in memory only"):
        pickle.dumps(experts)


@pytest.mark.parametrize(
    ("error", "message", "change"),
    [
        (IndexError, r"moe: expert_ids\[0, 0\] is 4", {"expert_ids": torch.full((9, 2), 4)}),
        (TypeError, "moe: x is float64", {"x": torch.zeros(9, 40, dtype=torch.float64)}),
        (TypeError, "moe: down is a NoneType", {"down": None}),
        (TypeError, "moe: limit is 'high'", {"limit": "high"}),
        (
            ValueError,
            "moe: activation is 'swish', but must be one of 'silu'",
            {"activation": "swish"},
        ),
        (ValueError, "moe: weights has shape", {"weights": torch.zeros(9)}),
    ],
)
def test_errors_have_their_python_type(error, message, change):
    arguments = dict(
        zip(["x", "expert_ids", "weights", "gate_up", "down"], random_layer(), strict=True)
    )
    out = torch.full((9, 40), torch.nan)
    with pytest.raises(error, match=message):
        halmoe.moe(**arguments | change, out=out)
    assert out.isnan().all()


@pytest.mark.parametrize("convert", [lambda tensor: tensor, reference.to_numpy])
def test_an_impossible_result_is_a_memory_error(convert):
    x, w = torch.zeros(1, 1).expand(2**30, 1), torch.zeros(1, 1, 1).expand(1, 1, 2**30)
    with pytest.raises(MemoryError):
        halmoe.grouped_mm(convert(x), w, [0])
