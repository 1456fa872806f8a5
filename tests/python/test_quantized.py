"""Quantised weights against the gguf package. The C++ tests cover shapes and instruction sets."""

import pickle
from functools import partial

import gguf
import numpy as np
import pytest
import reference
import torch
from gradient_checks import assert_same_gradients
from quantized_cases import HALVES, KINDS, gguf_type, random_bytes
from reference import random_layer, relative_error

import halmoe
import halmoe.torch


@pytest.mark.parametrize("format", HALVES)
def test_dequantize_equals_gguf_on_any_bytes(format):
    shape = (3, 40, 4608)
    data = random_bytes(format, shape)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, gguf_type(format))
    if format == "mxfp4":  # The package reads e8m0's NaN as a number, which ggml calls invalid.
        expected[(data[..., ::17] == 255).repeat(32, -1)] = np.nan
    actual = halmoe.QuantizedTensor(data, format, shape).dequantize()
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    assert np.array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("kind", KINDS)
def test_the_layer_is_that_of_the_dequantised_weights(kind):
    gate_up, gate_up_values = KINDS[kind]((2, 512, 1280), seed=1)
    down, down_values = KINDS[kind]((2, 1280, 256), seed=2)
    values = torch.from_numpy(gate_up_values), torch.from_numpy(down_values)
    x, ids, weights, _, _ = random_layer(40, 1280, 1, experts=2)
    expected = reference.moe(x, ids, weights, *values)
    room = 1.25 if kind in ("q2_k", "q3_k") else 1.1
    for precision, error in {"float32": 1e-5, "bfloat16": 1e-2, "int8": 2e-2}.items():
        experts = halmoe.Experts(gate_up, down, precision=precision)
        assert experts.nbytes <= room * (gate_up.nbytes + down.nbytes)
        for tokens in (1, 40):
            batch = x[:tokens], ids[:tokens], weights[:tokens]
            in_place = halmoe.moe(*batch, gate_up, down, precision=precision)
            assert relative_error(in_place, expected[:tokens]) < error
            assert relative_error(experts(*batch), expected[:tokens]) < error


@pytest.mark.parametrize("kind", KINDS)
def test_an_index_gives_one_experts_view(kind):
    x, ids, weights, _, down = random_layer(5, 256, 3)
    stacked, values = KINDS[kind]((4, 6, 256), seed=1)
    listed = [stacked[expert] for expert in range(4)]
    assert np.shares_memory(listed[1].data, stacked.data)
    assert (listed[1].format, listed[1].shape) == (stacked.format, (6, 256))
    assert sum(matrix.nbytes for matrix in listed) == stacked.nbytes
    for index in (-1, np.int64(2), torch.tensor(1), slice(1, None, 2)):
        assert np.array_equal(stacked[index].dequantize(), values[index])
    expected = halmoe.moe(x, ids, weights, stacked, down)
    assert torch.equal(halmoe.moe(x, ids, weights, listed, down), expected)
    assert relative_error(halmoe.Experts(listed, down)(x, ids, weights), expected.double()) < 1e-5
    with pytest.raises(IndexError, match="index is 4, but the first axis has 4"):
        stacked[4]
    with pytest.raises(TypeError, match="must be an integer or a slice"):
        stacked[0, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_linear_and_the_differentiable_forms_take_every_kind(kind):
    x, ids, weights, _, down = random_layer(5, 256, 3)
    w, values = KINDS[kind]((4, 6, 256), seed=1)
    values = torch.from_numpy(values).double()
    assert relative_error(halmoe.linear(x, w[1]), x.double() @ values[1].T) < 1e-5
    expected = partial(reference.moe, ids=ids, gate_up=values, down=down)
    for layer in (
        partial(halmoe.torch.moe, expert_ids=ids, gate_up=w, down=down),
        partial(halmoe.torch.Experts(list(w), down), expert_ids=ids),
    ):
        assert_same_gradients(layer, expected, {"x": x, "weights": weights})


def test_lists_of_matrices_and_flat_bytes():
    x, ids, weights, gate_up, down = random_layer(5, 64, 32)
    stacked = halmoe.quantize(gate_up, "q4_0")
    listed = [halmoe.QuantizedTensor(m.flatten(), "q4_0", (64, 64)) for m in stacked.data]
    expected = halmoe.moe(x, ids, weights, stacked, down)
    assert torch.equal(halmoe.moe(x, ids, weights, listed, down), expected)
    flat = halmoe.QuantizedTensor(stacked.data.flatten(), "q4_0", stacked.shape)
    assert torch.equal(flat[3].data, stacked.data[3])
    with pytest.raises(TypeError, match="mixes quantised and float"):
        halmoe.moe(x, ids, weights, [gate_up[0], *listed[1:]], down)


def test_a_quantized_tensor_keeps_its_framework_and_pickles():
    w = torch.randn(3, 64).bfloat16()
    tensor = halmoe.quantize(w, "q8_0")
    assert (tensor.shape, tensor.format, tensor.nbytes) == ((3, 64), "q8_0", 204)
    assert (tensor.data.dtype, tensor.data.shape) == (torch.uint8, (3, 68))
    assert relative_error(tensor.dequantize(), w.double()) < 0.01
    assert torch.equal(pickle.loads(pickle.dumps(tensor)).dequantize(), tensor.dequantize())
    by_columns = halmoe.QuantizedTensor(np.asfortranarray(tensor.data), "q8_0", (3, 64))
    assert np.array_equal(by_columns.dequantize(), tensor.dequantize())


@pytest.mark.parametrize(
    ("error", "text", "arguments"),
    [
        (ValueError, "takes 36 bytes", (np.zeros(35, np.uint8), "q4_0", (64,))),
        (ValueError, "multiple of 256", (np.zeros(36, np.uint8), "q4_k", (64,))),
        (ValueError, "takes 136 bytes", (np.zeros(144, np.uint8), "iq4_xs", (256,))),
        (ValueError, "format is 'q9'", (np.zeros(36, np.uint8), "q9", (64,))),
        (ValueError, "'tq1_0', which .* requantise", (np.zeros(54, np.uint8), "tq1_0", (256,))),
        (ValueError, "from_fp8", (np.zeros((2, 32), np.uint8), "fp8", (2, 32))),
        (TypeError, "must be uint8", (np.zeros(36, np.int8), "q4_0", (64,))),
        (TypeError, "sequence of integers", (np.zeros(36, np.uint8), "q4_0", 64)),
    ],
)
def test_bad_blocks(error, text, arguments):
    with pytest.raises(error, match=f"QuantizedTensor: .*{text}"):
        halmoe.QuantizedTensor(*arguments)


def test_other_operations_are_refused():
    x, _, _, gate_up, _ = random_layer(5, 64, 32)
    blocks = halmoe.quantize(gate_up, "q4_0")
    with pytest.raises(TypeError, match="only moe and Experts"):
        halmoe.grouped_mm(x, blocks, torch.arange(4))
    with pytest.raises(TypeError, match="only moe and Experts"):
        halmoe.gather_mm(x, blocks)
