"""Experts in pinned host memory, with a cache of them on the card."""

import functools
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from device_layers import BF16, F32, Layer, with_gradients
from on_device import DEVICE, captured, needs_device

import halmoe
import halmoe.torch
from halmoe import _native

pytestmark = needs_device
EXPERTS, TOP_K = 16, 4
SLOTS = [0, 1, TOP_K, 7, EXPERTS]


def small_layer(kind=("q4_k", "q6_k"), top_k=TOP_K, width=256, hidden=256):
    return Layer(kind, EXPERTS, width, hidden, top_k, biases=True)


def counted(packed, run):
    """The hits and misses of one call."""
    before = packed.cache_counts()
    run()
    after = packed.cache_counts()
    return after.hits - before.hits, after.misses - before.misses


@pytest.mark.parametrize("slots", SLOTS)
@pytest.mark.parametrize("is_invariant", [False, True])
def test_it_has_the_resident_layers_bits(slots, is_invariant):
    layer = small_layer()
    resident = layer.packed(batch_invariant=is_invariant)
    paged = layer.packed(batch_invariant=is_invariant, cache_slots=slots)
    assert paged.cache_slots == slots
    for step, tokens in enumerate([1, 1, 1, 2, 1, 3, 5, 8, 1, 17, 64, 1, 333, 1, 2500, 1, 0, 1]):
        batch = layer.batch(tokens, F32 if step % 5 == 4 else BF16)
        assert torch.equal(paged(*batch), resident(*batch)), (step, tokens)


@pytest.mark.parametrize("kind", ["int4", "nvfp4", "mxfp4 apart", "fp8", "q8_0", "bfloat16"])
def test_every_array_of_a_format_is_paged(kind):
    layer = small_layer(kind, width=160, hidden=96)
    resident, paged = layer.packed(), layer.packed(cache_slots=5)
    for tokens in (1, 1, 1, 100, 2):
        batch = layer.batch(tokens)
        assert torch.equal(paged(*batch), resident(*batch)), tokens


@pytest.mark.parametrize("slots", SLOTS)
@pytest.mark.parametrize("tokens", [1, 3, 200])
def test_under_graph_replay(slots, tokens):
    layer = small_layer()
    resident, paged, static = layer.packed(), layer.packed(cache_slots=slots), layer.batch(tokens)
    paged(*static)
    with captured() as graph:
        result = paged(*static)
    for _ in range(6):
        for target, fresh in zip(static, layer.batch(tokens), strict=True):
            target.copy_(fresh)
        graph.replay()
        assert torch.equal(result, resident(*static))
        paged(*layer.batch(1))  # The graph must not rely on what the cache held.


@pytest.mark.parametrize("slots", SLOTS)
def test_the_backward_pass(slots):
    layer = small_layer()
    resident, paged = layer.packed(), layer.packed(cache_slots=slots)

    def evicting(*batch):
        out = paged(*batch)
        paged(*layer.batch(1))
        return out

    for tokens in (1, 3, 200):
        batch = layer.batch(tokens)
        ours, expected = with_gradients(evicting, *batch), with_gradients(resident, *batch)
        assert all(map(torch.equal, ours, expected)), tokens


@pytest.mark.parametrize("slots", [0, 5])
def test_paged_weights_in_linear_and_moe(slots):
    layer = small_layer()
    resident, paged = (
        [halmoe.PackedWeights(w, device=DEVICE, cache_slots=n) for w in (layer.gate_up, layer.down)]
        for n in (None, slots)
    )
    for tokens in (1, 1, 90):
        x, ids, _ = batch = layer.batch(tokens)
        assert torch.equal(halmoe.linear(x, paged[0], ids), halmoe.linear(x, resident[0], ids))
        results = (
            with_gradients(functools.partial(halmoe.torch.moe, gate_up=first, down=second), *batch)
            for first, second in (paged, resident)
        )
        assert all(map(torch.equal, *results)), tokens
    assert paged[0].cache_counts().misses > 0


