"""Groups that are large enough for tensor cores. HALMOE_TENSOR_CORES=mma runs them on mma.sync."""

import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import reference
import torch
from on_device import DEVICE, WILD, assert_as_on_cpu, assert_close, layouts, moved, needs_device
from reference import random_layer, relative_error
from test_cuda_layer import FORMULAS, full_layer
from test_cuda_torch import assert_trains_as_on_cpu, result_and_gradients

import halmoe
import halmoe.torch

pytestmark = needs_device
halves = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
#: Groups that end inside a tile, at its edge and just past it, and empty ones.
RAGGED = {"few": [3, 0, 64, 65, 1, 0, 17], "many": [1, 0, 128, 129, 63, 300, 0, 64, 257]}


def ends_of(groups):
    return torch.tensor(RAGGED[groups]).cumsum(0)


def kernels_of(run, unit):
    """The names of the kernels that `run` launches in a new context, which reads the variable."""
    with (
        mock.patch.dict(os.environ, HALMOE_TENSOR_CORES=unit),
        ThreadPoolExecutor(1) as pool,
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile,
    ):
        pool.submit(run).result()
        torch.cuda.synchronize()
    return [event.name for event in profile.events() if event.name.startswith("_kernel")]


def test_only_large_groups_of_one_half_type_go_to_tensor_cores():
    def tiled_products(tokens, dtype, unit="wgmma", **options):
        arguments = [moved(t) for t in random_layer(tokens=tokens, dtype=dtype)]
        names = kernels_of(lambda: halmoe.moe(*arguments, **options), unit)
        assert names
        return sum("stored_words" in name for name in names)

    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this card has no tensor cores that halmoe uses")
    assert tiled_products(99, torch.bfloat16) == tiled_products(99, torch.float16, "mma") == 2
    assert tiled_products(1, torch.bfloat16) == tiled_products(99, torch.float32) == 0
    assert tiled_products(99, torch.bfloat16, precision="float32") == 0
    assert tiled_products(99, torch.bfloat16, "none") == 0


def test_an_unknown_unit_is_refused():
    with pytest.raises(ValueError, match="HALMOE_TENSOR_CORES is 'amx', but must be wgmma, mma or"):
        kernels_of(lambda: halmoe.moe(*map(moved, random_layer())), "amx")


@halves
@pytest.mark.parametrize(("tokens", "experts"), [(3000, 1024), (3000, 1025), (300_000, 3)])
def test_many_experts_or_rows_are_sorted_in_another_way(dtype, tokens, experts):
    arguments = random_layer(tokens, width=8, hidden=8, experts=experts, dtype=dtype)
    assert_close(halmoe.moe(*map(moved, arguments)), halmoe.moe(*arguments), slack=2)


@halves
def test_many_tokens_go_in_chunks(dtype):
    arguments = [moved(t) for t in random_layer(1_500_001, width=8, hidden=8, dtype=dtype)]
    assert_close(halmoe.moe(*arguments), halmoe.moe(*arguments, precision="float32"), slack=2)


@halves
@pytest.mark.parametrize("groups", RAGGED)
@pytest.mark.parametrize(
    ("depth", "columns"), [(8, 8), (64, 256), (328, 264), (72, 288), (77, 131)]
)
def test_ragged_groups(dtype, groups, depth, columns):
    ends = ends_of(groups)
    x = torch.randn(int(ends[-1]) + 5, depth).to(dtype)
    w = torch.randn(len(ends), depth, columns).to(dtype)
    grad = torch.randn(len(x), columns).to(dtype)
    x[-5:] = grad[-5:] = torch.nan
    for i, (rows, matrices, grads) in enumerate(zip(*map(layouts, (x, w, grad)), strict=True)):
        assert_as_on_cpu(halmoe.grouped_mm, rows, matrices, ends, layout=i)
        assert_as_on_cpu(halmoe.grouped_mm_wgrad, rows, grads, ends, layout=i)


@halves
@pytest.mark.parametrize("groups", RAGGED)
def test_whole_numbers_are_summed_exactly(dtype, groups):
    ends = ends_of(groups)
    x = torch.randint(-9, 9, (int(ends[-1]), 520)).to(dtype)
    w = torch.randint(-9, 9, (len(ends), 520, 520)).to(dtype)
    for operation, other in (
        (halmoe.grouped_mm, w),
        (halmoe.grouped_mm, w.mT),
        (halmoe.grouped_mm_wgrad, x),
    ):
        assert torch.equal(
            operation(*map(moved, (x, other, ends))).cpu(), operation(x, other, ends)
        )


