"""Packed and quantised weights on CUDA. The tests named "ragged" suit compute-sanitizer."""

import contextlib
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
    with_gradients,
)
from on_device import DEVICE, captured, needs_device, with_checks
from quantized_cases import KINDS
from test_cuda_layer import FORMULAS

import halmoe
import halmoe.torch

pytestmark = needs_device
TOKENS = [1, 2, 8, 17, 64, 333, 2500]
#: One of each way to store a weight and its scales.
SOME_KINDS = ["q4_k", "q6_k", "q8_0", "iq4_xs", "mxfp4 apart", "nvfp4", "int4", "fp8", "bfloat16"]


def assert_layer_within_bound(packed, layer, tokens, dtype=BF16):
    """In calls of `tokens`. The bound is of a norm over many tokens, around which one varies."""
    batch = layer.batch(tokens * -(-48 // tokens), dtype)
    calls = zip(*(tensor.split(tokens) for tensor in batch), strict=True)
    results = torch.cat([packed(*call) for call in calls])
    assert_within_bound(results, layer.exact(*batch), (tokens, packed.batch_invariant))


def requested_bytes():
    return torch.cuda.memory_stats()["requested_bytes.all.current"]


def exact_linear(x, values, ids=None, bias=None):
    if ids is None:
        return x.double() @ values.T + (0 if bias is None else bias.double())
    rows = x.double() if x.dim() == 3 else x.double()[:, None].expand(*ids.shape, -1)
    products = torch.einsum("tkd,end->tken", rows, values) + (0 if bias is None else bias.double())
    picks = ids[..., None] == torch.arange(len(values), device=ids.device)
    return (products * picks[..., None]).sum(2)


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_every_format_in_every_type(kind):
    layer = Layer(kind)
    for is_invariant in (False, True):
        packed = layer.packed(batch_invariant=is_invariant)
        for dtype in (BF16, F16, F32):
            for tokens in TOKENS if dtype == BF16 else (1, 17, 333):
                assert_layer_within_bound(packed, layer, tokens, dtype)


# Codebooks are spelt out on a card.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind[:3] not in ("iq1", "iq2", "iq3")])
def test_weights_keep_their_width(kind):
    layer = Layer(kind)
    gc.collect()
    before = requested_bytes()
    packed = layer.packed()
    assert (packed.device, packed.cache_slots) == (f"cuda:{torch.cuda.current_device()}", None)
    assert requested_bytes() - before == packed.nbytes
    stored, values = layer.gate_up.nbytes + layer.down.nbytes, sum(v.numel() for v in layer.values)
    is_codebook = kind.startswith(("iq1", "iq2", "iq3"))  # Those are spelt out in four bits.
    assert 0.9 * stored < packed.nbytes < (0.6 * values if is_codebook else 1.35 * stored)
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


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_linear(kind):
    stored, values = matrices(kind, (3, 100, 768))
    one = halmoe.PackedWeights(stored[1], device=DEVICE, batch_invariant=False)
    stack = halmoe.PackedWeights(stored, device=DEVICE)
    bias = torch.randn(3, 100, device=DEVICE)
    for tokens, dtype in ((1, BF16), (5, F32), (30, F16), (700, BF16)):
        x = torch.randn(tokens, 2, 768, device=DEVICE).to(dtype)
        ids = torch.randint(-1, 3, (tokens, 2), device=DEVICE)
        ids[0, 0] = 2
        for w in (one, stored[1].to(DEVICE)):
            assert_within_bound(halmoe.linear(x, w), exact_linear(x, values[1]), w)
        exact = exact_linear(x[:, 0], values[1], bias=bias[1])
        assert_within_bound(halmoe.linear(x[:, 0], one, bias=bias[1]), exact)
        for rows in (x, x[:, 0]):
            exact = exact_linear(rows, values, ids, bias)
            assert_within_bound(halmoe.linear(rows, stack, ids, bias=bias), exact, rows.shape)


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_a_few_rows_of_a_deep_matrix(kind):
    stored, values = matrices(kind, (1, 100, 3072))
    w = halmoe.PackedWeights(stored[0], device=DEVICE, batch_invariant=False)
    for rows, dtype in ((1, BF16), (2, BF16), (1, F16), (2, F32), (3, BF16)):
        x = torch.randn(rows, 4000, device=DEVICE).to(dtype)[:, 3:3075]
        for bias in (None, torch.randn(100, device=DEVICE)):
            exact = exact_linear(x, values[0], bias=bias)
            assert_within_bound(halmoe.linear(x, w, bias=bias), exact, rows)


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_gradients_flow_through_the_layer(kind):
    layer = Layer(kind, biases=True)
    packed = layer.packed()
    for tokens, dtype in ((2, BF16), (300, BF16), (40, F32)):
        x, ids, weights = layer.batch(tokens, dtype)
        ids[1, 1] = -1
        assert_trains_within_bound(packed, layer.exact, x, ids, weights)


@pytest.mark.parametrize("formula", FORMULAS, ids=str)
def test_gradients_of_every_formula(formula):
    layer = Layer("q8_0", width=160, hidden=96, biases=True, **formula)
    assert_trains_within_bound(layer.packed(), layer.exact, *layer.batch(21, F32))


@pytest.mark.parametrize("is_packed", [False, True])
def test_moe_trains_whatever_is_not_frozen(is_packed):
    layer = Layer("q4_k", biases=True)
    gate_up = layer.gate_up.to(DEVICE)
    gate_up = halmoe.PackedWeights(gate_up) if is_packed else gate_up
    x, ids, weights = layer.batch(50, F32)
    given = {"x": x, "weights": weights, "down": layer.values[1]} | layer.device_options()

    def gradients(moe, dtype):
        leaves = {name: t.detach().to(dtype).requires_grad_() for name, t in given.items()}
        return torch.autograd.grad(moe(**leaves).square().sum(), list(leaves.values()))

    ours = gradients(functools.partial(halmoe.torch.moe, expert_ids=ids, gate_up=gate_up), F32)
    exact = functools.partial(reference.moe, ids=ids, gate_up=layer.values[0])
    for name, actual, expected in zip(given, ours, gradients(exact, torch.float64), strict=True):
        assert_within_bound(actual, expected, name, slack=2)


@pytest.mark.parametrize("kind", ["q6_k", "int4", "bfloat16"])
@pytest.mark.parametrize("rows", ["dense", "by token", "by slot"])
def test_gradients_flow_through_linear(kind, rows):
    stored, values = matrices(kind, (3, 100, 768))
    ids = None if rows == "dense" else torch.randint(-1, 3, (70, 2), device=DEVICE)
    stored, values = (stored[1], values[1]) if ids is None else (stored, values)
    bias = torch.randn(values.shape[:-1], device=DEVICE)
    for w in (halmoe.PackedWeights(stored, device=DEVICE), stored.to(DEVICE)):
        for dtype in (BF16, F32):
            x = torch.randn(70, *([2] if rows == "by slot" else []), 768, device=DEVICE).to(dtype)
            assert_trains_within_bound(
                lambda x, ids, bias, w=w: halmoe.torch.linear(x, w, ids, bias=bias),
                lambda x, ids, bias: exact_linear(x, values, ids, bias),
                *(x, ids, bias),
            )


def test_the_backward_pass_never_widens_all_the_experts():
    codes = torch.zeros(512, 1024, 512, dtype=torch.uint8, device=DEVICE)
    w = halmoe.QuantizedTensor.from_int4(codes, torch.ones(512, 1024, 8, device=DEVICE))
    packed = halmoe.torch.Experts(w, w, gating="none")
    x, ids = torch.ones(256, 1024, dtype=BF16, device=DEVICE), torch.arange(512, device=DEVICE)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    with_gradients(packed, x, ids.view(256, 2), x[:, :2])
    one_weight_in_bfloat16 = 4 * codes.numel()
    assert torch.cuda.max_memory_allocated() - before < 0.6 * one_weight_in_bfloat16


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


@contextlib.contextmanager
def room_for(nbytes):
    gc.collect()
    torch.cuda.empty_cache()
    limit = torch.cuda.memory_reserved() + nbytes
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_running_out_of_memory_is_an_error_that_leaks_nothing():
    layer = Layer("q4_k")
    packed, batch = layer.packed(), layer.batch(100_000)
    out = torch.full_like(batch[0], torch.nan)
    large = torch.zeros(1, 2048, 2048, dtype=BF16).expand(64, -1, -1)
    with room_for(16 << 20):
        before = torch.cuda.memory_allocated()
        for fail in (
            lambda: halmoe.PackedWeights(large, device=DEVICE),
            lambda: halmoe.Experts(large, large, gating="none", device=DEVICE),
            lambda: halmoe.Experts.__call__(packed, *batch, out=out),
        ):
            with pytest.raises(MemoryError, match="out of memory"):
                fail()
            assert torch.cuda.memory_allocated() == before
    assert out.isnan().all()
    batch = layer.batch(5)
    assert_within_bound(packed(*batch), layer.exact(*batch))


def test_a_mixture_of_devices_is_refused():
    layer = Layer("q4_k")
    batch = layer.batch(2)
    on_card = halmoe.PackedWeights(layer.gate_up, device=DEVICE)
    for call, message in [
        (lambda: layer.packed()(*(t.cpu() for t in batch)), "x is on the CPU"),
        (lambda: halmoe.Experts(layer.gate_up, layer.down)(*batch), "x is on CUDA"),
        (lambda: halmoe.Experts(on_card, layer.down), "down is on the CPU"),
        (lambda: halmoe.PackedWeights(on_card, device="cpu"), "w was packed on CUDA"),
        (lambda: halmoe.torch.moe(*batch, on_card, layer.down), "down is on the CPU"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_quantised_weights_go_to_the_device_and_back():
    stored, values = matrices("nvfp4", (3, 100, 768))
    on_card = stored.to(DEVICE)
    assert torch.equal(on_card[1:].dequantize().double(), values[1:])
    scaled = halmoe.QuantizedTensor.from_nvfp4(on_card.data, on_card.scales, 0.5)
    assert scaled.global_scale.device == on_card.data.device


@pytest.mark.parametrize("tokens", [3, 100])
def test_nan_stays_in_its_token(tokens):
    layer = Layer("q4_k")
    x, ids, weights = layer.batch(tokens)
    x[1, 0] = torch.nan
    is_nan = layer.packed()(x, ids, weights).isnan()
    assert is_nan[1].all()
    assert is_nan.sum() == layer.width


@pytest.mark.parametrize("tokens", [2, 100])
def test_float16_is_right_where_only_a_step_on_the_way_overflows(tokens):
    layer = Layer("q4_0", width=160, hidden=96)
    x, ids, weights = layer.batch(tokens, F16)
    batch = x * 1000, ids, weights / 1000
    assert_within_bound(layer.packed()(*batch), layer.exact(*batch))


def test_bad_ids_are_named_when_checks_are_on():
    layer = Layer("q4_k")
    packed, batch = layer.packed(), layer.ragged_batch(4)
    with pytest.raises(IndexError, match=r"expert_ids\[2, 0\] is 8"):
        with_checks(lambda: packed(*batch))


@pytest.mark.parametrize(
    ("kind", "width", "hidden"),
    [("q6_k", 256, 256), ("int4", 160, 96), ("fp8", 200, 136), ("bfloat16", 72, 40)],
)
def test_ragged_groups_empty_experts_and_bad_ids(kind, width, hidden):
    layer = Layer(kind, 6, width, hidden, biases=True)
    for is_invariant, tokens, dtype in ((False, 2, BF16), (True, 19, F32), (False, 150, BF16)):
        packed = layer.packed(batch_invariant=is_invariant)
        batch = layer.ragged_batch(tokens, dtype)
        assert_within_bound(packed(*batch), layer.exact(*batch))
    assert_trains_within_bound(packed, layer.exact, *layer.ragged_batch(37))


@pytest.mark.parametrize("tokens", [2, 75])
def test_ragged_linear(tokens):
    layer = Layer("q8_0", 6, 160, 96)
    x, ids, _ = layer.ragged_batch(tokens)
    w = halmoe.PackedWeights(layer.gate_up, device=DEVICE)
    assert_within_bound(halmoe.linear(x, w, ids), exact_linear(x, layer.values[0], ids))