@pytest.mark.parametrize("slots", [1, 7])
def test_ragged_batches_and_bad_ids_leave_the_directory_whole(slots):
    layer = small_layer("int4", width=160, hidden=96)
    resident, paged = layer.packed(), layer.packed(cache_slots=slots)
    for tokens in (1, 8, 70):
        for batch in (layer.ragged_batch(tokens), layer.batch(1), layer.batch(1)):
            assert torch.equal(paged(*batch), resident(*batch)), tokens
    batch = layer.batch(70)  # It reads every expert, and so every slot.
    assert torch.equal(paged(*batch), resident(*batch))


def test_the_cache_keeps_the_experts_that_are_picked_most():
    layer = small_layer(top_k=1)
    paged, (x, ids, weights) = layer.packed(cache_slots=3), layer.batch(1)

    def pick(expert):
        return counted(paged, lambda: paged(x, ids.fill_(expert), weights))

    assert [pick(expert) for expert in [14, 15] * 3] == [(0, 1)] * 2 + [(1, 0)] * 4
    assert [pick(expert) for expert in range(5, 11)] == [(0, 1)] * 6
    assert [pick(expert) for expert in (14, 15, 10)] == [(1, 0)] * 3


def test_a_guess_changes_no_result_and_counts_as_the_miss():
    layer = small_layer()
    resident, paged = layer.packed(), layer.packed(cache_slots=7)
    for guess in (layer.batch(1), layer.ragged_batch(1), layer.batch(2), layer.batch(0)) * 3:
        batch = layer.batch(1)
        _native.fetch_early(paged._packed, guess[1], 0)
        assert torch.equal(paged(*batch), resident(*batch))
    paged = layer.packed(cache_slots=7)
    batch[1][0] = torch.tensor([0, 9, 1, 12])
    assert counted(paged, lambda: _native.fetch_early(paged._packed, batch[1], 0)) == (0, 2)
    assert counted(paged, lambda: paged(*batch)) == (2, 0)


def test_counts():
    layer = small_layer()
    paged, uncached = layer.packed(cache_slots=TOP_K), layer.packed(cache_slots=0)
    token, prompt = layer.batch(1), layer.batch(500)
    assert paged.cache_counts() == layer.packed().cache_counts() == (0, 0)
    assert sum(counted(paged, lambda: paged(*token))) == TOP_K
    assert counted(paged, lambda: paged(*token)) == (TOP_K, 0)
    assert counted(paged, lambda: paged(*prompt)) == (TOP_K, EXPERTS - TOP_K)
    assert counted(paged, lambda: paged(*token)) == (TOP_K, 0), "a prompt leaves the cache alone"
    for _ in range(2):
        assert counted(uncached, lambda: uncached(*token)) == (0, TOP_K)
    token[1][0, :2] = torch.tensor([-1, 10**6])
    assert counted(paged, lambda: paged(*token)) == (TOP_K - 2, 0)


def test_the_card_holds_only_the_slots():
    layer = small_layer()
    whole = layer.packed().nbytes
    gc.collect()
    before = torch.cuda.memory_allocated()
    paged = layer.packed(cache_slots=EXPERTS // 4)
    assert 0.2 < paged.nbytes / whole < 0.3
    assert torch.cuda.memory_allocated() - before < 0.4 * whole
    assert layer.packed(cache_slots=10 * EXPERTS).cache_slots == EXPERTS


@pytest.mark.parametrize("threads", [1, 2])
def test_calls_on_two_streams_do_not_evict_each_others_experts(threads):
    layer = small_layer()
    resident, paged = layer.packed(), layer.packed(cache_slots=TOP_K)
    batches = [layer.batch(60 if step % 7 == 0 else 1) for step in range(80)]
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]
    paged(*batches[0]), paged(*batches[1])
    torch.cuda.synchronize()

    def run(step):
        with torch.cuda.stream(streams[step % 2]):
            if step < 2:  # Both streams fill up, and then run at once.
                torch.cuda._sleep(50_000_000)
            return paged(*batches[step])

    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(run, range(len(batches))))
    torch.cuda.synchronize()
    for step, (result, batch) in enumerate(zip(results, batches, strict=True)):
        assert torch.equal(result, resident(*batch)), step