@halves
def test_experts_that_share_one_matrix(dtype):
    ends = ends_of("many")
    x = torch.randint(-9, 9, (int(ends[-1]), 96)).to(dtype)
    w = torch.randint(-9, 9, (96, 96)).to(dtype)
    for matrix in (w, w.mT):
        shared = matrix.to(DEVICE).expand(len(ends), -1, -1)
        result = halmoe.grouped_mm(moved(x), shared, moved(ends))
        assert torch.equal(result.cpu(), (x.float() @ matrix.float()).to(dtype))


@halves
@pytest.mark.parametrize("height", [1, 3])
def test_gather_mm(dtype, height):
    lhs, rhs = torch.randn(90, 1, height, 72).to(dtype), torch.randn(5, 72, 136).to(dtype)
    ids = torch.randint(5, (90, 4))
    assert_as_on_cpu(halmoe.gather_mm, lhs, rhs, None, ids)
    assert_as_on_cpu(halmoe.gather_mm, lhs[:4, 0], rhs, None, ids)
    assert_as_on_cpu(halmoe.gather_mm, lhs[:, 0], rhs, torch.randint(90, (90, 4)), ids)


@halves
def test_a_product_with_a_bad_index_is_zero(dtype):
    matrices = torch.full((2, 8, 8), torch.inf, dtype=dtype, device=DEVICE)
    wild = torch.tensor([1, 2, -1, *WILD], device=DEVICE)
    for indices in ((wild, wild * 0), (wild * 0, wild)):
        product = halmoe.gather_mm(matrices, matrices, *indices)
        assert product[:, 0, 0].tolist() == [torch.inf] + [0] * 6


@halves
@pytest.mark.parametrize("tokens", [70, 700])
@pytest.mark.parametrize("options", FORMULAS)
@pytest.mark.parametrize(("width", "hidden"), [(264, 136), (416, 208)])
def test_the_layer_over_several_tiles(dtype, tokens, options, width, hidden):
    arguments, extras = full_layer(options, tokens=tokens, width=width, hidden=hidden, dtype=dtype)
    x, ids, weights, gate_up, down = arguments
    ids[ids == 2] = -1
    expected = reference.moe(*arguments, **extras, **options)
    ids[::3, 0] = torch.tensor(WILD).repeat(tokens)[: len(ids[::3])]
    options = options | {name: moved(tensor) for name, tensor in extras.items()}
    for stored in (gate_up, gate_up.mT.contiguous().mT):
        result = halmoe.moe(*map(moved, (x, ids, weights, stored, down)), **options)
        assert_close(result, expected, slack=2)


@pytest.mark.parametrize("is_trained", [False, True])
@pytest.mark.parametrize("gating", ["concat", "interleaved"])
@pytest.mark.parametrize("overflows", ["hidden", "routed"])
def test_a_float16_result_that_fits_does_not_overflow_on_the_way(overflows, gating, is_trained):
    (x, ids, weights, gate_up, down), extras = full_layer({}, tokens=150, dtype=torch.float16)
    x[::7] *= 1000 if overflows == "hidden" else 60
    down *= 1 if overflows == "hidden" else 100
    weights[::7] *= 1e-5
    arguments = x, ids, weights, gate_up, down
    hidden = reference.activate(x.double() @ gate_up.double().mT, gating)
    assert (hidden.abs().max() > 65504) == (overflows == "hidden")
    assert (hidden @ down.double().mT).abs().max() > 65504

    x, *others = map(moved, arguments)
    options = {name: moved(tensor) for name, tensor in extras.items()}
    result = halmoe.torch.moe(x.requires_grad_(is_trained), *others, gating=gating, **options)
    expected = reference.moe(*arguments, gating=gating, **extras)
    for tokens in (slice(None), slice(None, None, 7)):
        assert relative_error(result[tokens].cpu(), expected[tokens]) < 2e-3


def test_float16_gradients_that_fit_do_not_overflow_on_the_way():
    x, ids, weights, gate_up, down = full_layer({}, tokens=150, dtype=torch.float16)[0]
    gate_up, down = gate_up / 100, down * 300
    grad = (1000 * torch.randn(x.shape, generator=torch.Generator().manual_seed(0))).half()
    assert (grad.double() @ down.double()).abs().max() > 65504  # That of the hidden rows.

    def gradients(layer, x, ids, weights, *matrices):
        leaves = [tensor.detach().requires_grad_() for tensor in (x, weights)]
        result = layer(leaves[0], ids, leaves[1], *matrices)
        return torch.autograd.grad(result, leaves, grad.to(result))

    exact = gradients(reference.moe, x.double(), ids, weights.double(), gate_up, down)
    actual = gradients(halmoe.torch.moe, *map(moved, (x, ids, weights, gate_up, down)))
    for got, expected in zip(actual, exact, strict=True):
        assert expected.abs().max() < 65504
        assert relative_error(got.cpu(), expected) < 4e-3


