"""Arguments in the forms that programs have at hand, for the plain functions and halmoe.torch."""

import copy
import pickle

import numpy as np
import pytest
import reference
import torch
from reference import FLOATS, random_layer, to_numpy
from test_arrays import OnlyDLPack

import halmoe
import halmoe.torch as ht

both = pytest.mark.parametrize("ops", [halmoe, ht], ids=["plain", "torch"])


class OnlyArray:
    def __init__(self, values):
        self.values = values

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


def batched(tensor):
    return tensor.unflatten(0, (2, 3))


def batched_with_gaps(tensor):
    """Its leading axes cannot be merged without a copy."""
    return batched(tensor).repeat(1, 2, 1)[:, :3]


@both
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("batch", [batched, batched_with_gaps])
def test_leading_axes(ops, batch, dtype):
    x, ids, weights, *layer = random_layer(tokens=6, dtype=dtype)
    for whole, flat in zip(ops.route(batch(x), 3), ops.route(x, 3), strict=True):
        assert torch.equal(whole, batched(flat))

    expected = ops.moe(x, ids, weights, *layer, addend=x)
    out = ops.moe(batch(x), batch(ids), batch(weights), *layer, addend=batch(x))
    assert torch.equal(out, batched(expected))
    assert torch.equal(ops.moe(batch(x), ids, weights, *layer, addend=x), batched(expected))
    assert torch.equal(ops.moe(x, batch(ids), batch(weights), *layer, addend=x), expected)

    plan, flat_plan = ops.plan(batch(ids), 4), ops.plan(ids, 4)
    assert (plan.num_tokens, plan.top_k) == (6, 2)
    rows = ops.gather(batch(x), plan, weights=batch(weights))
    assert torch.equal(rows, ops.gather(x, flat_plan, weights=weights))
    assert torch.equal(ops.scatter(rows, plan), batched(ops.scatter(rows, flat_plan)))
    dots = halmoe.scatter_wgrad(rows, batch(x), plan)
    assert torch.equal(dots, halmoe.scatter_wgrad(rows, x, flat_plan))


@pytest.mark.parametrize("convert", [to_numpy, OnlyDLPack])
def test_leading_axes_of_other_arrays_and_of_out(convert):
    x, ids, weights, *layer = random_layer(tokens=6)
    experts, out = halmoe.Experts(*layer), torch.zeros(2, 3, 40)
    experts(*(convert(batched_with_gaps(t)) for t in (x, ids, weights)), out=convert(out))
    assert torch.equal(out, batched(experts(x, ids, weights)))
    with pytest.raises(ValueError, match=r"out has strides .* must merge into one"):
        experts(batched(x), ids, weights, out=convert(batched_with_gaps(x)))


@both
def test_leading_axes_must_agree(ops):
    x, ids, weights, *layer = random_layer(tokens=6)
    with pytest.raises(ValueError, match=r"moe: expert_ids has the leading axes \[3, 2\], but x"):
        ops.moe(batched(x), ids.view(3, 2, 2), weights, *layer)
    with pytest.raises(ValueError, match=r"gather: the plan has the leading axes \[3, 2\], but x"):
        ops.gather(batched(x), ops.plan(ids.view(3, 2, 2), 4))


def test_gradients_keep_leading_axes_and_float64():
    x, ids, weights, *layer = random_layer(tokens=6)
    flat = x.requires_grad_(), weights.requires_grad_()
    whole = batched(x), batched(weights).double()
    expected = torch.autograd.grad(reference.moe(x, ids, weights, *layer).sum(), flat)
    gradients = torch.autograd.grad(ht.moe(whole[0], ids, whole[1], *layer).sum(), whole)
    for gradient, tensor, exact in zip(gradients, whole, expected, strict=True):
        torch.testing.assert_close(gradient, batched(exact).to(tensor.dtype), rtol=1e-4, atol=1e-5)


