import functools

import pytest
import reference
import torch
from on_device import (
    DEVICE,
    WILD,
    assert_as_on_cpu,
    assert_close,
    captured,
    layouts,
    moved,
    needs_device,
    with_checks,
)
from reference import ACTIVATIONS, FLOATS, random_layer

import halmoe
import halmoe.torch

pytestmark = needs_device
FORMULAS = [{"activation": name} for name in ACTIVATIONS] + [
    {"gating": "interleaved", "activation": "gpt_oss", "alpha": 1.1, "limit": 0.8},
    {"limit": 0.5},
    {"gating": "none", "activation": "relu2"},
]


def full_layer(options, **sizes):
    """The five arguments of `moe`, and every optional tensor."""
    x, ids, weights, gate_up, down = random_layer(**sizes)
    if options.get("gating") == "none":
        gate_up = gate_up[:, : down.shape[2]]
    ids[::3, 0], weights[::3, 0] = -1, torch.nan
    extras = {
        "gate_up_bias": torch.randn(gate_up.shape[:2]).to(x.dtype),
        "down_bias": torch.randn(down.shape[:2]),
        "addend": torch.randn_like(x),
    }
    return (x, ids, weights, gate_up, down), extras


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("options", FORMULAS)
def test_every_formula(dtype, options):
    arguments, extras = full_layer(options, dtype=dtype)
    assert_as_on_cpu(halmoe.moe, *arguments, **extras, **options)


@pytest.mark.parametrize(
    "sizes",
    [
        {"tokens": 0},
        {"top_k": 0},
        {"width": 0},
        {"hidden": 0},
        {"tokens": 0, "experts": 0, "top_k": 0},
        {"width": 17, "hidden": 5},
        {"tokens": 3, "width": 1032, "hidden": 264, "experts": 9, "top_k": 8},
    ],
)
def test_sizes_and_layouts(sizes):
    for dtype in (torch.float32, torch.bfloat16):
        x, ids, weights, gate_up, down = random_layer(**sizes, dtype=dtype)
        bias = torch.randn(gate_up.shape[:2]).half()
        views = zip(*map(layouts, (x, weights, gate_up, down.half(), bias)), strict=True)
        for i, (x, weights, gate_up, down, bias) in enumerate(views):
            gate, up = gate_up.chunk(2, 1)
            shared = {"gate_up_bias": bias, "addend": x, "layout": i}
            assert_as_on_cpu(halmoe.moe, x, ids, weights, gate_up, down, **shared)
            assert_as_on_cpu(halmoe.moe, x, ids.int(), weights, gate, down, up=up, **shared)


def test_many_tokens_go_in_chunks():
    assert_as_on_cpu(halmoe.moe, *random_layer(tokens=100_001, width=8, hidden=8))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_stays_in_its_token(activation):
    for tokens, moe in ((3, halmoe.moe), (64, halmoe.torch.moe)):
        x, *rest = map(moved, random_layer(tokens=tokens, dtype=torch.bfloat16))
        x[1, 0] = torch.nan
        is_nan = moe(x, *rest, activation=activation).isnan()
        assert is_nan[1].all()
        assert is_nan.sum() == x.shape[1]


@pytest.mark.parametrize("moe", [halmoe.moe, halmoe.torch.moe])
@pytest.mark.parametrize("tokens", [4, 64])
def test_bad_ids_are_skipped_or_checked(moe, tokens):
    (x, ids, *rest), extras = full_layer({}, tokens=tokens, dtype=torch.bfloat16)
    ids[:4, 1] = -1
    expected = halmoe.moe(x, ids, *rest, **extras)
    ids[:4, 1] = torch.tensor(WILD)
    for given in (ids, ids.int()):
        run = functools.partial(
            moe, *map(moved, (x, given, *rest)), **{k: moved(v) for k, v in extras.items()}
        )
        assert_close(run(), expected, slack=3)
        with pytest.raises(IndexError, match=r"expert_ids\[0, 1\] is -2"):
            with_checks(run)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("tokens", [1, 200])
def test_the_layer_in_a_graph_gives_the_same_bits(dtype, tokens):
    static = [moved(argument) for argument in random_layer(tokens=tokens, dtype=dtype)]
    halmoe.torch.moe(*static)
    with captured() as graph:
        result = halmoe.torch.moe(*static)
    for target, fresh in zip(static, random_layer(tokens=tokens, dtype=dtype), strict=True):
        target.copy_(fresh)
    graph.replay()
    assert torch.equal(result, halmoe.torch.moe(*static))
    assert_close(result, reference.moe(*(t.cpu() for t in static)), slack=3)


@pytest.mark.parametrize("options", FORMULAS)
def test_every_formula_on_tensor_cores(options):
    arguments, extras = full_layer(options, tokens=150, dtype=torch.bfloat16)
    expected = reference.moe(*arguments, **extras, **options)
    x, ids, weights, gate_up, down = map(moved, arguments)
    options = options | {k: moved(v) for k, v in extras.items()}
    for stored in (gate_up, gate_up.mT.contiguous().mT):
        assert_close(halmoe.torch.moe(x, ids, weights, stored, down, **options), expected, slack=3)
    if "gating" not in options:
        gate, up = gate_up.chunk(2, 1)
        assert_close(halmoe.torch.moe(x, ids, weights, gate, down, up=up, **options), expected, 3)
    with pytest.raises(ValueError, match="moe: weights has shape"):
        halmoe.torch.moe(x, ids, weights[1:], gate_up, down, **options)


def test_an_output_over_its_input_is_refused():
    x, *rest = (argument.to(DEVICE) for argument in random_layer())
    with pytest.raises(ValueError, match="out overlaps x"):
        halmoe.moe(x, *rest, out=x)


def test_a_layer_with_no_experts_gives_the_addend():
    x, ids, weights, gate_up, down = random_layer()
    arguments = x, torch.full_like(ids, -1), weights, gate_up[:0], down[:0]
    assert_as_on_cpu(halmoe.moe, *arguments, addend=x, down_bias=x[:0])


@pytest.mark.parametrize("is_trained", [False, True])
def test_precision_float32_rounds_only_the_result(is_trained):
    arguments = random_layer(2048, 256, 128, dtype=torch.bfloat16)
    x, *others = (tensor.to(DEVICE) for tensor in arguments)
    out = halmoe.torch.moe(x.requires_grad_(is_trained), *others, precision="float32")
    expected = reference.moe(*arguments)
    one_rounding = reference.relative_error(expected.bfloat16(), expected)
    assert reference.relative_error(out.cpu(), expected) < 1.01 * one_rounding
