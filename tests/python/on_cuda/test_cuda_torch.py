import pytest
import torch
from on_device import DEVICE, WILD, assert_close, moved, needs_device
from reference import FLOATS, random_layer, relative_error
from test_cuda_layer import FORMULAS, full_layer
from tiny_models import MODELS, experts_in, tiny_model

import halmoe.torch as ops
from halmoe import _native

pytestmark = needs_device


def result_and_gradients(function, tensors):
    leaves = [t.detach().requires_grad_(t.is_floating_point()) for t in tensors]
    result = function(*leaves)
    grad = (
        torch.arange(result.numel(), device=result.device).view(result.shape).sin().to(result.dtype)
    )
    return result, *torch.autograd.grad(result, [t for t in leaves if t.requires_grad], grad)


def assert_trains_as_on_cpu(function, *tensors):
    actual = result_and_gradients(function, map(moved, tensors))
    for got, expected in zip(actual, result_and_gradients(function, tensors), strict=True):
        assert got.dtype == expected.dtype
        assert_close(got, expected, slack=4)


@pytest.mark.parametrize("scoring", ["softmax", "sigmoid"])
@pytest.mark.parametrize("renormalize", [False, True])
def test_route_gradient(scoring, renormalize):
    def weights_of(logits):
        return ops.route(logits, 3, scoring=scoring, renormalize=renormalize, scale=2.0)[1]

    logits = torch.rand(45, 11).argsort() / 4
    for dtype in FLOATS:
        assert_trains_as_on_cpu(weights_of, logits.to(dtype))

    # Only C++ can hand the backward pass a bad id.
    ids, grad = torch.tensor([[2, *WILD]] * 45), torch.randn(45, 5)
    options = (scoring, renormalize, 1.0)
    expected = _native.route_backward(logits, ids[:, :1], grad[:, :1], *options)
    for given in (ids, ids.int()):
        actual = _native.route_backward(*map(moved, (logits, given, grad)), *options)
        torch.testing.assert_close(actual.cpu(), expected)