@both
@pytest.mark.parametrize("convert", [torch.Tensor.double, torch.Tensor.tolist])
def test_float64_and_listed_scores(ops, convert):
    x, ids, weights, *layer = random_layer()
    plan = ops.plan(ids, 4)
    calls = [
        lambda c: ops.route(c(x), 2, bias=c(x[0]))[1],
        lambda c: ops.moe(x, ids, c(weights), *layer),
        lambda c: ops.gather(x, plan, weights=c(weights)),
        lambda c: ops.scatter(x.repeat(2, 1), plan, weights=c(weights.flatten())),
    ]
    for call in calls:
        assert torch.equal(torch.as_tensor(call(convert)), call(torch.clone))


@both
def test_listed_weights_may_be_whole_numbers_but_not_hide_a_gradient(ops):
    x = torch.ones(2, 3)
    assert ops.gather(x, [1, 0], 1, weights=[2, 3])[:, 0].tolist() == [3, 2]
    with pytest.raises((TypeError, ValueError), match="gather: weights "):
        ops.gather(x, [1, 0], 1, weights=list(torch.ones(2, requires_grad=True)))


@both
@pytest.mark.parametrize(
    "indices",
    [range(2, -1, -1), OnlyArray([2, 1, 0]), np.arange(3, dtype=np.uint8)[::-1]],
    ids=lambda indices: type(indices).__name__,
)
def test_other_kinds_of_indices(ops, indices):
    x, w = torch.randn(3, 4), torch.randn(3, 4, 4)
    assert torch.equal(ops.gather(x, indices, 1), x.flip(0))
    assert ops.plan(indices, 3).indices.tolist() == [2, 1, 0]
    torch.testing.assert_close(ops.gather_mm(x, w, None, indices), x @ w.flip(0))


@both
def test_an_empty_list_is_indices(ops):
    nothing, w = torch.ones(0, 4), torch.ones(2, 4, 4)
    assert ops.gather(nothing, [], 1).shape == (0, 4)
    assert ops.plan([], 2).counts.tolist() == [0, 0]
    assert ops.gather_mm(w[0], w, None, []).shape == (0, 4, 4)
    assert not ops.grouped_mm(w[0], w[:0], []).any()
    assert not ops.moe(w[0, :2], [[], []], [[], []], w, w[..., :2]).any()


@both
@torch.no_grad()
def test_numpy_ids_and_a_parameter_list(ops):
    x, ids, weights, *layer = random_layer()
    lists = [torch.nn.ParameterList(stack.unbind()) for stack in layer]
    assert torch.equal(ops.moe(x, ids.numpy(), weights, *lists), ops.moe(x, ids, weights, *layer))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64, torch.complex64], ids=str)
@pytest.mark.parametrize("convert", [torch.clone, to_numpy])
def test_python_numbers_as_updates(dtype, convert):
    dst, dims = convert(torch.zeros(3, dtype=dtype)), ((), (0,), (0,))
    assert halmoe.xla_scatter(dst, [1], 2.5, *dims).tolist() == [0, 2.5, 0]
    assert halmoe.xla_scatter(dst, [[2], [0]], [1, 0.5], *dims).tolist() == [0.5, 0, 1]
    counts = halmoe.xla_scatter(dst, [[2], [0], [2]], 1, *dims, reduce_mode="sum")
    assert counts.tolist() == [1, 0, 2]


def test_a_number_that_dst_cannot_hold_is_refused():
    dst, dims = np.zeros(3, np.int8), ((), (0,), (0,))
    with pytest.raises(TypeError, match="xla_scatter: src is float64"):
        halmoe.xla_scatter(dst, [1], 2.5, *dims)
    with pytest.raises(ValueError, match="xla_scatter: src holds a number that int8 cannot"):
        halmoe.xla_scatter(dst, [1], 300, *dims)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [torch.clone, batched])
