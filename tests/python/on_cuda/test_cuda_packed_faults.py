"""Packed weights on CUDA, with bad input or too little memory."""

import contextlib
import gc

import pytest
import torch
from device_layers import BF16, F16, Layer, assert_within_bound
from on_device import DEVICE, needs_device, with_checks

import halmoe
import halmoe.torch

pytestmark = needs_device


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
