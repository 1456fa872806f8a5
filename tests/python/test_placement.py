"""`device`, `cache_slots` and `batch_invariant`, as far as they need no GPU."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch

import halmoe

W = torch.ones(3, 32, 32)
PACKERS = [partial(halmoe.PackedWeights, W), partial(halmoe.Experts, W, W, gating="none")]


@pytest.mark.parametrize("pack", PACKERS)
def test_the_options_are_reported(pack):
    packed = pack()
    assert (packed.batch_invariant, packed.device, packed.cache_slots) == (True, "cpu", None)
    assert packed.cache_counts() == halmoe.CacheCounts(hits=0, misses=0)
    assert not pack(batch_invariant=False, device=torch.device("cpu")).batch_invariant


@pytest.mark.parametrize("pack", PACKERS)
def test_bad_options_are_named(pack):
    with pytest.raises(ValueError, match="device is 'mps', but must be 'cpu', 'cuda'"):
        pack(device="mps")
    with pytest.raises(ValueError, match="cache_slots needs a CUDA device"):
        pack(cache_slots=2)
    with pytest.raises(TypeError, match=r"cache_slots is 1\.5, but must be a 64-bit integer"):
        pack(cache_slots=1.5)
    with pytest.raises((ValueError, RuntimeError), match="device is 'cuda:99', but PyTorch finds"):
        pack(device="cuda:99")


def test_quantised_weights_move_with_all_their_arrays():
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (2, 4, 16), np.uint8)
    scales = random.normal(size=(2, 4, 2)).astype(ml_dtypes.bfloat16)
    small = random.integers(0, 16, (2, 4, 2), np.uint8)
    for w in (
        halmoe.QuantizedTensor.from_int4(codes, scales, small),
        halmoe.QuantizedTensor.from_nvfp4(codes, small, 0.5),
        halmoe.quantize(W.numpy(), "q8_0"),
    ):
        moved = w.to("cpu")
        assert (moved.device, moved.format, moved.shape) == ("cpu", w.format, w.shape)
        assert torch.equal(moved.dequantize(), torch.from_numpy(w.dequantize()))