@halves
def test_layer_gradients_over_several_tiles(dtype):
    (x, ids, weights, gate_up, down), extras = full_layer(
        {}, tokens=500, width=264, hidden=136, dtype=dtype
    )

    def layer(x, ids, weights, gate, up, down, *others):
        options = dict(zip(extras, others, strict=True))
        return halmoe.torch.moe(x, ids, weights, gate, down, up=up, **options)

    tensors = (x, ids, weights, *gate_up.chunk(2, 1), down.mT.contiguous().mT, *extras.values())
    actual = result_and_gradients(layer, map(moved, tensors))
    for got, expected in zip(actual, result_and_gradients(layer, tensors), strict=True):
        assert relative_error(got.cpu(), expected.double()) < 2 * reference.TOLERANCE[dtype]


@pytest.mark.parametrize("tokens", [70, 700])
@pytest.mark.parametrize("trained", [[0], [2], [3], [4], [0, 2], [0, 2, 3, 4]])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"activation": "gelu_tanh"}, {"activation": "gpt_oss", "gating": "interleaved"}]
)
def test_any_gradients_through_a_fused_activation(tokens, trained, is_transposed, options):
    arguments, extras = full_layer(
        options, tokens=tokens, width=264, hidden=328, dtype=torch.bfloat16
    )
    arguments[1][arguments[1] == 2] = -1

    def gradients(layer, tensors):
        leaves = [t.detach().requires_grad_(i in trained) for i, t in enumerate(tensors)]
        result = layer(*leaves[:5], **dict(zip(extras, leaves[5:], strict=True)), **options)
        return torch.autograd.grad(result, [leaves[i] for i in trained], leaves[0].detach())

    matrices = (w.mT.contiguous().mT if is_transposed else w for w in arguments[3:])
    tensors = (*arguments[:3], *matrices, *extras.values())
    exact = gradients(reference.moe, [t.double() if t.is_floating_point() else t for t in tensors])
    for got, expected in zip(gradients(halmoe.torch.moe, map(moved, tensors)), exact, strict=True):
        assert relative_error(got.cpu(), expected) < 2 * reference.TOLERANCE[torch.bfloat16]


def test_long_groups_of_a_wide_layer():
    """On Hopper they take wide tiles, and the tokens are sorted for the weights' gradient."""
    tensors = random_layer(tokens=6000, width=264, hidden=520, experts=3, dtype=torch.bfloat16)
    exact = [moved(t.float() if t.is_floating_point() else t) for t in tensors]
    actual = result_and_gradients(halmoe.torch.moe, map(moved, tensors))
    for got, expected in zip(actual, result_and_gradients(halmoe.torch.moe, exact), strict=True):
        error = relative_error(got.cpu(), expected.cpu().double())
        assert error < 2 * reference.TOLERANCE[torch.bfloat16]
    assert_close(halmoe.moe(*map(moved, tensors)), halmoe.moe(*exact), slack=2)


def test_training_saves_no_more_than_on_the_cpu():
    def saved_bytes(tensors):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.nbytes), lambda _: None
        ):
            halmoe.torch.moe(*(t.detach().requires_grad_(t.is_floating_point()) for t in tensors))
        return sum(sizes)

    tensors = random_layer(tokens=150, dtype=torch.bfloat16)
    assert 0 < saved_bytes(map(moved, tensors)) <= saved_bytes(tensors)


@pytest.mark.parametrize("dtype", reference.FLOATS)
@pytest.mark.parametrize("tokens", [2, 150])
def test_linear(dtype, tokens):
    x, w, bias = (torch.randn(shape).to(dtype) for shape in ((tokens, 72), (5, 136, 72), (5, 136)))
    ids = torch.randint(-1, 5, (tokens, 3))
    assert_trains_as_on_cpu(
        lambda x, w, ids, b: halmoe.torch.linear(x, w, ids, bias=b), x, w, ids, bias
    )
    assert_trains_as_on_cpu(lambda x, w, b: halmoe.torch.linear(x, w, bias=b), x, w[0], bias[0])