def test_out_may_be_the_addend(dtype, shape):
    x, ids, weights, *layer = random_layer(tokens=6, dtype=dtype)
    for run in (lambda *batch, **more: halmoe.moe(*batch, *layer, **more), halmoe.Experts(*layer)):
        total = shape(torch.randn_like(x))
        expected = run(shape(x), ids, weights, addend=total)
        assert run(shape(x), ids, weights, addend=total, out=total) is total
        assert torch.equal(total, expected)
    both_halves = torch.zeros(7, 40, dtype=dtype)
    with pytest.raises(ValueError, match="out overlaps addend"):
        halmoe.moe(x, ids, weights, *layer, addend=both_halves[1:], out=both_halves[:-1])


@both
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda p: pickle.loads(pickle.dumps(p))]
)
def test_a_plan_can_be_copied_and_pickled(ops, clone):
    x, ids, *_ = random_layer(tokens=6)
    for plan, top_k in [
        (ops.plan(batched(ids), 4, pad_to=4), None),
        (ops.plan(ids.flatten(), 4), 2),
    ]:
        again = clone(plan)
        assert repr(again) == repr(plan)
        assert torch.equal(again.offsets, plan.offsets)
        rows = ops.gather(x, again, top_k)
        assert torch.equal(rows, ops.gather(x, plan, top_k))
        assert torch.equal(ops.scatter(rows, again, top_k), ops.scatter(rows, plan, top_k))


def test_experts_can_be_copied():
    x, ids, weights, *layer = random_layer()
    experts = halmoe.Experts(*layer)
    assert torch.equal(copy.copy(experts)(x, ids, weights), experts(x, ids, weights))


X, IDS, WEIGHTS, *LAYER = random_layer()
MISTYPED = {
    "top_k": lambda ops, value: ops.route(X, value),
    "groups": lambda ops, value: ops.route(X, 1, groups=value, top_groups=1),
    "scale": lambda ops, value: ops.route(X, 1, scale=value),
    "scoring": lambda ops, value: ops.route(X, 1, scoring=value),
    "group_ranking": lambda ops, value: ops.route(X, 1, group_ranking=value),
    "num_experts": lambda ops, value: ops.plan(IDS, value),
    "capacity": lambda ops, value: ops.plan(IDS, 4, capacity=value),
    "num_batch_axes": lambda ops, value: ops.gather_mm(X, X.T, num_batch_axes=value),
    "gating": lambda ops, value: ops.moe(X, IDS, WEIGHTS, *LAYER, gating=value),
    "activation": lambda ops, value: ops.moe(X, IDS, WEIGHTS, *LAYER, activation=value),
    "limit": lambda ops, value: ops.moe(X, IDS, WEIGHTS, *LAYER, limit=value),
}


@pytest.mark.parametrize("name", MISTYPED)
def test_a_mistyped_option_raises_what_the_plain_function_does(name):
    is_number = name in ("scale", "limit")
    values = [torch.ones((), requires_grad=True)] if is_number else [1.5, 2**70]
    for value in ["2", [1], *values]:
        with pytest.raises((TypeError, ValueError), match=rf"^\w+: {name} ") as plain:
            MISTYPED[name](halmoe, value)
        with pytest.raises(plain.type, match=rf"^\w+: {name} "):
            MISTYPED[name](ht, value)


@both
def test_groups_ranked_by_their_best_score(ops):
    """DeepSeek-V2's router."""
    logits = torch.randn(50, 24)
    scores = logits.softmax(-1).view(50, 6, 4)
    best_groups = scores.amax(-1).topk(2).indices
    is_eligible = torch.zeros(50, 6).scatter(1, best_groups, 1)[..., None]
    expected_weights, expected_ids = (scores * is_eligible).flatten(1).topk(3)
    ids, weights = ops.route(logits, 3, groups=6, top_groups=2, group_ranking="max")
    assert torch.equal(ids.long(), expected_ids)
    torch.testing.assert_close(weights, expected_weights)
    assert not torch.equal(ops.route(logits, 3, groups=6, top_groups=2)[0], ids)
