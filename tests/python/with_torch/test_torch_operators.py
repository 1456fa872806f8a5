import itertools
from functools import partial

import pytest
import torch
from gradient_checks import assert_near, assert_same_gradients
from reference import FLOATS

import halmoe
import halmoe.torch as ht

# Expert 3 is empty, and token 1 names an expert twice.
IDS = torch.tensor([[0, 1], [2, 2], [-1, -1], [4, -1], [1, 0], [0, 4], [0, 2]])
PLANS = [{}, {"pad_to": 4}, {"capacity": 2}, {"capacity": 0}]
OFFSETS = torch.tensor([2, 2, 9, 40], dtype=torch.int32)


def plain_gather(x, weights, indices):
    rows = x[indices // 2] * weights.flatten()[indices, None]
    return torch.where(indices[:, None] >= 0, rows, 0)


def plain_scatter(routed, weights, indices):
    kept = indices[indices >= 0].long()
    rows = routed[indices >= 0] * weights.flatten()[kept, None]
    return routed.new_zeros(weights.numel() // 2, routed.shape[1]).index_add(0, kept // 2, rows)


def plain_grouped_mm(x, w):
    *groups, rest = x.tensor_split(OFFSETS.tolist())
    products = [rows @ matrix for rows, matrix in zip(groups, w, strict=True)]
    return torch.cat([*products, x.new_zeros(len(rest), w.shape[2])])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_route(scoring, dtype):
    for experts, renormalize, groups in itertools.product([4, 36], [False, True], [None, 2]):
        logits = torch.randn(50, experts).to(dtype)
        options = {"scoring": scoring, "renormalize": renormalize, "scale": 2.5}
        options |= {"bias": torch.randn(experts), "groups": groups, "top_groups": groups and 1}
        ids = halmoe.route(logits, 2, **options)[0]
        assert torch.equal(ht.route(logits, 2, **options)[0], ids)

        def plain(logits, ids=ids, renormalize=renormalize):
            scores = logits.softmax(-1) if scoring == "softmax" else logits.sigmoid()
            picked = scores.gather(1, ids.long())
            return 2.5 * (
                picked / (picked.sum(-1, keepdim=True) + 1e-20) if renormalize else picked
            )

        def ours(logits, options=options):
            return ht.route(logits, 2, **options)[1]

        assert_same_gradients(ours, plain, {"logits": logits})


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
def test_route_gives_masked_experts_no_gradient(scoring):
    logits = torch.tensor([[-torch.inf, 0.0, 1.0, -torch.inf]], requires_grad=True)
    ht.route(logits, 3, scoring=scoring, renormalize=True)[1][0, 0].backward()
    assert logits.grad.sign().tolist() == [[0, -1, 1, 0]]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("options", PLANS)
def test_gather_and_scatter(options, dtype):
    plain_plan = halmoe.plan(IDS, 5, **options)
    indices = plain_plan.indices
    x, routed = torch.randn(7, 19).to(dtype), torch.randn(len(indices), 19).to(dtype)
    routed[indices < 0] = torch.nan
    for plan, weights in [
        (ht.plan(IDS, 5, **options), torch.rand(7, 2)),
        (ht.plan(IDS.flatten(), 5, **options), torch.rand(14).to(dtype)),
        (halmoe.plan(IDS.numpy(), 5, **options), torch.rand(14)),
    ]:
        for name in ("indices", "counts", "offsets"):
            assert getattr(plan, name).tolist() == getattr(plain_plan, name).tolist()
        assert torch.equal(halmoe.gather(x, plan, 2), halmoe.gather(x, plain_plan))
        for ours, plain, rows in [
            (ht.gather, plain_gather, {"x": x}),
            (ht.scatter, plain_scatter, {"routed": routed}),
        ]:
            sides = partial(ours, routing=plan, top_k=2), partial(plain, indices=indices)
            for wanted in (None, ["weights"], list(rows)):
                assert_same_gradients(*sides, rows | {"weights": weights}, wanted)


def test_a_permutation_without_weights():
    indices = torch.randperm(14)
    plain = {"weights": torch.ones(14), "indices": indices}
    ours = {"routing": indices, "top_k": 2}
    x, routed = {"x": torch.randn(7, 5)}, {"routed": torch.randn(14, 5)}
    assert_same_gradients(partial(ht.gather, **ours), partial(plain_gather, **plain), x)
    assert_same_gradients(partial(ht.scatter, **ours), partial(plain_scatter, **plain), routed)


def test_bad_routing_is_refused():
    x, plan = torch.ones(7, 3), ht.plan(IDS, 5)
    with pytest.raises(ValueError, match="gather: top_k is 1, but the plan was made for 2"):
        ht.gather(x, plan, 1)
    with pytest.raises(ValueError, match="must divide the 14 assignments"):
        ht.gather(x, ht.plan(IDS.flatten(), 5), 3)
    with pytest.raises(ValueError, match="top_k is needed"):
        ht.gather(x, plan.indices)
    with pytest.raises(IndexError, match="is -1"):
        ht.gather(x, plan.indices, 2)
    plan.indices[0] = 14
    with pytest.raises(IndexError, match=r"indices\[0\] is 14"):
        ht.gather(x, plan)


@pytest.mark.parametrize("w_dtype", FLOATS)
def test_grouped_mm(w_dtype):
    for dtype, transposed in itertools.product({w_dtype, torch.float32}, [False, True]):
        x, w = torch.randn(43, 21).to(dtype), torch.randn(4, 21, 70).to(w_dtype)
        x[40:] = torch.nan
        inputs = {"x": x, "w": w.mT.contiguous().mT if transposed else w}
        for wanted in (None, ["x"], ["w"]):
            ours = partial(ht.grouped_mm, offsets=OFFSETS)
            assert_same_gradients(ours, plain_grouped_mm, inputs, wanted)


def test_second_derivatives_of_the_linear_operators():
    plan = ht.plan(IDS, 5, capacity=3)

    def ours(x, weights, w):
        rows = ht.gather(x, plan, weights=weights)
        return ht.scatter(ht.grouped_mm(rows, w, plan.offsets), plan, weights=weights)

    def plain(x, weights, w):
        rows = plain_gather(x, weights, plan.indices)
        return plain_scatter((rows.view(5, 3, -1) @ w).flatten(0, 1), weights, plan.indices)

    def penalty_gradients(function, inputs):
        inputs = [tensor.clone().requires_grad_() for tensor in inputs]
        first = torch.autograd.grad(function(*inputs).square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), inputs)

    inputs = [torch.randn(7, 6), torch.rand(7, 2), torch.randn(5, 6, 4)]
    expected = penalty_gradients(plain, [tensor.double() for tensor in inputs])
    for actual, exact in zip(penalty_gradients(ours, inputs), expected, strict=True):
        assert_near(actual, exact, 1e-5)
