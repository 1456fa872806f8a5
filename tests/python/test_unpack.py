"""`PackedWeights.unpack` gives exactly the values that were packed."""

import ml_dtypes
import numpy as np
import pytest
import torch
from on_device import DEVICE, needs_device
from quantized_cases import KINDS, PLANES, random_planes

import halmoe
import halmoe.torch
from halmoe._unpack import origin_of, unpack

SAME_VALUES_AS = {"q8_0": "int8", "q4_0": "int4"} | {format: format for format in PLANES}
ON_DEVICE = pytest.param({"device": DEVICE}, marks=needs_device, id="cuda")
PAGED = pytest.param({"device": DEVICE, "cache_slots": 1}, marks=needs_device, id="paged")


def assert_has_values_of(back, w):
    assert getattr(back, "format", None) == SAME_VALUES_AS.get(w.format)
    if w.format in SAME_VALUES_AS:
        assert back.scale_block[1] == (w.scale_block[1] if w.scales is not None else 32)
        back = back.dequantize()
    np.testing.assert_array_equal(back, w.dequantize(), strict=True)


@pytest.mark.parametrize("options", [{}, {"precision": "int8"}, ON_DEVICE, PAGED], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_quantised_weights(kind, options):
    for shape in [(3, 70, 768), (1, 5, 256) if "cache_slots" in options else (5, 256)]:
        w, _ = KINDS[kind](shape, 0)
        assert_has_values_of(halmoe.PackedWeights(w, **options).unpack(), w)


@pytest.mark.parametrize("options", [{}, ON_DEVICE], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(3, 70, 301), (1, 1), (0, 4, 8), (2, 5, 0)])
def test_floats_keep_their_dtype(shape, dtype, options):
    w = torch.randn(shape).to(dtype)
    w.view(-1)[::7] = torch.finfo(dtype).smallest_normal / 4
    torch.testing.assert_close(halmoe.PackedWeights(w, **options).unpack(), w, rtol=0, atol=0)


def test_a_list_of_numpy_arrays_comes_back_stacked():
    w = np.random.default_rng(0).standard_normal((2, 9, 33)).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(halmoe.PackedWeights(list(w)).unpack(), w, strict=True)


@needs_device
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("group", "width"), [(32, 200), (256, 600), (70, 70)])
@pytest.mark.parametrize("format", ["int4", "int8"])
def test_ragged_widths_on_a_device(format, group, width, has_zeros, dtype):
    w, _ = random_planes(format, (2, 37, width), 0, group=group, dtype=dtype, has_zeros=has_zeros)
    assert_has_values_of(halmoe.PackedWeights(w, device=DEVICE).unpack(), w)


@needs_device
@pytest.mark.parametrize("cache_slots", [None, 1])
@pytest.mark.parametrize("kind", ["q4_k", "nvfp4"])
def test_a_large_matrix_takes_little_of_the_device(kind, cache_slots):
    w, _ = KINDS[kind]((2, 5000, 4096), 0)
    packed = halmoe.PackedWeights(w, device=DEVICE, cache_slots=cache_slots)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    back = packed.unpack()
    assert torch.cuda.max_memory_allocated() - before < 48 << 20
    assert packed.cache_counts() == (0, 0)
    assert_has_values_of(back, w)


@needs_device
@pytest.mark.parametrize("kind", ["q4_k", "nvfp4", "int4 with zeros"])
def test_the_halves_of_a_paired_gate_and_up(kind):
    gate, up, down = (KINDS[kind]((3, 256, 256), seed)[0] for seed in range(3))
    experts = halmoe.torch.Experts(gate, down, up=up, device=DEVICE, cache_slots=2)
    (paired, lent_down), _ = experts._packed.lend_weights()
    assert_has_values_of(unpack(paired, origin_of(gate), parity=0), gate)
    assert_has_values_of(unpack(paired, origin_of(up), parity=1), up)
    assert_has_values_of(unpack(lent_down, origin_of(down)), down)
    both = unpack(paired, origin_of(gate))
    both = both if isinstance(both, np.ndarray) else both.dequantize()
    np.testing.assert_array_equal(both[:, 1::2], up.dequantize())
