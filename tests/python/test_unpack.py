"""`PackedWeights.unpack` gives exactly the values that were packed."""

import ml_dtypes
import numpy as np
import pytest
import torch
from quantized_cases import KINDS, PLANES

import halmoe

SAME_VALUES_AS = {"q8_0": "int8", "q4_0": "int4"} | {format: format for format in PLANES}


@pytest.mark.parametrize("precision", [None, "int8"])
@pytest.mark.parametrize("shape", [(3, 70, 768), (5, 256)])
@pytest.mark.parametrize("kind", KINDS)
def test_quantised_weights(kind, shape, precision):
    w, _ = KINDS[kind](shape, 0)
    back = halmoe.PackedWeights(w, precision=precision).unpack()
    assert getattr(back, "format", None) == SAME_VALUES_AS.get(w.format)
    if w.format in SAME_VALUES_AS:
        assert back.scale_block[1] == (w.scale_block[1] if w.scales is not None else 32)
        back = back.dequantize()
    np.testing.assert_array_equal(back, w.dequantize(), strict=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(3, 70, 301), (1, 1), (0, 4, 8), (2, 5, 0)])
def test_floats_keep_their_dtype(shape, dtype):
    w = torch.randn(shape).to(dtype)
    torch.testing.assert_close(halmoe.PackedWeights(w).unpack(), w, rtol=0, atol=0)


def test_a_list_of_numpy_arrays_comes_back_stacked():
    w = np.random.default_rng(0).standard_normal((2, 9, 33)).astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(halmoe.PackedWeights(list(w)).unpack(), w, strict=True)
