"""The layer on packed weights on CUDA. The tests named "ragged" suit compute-sanitizer."""

import functools
import gc

import pytest
import reference
import torch
from device_layers import (
    ALL_KINDS,
    BF16,
    F16,
    F32,
    Layer,
    assert_trains_within_bound,
    assert_within_bound,
    matrices,
)
from on_device import DEVICE, needs_device
from quantized_cases import KINDS
from test_cuda_layer import FORMULAS

import halmoe
import halmoe.torch

pytestmark = needs_device
TOKENS = [1, 2, 8, 17, 64, 333, 2500]
#: One of each way to store a weight and its scales.
SOME_KINDS = ["q4_k", "q6_k", "q8_0", "iq4_xs", "mxfp4 apart", "nvfp4", "int4", "fp8", "bfloat16"]
SOME_KINDS += ["iq3_s", "iq1_m"]


def assert_layer_within_bound(packed, layer, tokens, dtype=BF16):
    """In calls of `tokens`. The bound is of a norm over many tokens, around which one varies."""
    batch = layer.batch(tokens * -(-48 // tokens), dtype)
    calls = zip(*(tensor.split(tokens) for tensor in batch), strict=True)
    results = torch.cat([packed(*call) for call in calls])
    assert_within_bound(results, layer.exact(*batch), (tokens, packed.batch_invariant))


def requested_bytes():
    return torch.cuda.memory_stats()["requested_bytes.all.current"]


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_every_format_in_every_type(kind):
    layer = Layer(kind)
    for is_invariant in (False, True):
        packed = layer.packed(batch_invariant=is_invariant)
        for dtype in (BF16, F16, F32):
            for tokens in TOKENS if dtype == BF16 else (1, 17, 333):
                assert_layer_within_bound(packed, layer, tokens, dtype)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_keep_their_width(kind):
    layer = Layer(kind)
    gc.collect()
    before = requested_bytes()
    packed = layer.packed()
    assert (packed.device, packed.cache_slots) == (f"cuda:{torch.cuda.current_device()}", None)
    assert requested_bytes() - before == packed.nbytes
    stored = layer.gate_up.nbytes + layer.down.nbytes
    assert 0.9 * stored < packed.nbytes < (1.15 if kind.startswith("iq") else 1.35) * stored
    del packed
    assert requested_bytes() == before


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("tokens", [1, 100])
def test_precision(precision, tokens):
    layer = Layer("q4_k")
    packed = layer.packed(precision=precision)
    for dtype in (F32, BF16):
        batch = layer.batch(tokens, dtype)
        exact = layer.exact(*batch)
        one_rounding = reference.relative_error(exact.to(dtype), exact)
        bound = 1.05 * one_rounding + 1e-5 if precision == "float32" else 6e-3
        assert reference.relative_error(packed(*batch), exact) < bound


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_every_formula_with_biases_and_an_addend(formula):
    layer = Layer("mxfp4 apart", width=160, hidden=96, biases=True, **formula)
    packed = layer.packed()
    for tokens, dtype in ((1, BF16), (9, F32), (150, BF16), (150, F16)):
        x, ids, weights = layer.batch(tokens, dtype)
        ids[::3, 0], weights[::3, 0] = -1, torch.nan
        addend = torch.randn_like(x)
        exact = layer.exact(x, ids, weights, addend=addend)
        assert_within_bound(packed(x, ids, weights, addend=addend), exact)


@pytest.mark.parametrize(
    ("kind", "width", "hidden"),
    [
        ("q4_0", 96, 32),
        ("q8_0", 352, 160),
        ("mxfp4", 2880, 96),
        ("nvfp4", 48, 80),
        ("fp8", 200, 136),
        ("fp8 by row", 37, 21),
        ("bfloat16", 17, 5),
        ("float32", 100, 70),
        (("q4_k", "q5_0"), 768, 96),
        (("q5_k", "q6_k"), 256, 768),
        (("float16", "int4"), 72, 64),
    ],
    ids=str,
)
def test_odd_sizes_and_mixed_formats(kind, width, hidden):
    layer = Layer(kind, experts=5, width=width, hidden=hidden, biases=True)
    packed = layer.packed(batch_invariant=False)
    for tokens, dtype in ((1, BF16), (7, F32), (41, BF16), (700, BF16)):
        assert_layer_within_bound(packed, layer, tokens, dtype)


@pytest.mark.parametrize(("experts", "top_k"), [(1, 1), (128, 8), (600, 10)])
def test_few_and_many_experts(experts, top_k):
    layer = Layer("int4", experts, 64, 32, top_k)
    packed = layer.packed(batch_invariant=False)
    for tokens in (1, 8, 64, 3000):
        assert_layer_within_bound(packed, layer, tokens)


def test_empty_batches_and_tokens_without_experts():
    layer = Layer("q4_k")
    packed = layer.packed()
    assert packed(*layer.batch(0)).shape == (0, layer.width)
    x, ids, weights = layer.batch(5)
    assert torch.equal(packed(x, ids[:, :0], weights[:, :0], addend=x), x)
    assert not packed(x, torch.full_like(ids, -1), weights).any()


@pytest.mark.parametrize("tokens", [3, 70])
def test_strides_and_types_of_a_batch_leave_its_bits(tokens):
    layer = Layer("q4_k")
    packed = layer.packed()
    x, ids, weights = layer.batch(tokens)
    weights = weights.to(BF16)
    expected = packed(x, ids, weights.float())
    shifted = torch.cat([x[:, :1], x], 1)[:, 1:]
    assert torch.equal(packed(shifted, ids.int(), weights), expected)
    by_column = [tensor.T.contiguous().T for tensor in (x, ids.short(), weights)]
    out = torch.full_like(by_column[0], torch.nan)
    halmoe.Experts.__call__(packed, *by_column, out=out)
    assert torch.equal(out, expected)


@pytest.mark.parametrize("kind", SOME_KINDS)
def test_every_way_to_give_the_weights(kind):
    layer = Layer(kind, biases=True)
    on_host = layer.gate_up, layer.down
    on_card, options = [w.to(DEVICE) for w in on_host], layer.device_options()
    shared = [halmoe.PackedWeights(w, device=DEVICE) for w in on_host]
    lists = [[w[expert] for expert in range(layer.experts)] for w in on_host]
    same_bits = [
        halmoe.Experts(*on_card, **options),
        halmoe.Experts(*lists, **layer.biases, device=torch.device(DEVICE)),
    ]
    others = [halmoe.Experts(*shared, **options)]
    for gate_up, down in (on_card, shared, (shared[0], layer.values[1].float())):
        others.append(functools.partial(halmoe.moe, gate_up=gate_up, down=down, **options))
    packed = layer.packed()
    for tokens in (1, 90):
        batch = layer.batch(tokens)
        for run in same_bits:
            assert torch.equal(run(*batch), packed(*batch))
        for run in others:
            assert_within_bound(run(*batch), layer.exact(*batch), run)


@pytest.mark.parametrize("up_kind", ["q4_k", "q6_k"])
def test_a_separate_up(up_kind):
    layer = Layer("q4_k", biases=True)
    gate, gate_values = matrices("q4_k", (8, 256, 512), 3)
    up, up_values = matrices(up_kind, (8, 256, 512), 4)
    layer.gate_up, layer.values = gate, (torch.cat([gate_values, up_values], 1), layer.values[1])
    packed = layer.packed(up=up)
    for tokens in (1, 90):
        assert_trains_within_bound(packed, layer.exact, *layer.batch(tokens))


@pytest.mark.parametrize("kind", SOME_KINDS)
def test_a_token_has_the_same_bits_in_any_batch(kind):
    layer = Layer(kind)
    packed = layer.packed()
    w = halmoe.PackedWeights(layer.gate_up[0], device=DEVICE)
    for dtype in (BF16, F32):
        batch = layer.batch(1500, dtype)
        whole, products = packed(*batch), halmoe.linear(batch[0], w)
        for tokens in TOKENS[:-1]:
            part = [tensor[-tokens:] for tensor in batch]
            assert torch.equal(packed(*part), whole[-tokens:]), (dtype, tokens)
            assert torch.equal(halmoe.linear(part[0], w), products[-tokens:]), (dtype, tokens)


def test_quantised_weights_go_to_the_device_and_back():
    stored, values = matrices("nvfp4", (3, 100, 768))
    on_card = stored.to(DEVICE)
    assert torch.equal(on_card[1:].dequantize().double(), values[1:])
    scaled = halmoe.QuantizedTensor.from_nvfp4(on_card.data, on_card.scales, 0.5)
    assert scaled.global_scale.device == on_card.data.device


@pytest.mark.parametrize(
    ("kind", "width", "hidden"),
    [
        ("q6_k", 256, 256),
        ("int4", 160, 96),
        ("fp8", 200, 136),
        ("bfloat16", 72, 40),
        ("iq2_xs", 256, 256),
    ],
)
def test_ragged_groups_empty_experts_and_bad_ids(kind, width, hidden):
    layer = Layer(kind, 6, width, hidden, biases=True)
    for is_invariant, tokens, dtype in ((False, 2, BF16), (True, 19, F32), (False, 150, BF16)):
        packed = layer.packed(batch_invariant=is_invariant)
        batch = layer.ragged_batch(tokens, dtype)
        assert_within_bound(packed(*batch), layer.exact(*batch))
    assert_trains_within_bound(packed, layer.exact, *layer.ragged_batch(37))