@pytest.mark.parametrize("options", [{}, {"pad_to": 4}, {"capacity": 3}])
def test_routing_gradients(options):
    def round_trip(x, weights, ids):
        plan = ops.plan(ids, 5, **options)
        return ops.scatter(ops.gather(x, plan, weights=weights).sin(), plan, weights=weights)

    assert_trains_as_on_cpu(
        round_trip, torch.randn(19, 12), torch.randn(19, 2), torch.randint(-1, 5, (19, 2))
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [7, 301])
def test_matmul_gradients(dtype, rows):
    x, w = torch.randn(rows, 24).to(dtype), torch.randn(4, 24, 40).to(dtype)
    ends = torch.tensor([0, rows // 3, rows // 3, rows - 2])
    for stored in (w, w.mT.contiguous().mT):
        assert_trains_as_on_cpu(ops.grouped_mm, x, stored, ends)
        assert_trains_as_on_cpu(
            lambda x, w, ids: ops.gather_mm(x[:, None, None], w, None, ids),
            x,
            stored,
            torch.randint(4, (rows, 2)),
        )


def test_bad_indices_reach_neither_tensor_cores_nor_gradients():
    x, w = (torch.ones(s, dtype=torch.bfloat16, device=DEVICE) for s in ((99, 8), (5, 8, 8)))
    wild = torch.tensor([3, *WILD], device=DEVICE)
    assert all(t.isfinite().all() for t in result_and_gradients(ops.grouped_mm, (x, w, wild)))
    for is_flat in (False, True):
        _, of_x, of_w = result_and_gradients(
            lambda x, w, is_flat=is_flat: ops.gather_mm(x, w, None, wild, flat_indices=is_flat),
            (x[:5, None], w),
        )
        assert of_x.flatten(1).any(1).tolist() == [True] + [False] * 4
        assert of_w.flatten(1).any(1).tolist() == [False] * 3 + [True, False]


@pytest.mark.parametrize("options", FORMULAS)
@pytest.mark.parametrize(("dtype", "tokens"), [(FLOATS[0], 9), (FLOATS[1], 9), (FLOATS[2], 150)])
def test_layer_gradients(options, dtype, tokens):
    arguments, extras = full_layer(options, tokens=tokens, dtype=dtype)

    def layer(*tensors):
        return ops.moe(*tensors[:5], **dict(zip(extras, tensors[5:], strict=True)), **options)

    tensors = (*arguments, *extras.values())
    if dtype == torch.float32:
        return assert_trains_as_on_cpu(layer, *tensors)
    # By norm, because rounding may put a single value on the other side of a kink.
    actual = result_and_gradients(layer, map(moved, tensors))
    for got, expected in zip(actual, result_and_gradients(layer, tensors), strict=True):
        assert relative_error(got.cpu(), expected.double()) < 0.06


def test_layer_gradients_with_mixed_dtypes_and_a_separate_up():
    x, ids, weights, gate_up, down = random_layer()
    gate, up = gate_up.half().chunk(2, 1)
    assert_trains_as_on_cpu(
        lambda *t: ops.moe(*t[:5], up=t[5]), x, ids, weights, gate, down.bfloat16(), up
    )


@pytest.mark.parametrize("tokens", [2, 150])
def test_compiled_and_under_autocast(tokens):
    tensors = [moved(t) for t in random_layer(tokens=tokens)]
    exact = result_and_gradients(ops.moe, tensors)
    compiled = torch.compile(ops.moe, fullgraph=True, backend="aot_eager")
    with torch.autocast(DEVICE, torch.bfloat16):
        actual = result_and_gradients(compiled, tensors)
        inferred = compiled(*tensors)
    assert actual[0].dtype == inferred.dtype == torch.bfloat16
    for got, expected in zip((*actual, inferred), (*exact, exact[0]), strict=True):
        assert relative_error(got, expected.double()) < 0.02


@pytest.mark.parametrize("name", ["addend", "down_bias"])
def test_compiled_training_refuses_what_would_broadcast(name):
    x, ids, weights, gate_up, down = map(moved, random_layer())
    rows = x.shape[0] if name == "addend" else down.shape[0]
    compiled = torch.compile(ops.moe, fullgraph=True, backend="aot_eager")
    with pytest.raises(ValueError, match=f"moe: {name} has shape"):
        compiled(x.requires_grad_(), ids, weights, gate_up, down, **{name: x.new_ones(rows, 1)})


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_transformers_models(kind):
    tokens = torch.randint(3, 99, (2, 19), device=DEVICE)
    eager, model = tiny_model(kind, "eager").to(DEVICE), tiny_model(kind).to(DEVICE)
    expected = eager(tokens, use_cache=False).logits.double()
    assert 0 < relative_error(model(tokens, use_cache=False).logits, expected) < 1e-4

    ours, theirs = experts_in(model)[0].bfloat16(), experts_in(eager)[0]
    for count in (1, 100):
        weights, ids = torch.randn(count, 8, device=DEVICE).softmax(-1).topk(2)
        x = torch.randn(count, 64, device=DEVICE)
        assert (
            relative_error(ours(x.bfloat16(), ids, weights), theirs(x, ids, weights).double())
            < 0.02
        )


@torch.no_grad()
def test_transformers_with_sentinels_and_a_function_of_its_own():
    model = tiny_model()
    experts = experts_in(model)[0]
    x, ids, weights = torch.randn(100, 64), torch.randint(9, (100, 2)), torch.rand(100, 2)
    for function in (experts.act_fn, torch.nn.Tanh()):
        experts.act_fn = function
        expected = experts.cpu()(x, ids, weights)
        assert_close(experts.to(DEVICE)(*map(moved, (x, ids, weights))), expected)
