"""The operators under opcheck, torch.compile, autocast and checkpointing, and in the examples."""

import pytest
import reference
import torch
from gradient_checks import assert_near, example
from torch.utils.checkpoint import checkpoint

import halmoe.torch as ht


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def operator_arguments():
    ids = torch.tensor([[0, 1], [2, 2], [-1, 0]])
    plan = ht.plan(ids, 4, pad_to=2)
    routing, rows = (plan.indices, 2, 3), plan.num_rows
    layer = [leaf(3, 8), leaf(3, 2), leaf(4, 8, 10).detach().mT.requires_grad_(), leaf(4, 8, 5)]
    layer += [None, leaf(4, 10), leaf(4, 8)]
    options = ("concat", "silu", None, 2.0)
    constants = [None if tensor is None else tensor.detach() for tensor in layer]
    is_wanted = [True, False, True, True, False, True, False]
    return {
        "route": (leaf(3, 4), 2, torch.rand(4), None, None, "softmax", True, 1.0),
        "route_backward": (torch.randn(3, 4), ids.abs(), torch.randn(3, 2), "sigmoid", True, 1.0),
        "plan": (ids, 4, 2, None),
        "gather": (leaf(3, 8), leaf(3, 2), *routing),
        "scatter": (leaf(rows, 8), leaf(6), *routing),
        "scatter_wgrad": (leaf(rows, 8), leaf(3, 8), *routing),
        "grouped_mm": (leaf(rows, 8), leaf(4, 8, 5), plan.offsets),
        "grouped_mm_wgrad": (leaf(rows, 8), leaf(rows, 5), plan.offsets),
        "gather_mm": (leaf(3, 1, 1, 8), leaf(4, 8, 5), None, ids.abs(), 0, False),
        "moe": (*layer, ids, leaf(3, 8), True, *options),
        "moe_backward": (
            *constants,
            is_wanted,
            ids,
            torch.randn(6, 10),
            torch.randn(3, 8),
            *options,
        ),
    }


@pytest.mark.parametrize("name", operator_arguments())
def test_opcheck(name):
    results = torch.library.opcheck(getattr(torch.ops.halmoe, name), operator_arguments()[name])
    assert set(results.values()) == {"SUCCESS"}


def every_operator(x, router, gate_up, down):
    ids, weights = ht.route(x @ router, 2)
    plan = ht.plan(ids, 4, pad_to=2)
    rows = ht.grouped_mm(ht.gather(x, plan), gate_up.mT[..., :16], plan.offsets)
    mixed = ht.scatter(rows, plan, weights=weights)
    mixed = mixed + ht.gather_mm(x[:, None, None], gate_up[:, :16], None, ids).sum((1, 2))
    return ht.moe(x, ids, weights, gate_up, down, addend=mixed)


def result_and_gradients(function, tokens=9):
    torch.manual_seed(0)
    inputs = [leaf(tokens, 16), leaf(16, 4), leaf(4, 24, 16), leaf(4, 16, 12)]
    out = function(*inputs)
    return out, *torch.autograd.grad(out.float().square().sum(), inputs)


def assert_as_eager(function, tolerance, tokens=9):
    expected = result_and_gradients(every_operator, tokens)
    for actual, eager in zip(result_and_gradients(function, tokens), expected, strict=True):
        assert_near(actual, eager, tolerance)


def test_compile_with_any_number_of_tokens():
    compiled = torch.compile(every_operator, fullgraph=True, dynamic=True)
    assert_as_eager(compiled, 1e-6)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_as_eager(compiled, 1e-6, tokens=13)


def test_a_plan_crosses_the_edge_of_a_compiled_graph():
    ids, x = torch.tensor([[0, 1], [2, -1]]), torch.randn(2, 3)
    plan = torch.compile(ht.plan, fullgraph=True, backend="aot_eager")(ids, 3, capacity=2)
    rows = torch.compile(ht.gather, fullgraph=True, backend="aot_eager")(x, plan)
    assert torch.equal(rows, ht.gather(x, ht.plan(ids, 3, capacity=2)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(reentrant):
    expected = result_and_gradients(every_operator)[1:]
    torch.manual_seed(0)
    inputs = [leaf(9, 16), leaf(16, 4), leaf(4, 24, 16), leaf(4, 16, 12)]
    checkpoint(every_operator, *inputs, use_reentrant=reentrant).square().sum().backward()
    for tensor, gradient in zip(inputs, expected, strict=True):
        assert_near(tensor.grad, gradient, 1e-6)


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(compiled):
    def mixed_precision(*inputs):
        with torch.autocast("cpu", torch.bfloat16):
            return every_operator(*inputs)

    if compiled:
        mixed_precision = torch.compile(mixed_precision, fullgraph=True, backend="aot_eager")
    dtypes = [tensor.dtype for tensor in result_and_gradients(mixed_precision)]
    assert dtypes == [torch.bfloat16] + [torch.float32] * 4
    assert_as_eager(mixed_precision, 0.05)


def test_second_derivatives_of_route_and_moe_raise():
    x, ids, weights, gate_up, down = reference.random_layer()
    x.requires_grad_()
    for out in (ht.route(x, 2)[1], ht.moe(x, ids, weights, gate_up, down)):
        (first,) = torch.autograd.grad(out.sum(), x, create_graph=True)
        with pytest.raises(RuntimeError, match="no autograd formula"):
            first.sum().backward()


def test_fine_tuning_follows_eager():
    fine_tune = example("fine_tune")["fine_tune"]
    with torch.profiler.profile() as profile:
        fine_tune("halmoe", 1)
    assert "halmoe::moe_backward" in {event.name for event in profile.events()}
    losses = fine_tune("halmoe", 20)
    assert losses == pytest.approx(fine_tune("eager", 20), rel=1e-4)
    assert losses[-1] < 0.8 * losses[0]


def test_the_dropless_layer_is_the_plain_formula_and_learns():
    names = example("dropless_lora")
    layer = names["DroplessLayer"](width=16, hidden=12, experts=4, top_k=2, rank=3)
    for experts in (layer.gate_up, layer.down):
        torch.nn.init.normal_(experts.lora_b)
    x = torch.randn(20, 16)
    out, balance = layer(x)

    scores = layer.router(x).softmax(-1)
    weights, ids = scores.topk(2)
    merged = [(e.frozen + e.lora_a @ e.lora_b).mT for e in (layer.gate_up, layer.down)]
    expected = reference.moe(x, ids, weights / weights.sum(-1, keepdim=True), *merged)
    expected_balance = 4 * (ids.flatten().bincount(minlength=4) / 40) @ scores.mean(0)
    assert_near(out, expected, 1e-5)
    assert_near(balance, expected_balance, 1e-5)
    learning = [parameter for parameter in layer.parameters() if parameter.requires_grad]
    for ours, plain in zip(
        torch.autograd.grad(out.square().mean() + balance, learning),
        torch.autograd.grad(expected.square().mean() + expected_balance, learning),
        strict=True,
    ):
        assert_near(ours, plain, 1e-4)
    history = names["train"](40)
    assert history[-1][0] < 0.7 * history[0][0]
