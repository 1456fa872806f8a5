"""Quantised weights against the gguf package. The C++ tests cover shapes and instruction sets."""

import pickle

import gguf
import numpy as np
import pytest
import reference
import torch
from gradient_checks import example
from reference import random_layer, relative_error

import halmoe
import halmoe.torch

WRITTEN = ["q8_0", "q4_0", "mxfp4"]
FORMATS = [*WRITTEN, "q4_k", "q5_k", "q6_k"]
# Where each format keeps its float16 scales.
SCALE_BYTES = {"q8_0": [0], "q4_0": [0], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208]}


def gguf_type(format):
    return gguf.GGMLQuantizationType[format.upper()]


def random_bytes(format, shape, seed=0):
    rows = gguf.quant_shape_to_byte_shape(shape, gguf_type(format))
    return np.random.default_rng(seed).integers(0, 256, rows, np.uint8)


def random_weights(format, shape, seed):
    """Every level and group scale, under block scales that keep the values near 0.1."""
    data = random_bytes(format, shape, seed)
    blocks = data.reshape(-1, gguf.GGML_QUANT_SIZES[gguf_type(format)][1])
    if format == "mxfp4":
        blocks[:, 0] = 120 + blocks[:, 0] % 4
    size = {"q8_0": 1e-3, "q4_0": 2e-2, "q6_k": 1e-4}.get(format, 3e-4)
    for first in SCALE_BYTES.get(format, []):
        scales = np.random.default_rng(seed + first).normal(0, size, (len(blocks), 1))
        blocks[:, first : first + 2] = scales.astype(np.float16).view(np.uint8)
    return halmoe.QuantizedTensor(data, format, shape)


def values_of(tensor):
    return torch.from_numpy(gguf.dequantize(tensor.data, gguf_type(tensor.format)))


@pytest.mark.parametrize("format", FORMATS)
def test_dequantize_equals_gguf_on_any_bytes(format):
    shape = (3, 40, 4608)
    data = random_bytes(format, shape)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(data, gguf_type(format))
    actual = halmoe.QuantizedTensor(data, format, shape).dequantize()
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected)
    assert np.array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("format", WRITTEN)
@pytest.mark.parametrize("scale", [1e-30, 1e-7, 1e-4, 1, 1e4])
def test_no_block_has_more_error_than_under_gguf(format, scale):
    rng = np.random.default_rng(0)
    w = np.concatenate(
        [
            rng.normal(size=(200, 256)),
            rng.uniform(0, 1, (50, 256)),
            rng.integers(-8, 9, (50, 256)),
            rng.laplace(size=(50, 256)) * (rng.random((50, 256)) < 0.1),
            np.full((1, 256), np.nextafter(np.float32(8), 0)),
        ]
    )
    w = (w * scale).astype(np.float32)

    def block_errors(data):
        misses = gguf.dequantize(data, gguf_type(format)).astype(np.float64) - w
        return np.square(misses).reshape(-1, 32).sum(-1)

    ours = block_errors(halmoe.quantize(w, format).data)
    theirs = block_errors(gguf.quantize(w, gguf_type(format)))
    assert np.all(ours <= theirs * (1 + 1e-5))


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("tokens", [1, 40])
def test_the_layer_is_that_of_the_dequantised_weights(format, tokens):
    x, ids, weights, _, _ = random_layer(tokens, 1280, 256)
    gate_up = random_weights(format, (4, 512, 1280), seed=1)
    down = random_weights(format, (4, 1280, 256), seed=2)
    expected = reference.moe(x, ids, weights, values_of(gate_up), values_of(down))
    experts = halmoe.Experts(gate_up, down)
    assert relative_error(experts(x, ids, weights), expected) < 1e-5
    assert relative_error(halmoe.moe(x, ids, weights, gate_up, down), expected) < 1e-5
    assert experts.nbytes <= 1.1 * (gate_up.nbytes + down.nbytes)

    rounded = halmoe.Experts(gate_up, down, int8_activations=True)(x, ids, weights)
    assert torch.equal(halmoe.moe(x, ids, weights, gate_up, down, int8_activations=True), rounded)
    assert relative_error(rounded, expected) < 0.02
    assert (relative_error(rounded, expected) > 1e-4) == (format != "q8_0")


def test_lists_of_matrices_and_flat_bytes():
    x, ids, weights, gate_up, down = random_layer(5, 64, 32)
    stacked = halmoe.quantize(gate_up, "q4_0")
    listed = [halmoe.QuantizedTensor(m.flatten(), "q4_0", (64, 64)) for m in stacked.data]
    expected = halmoe.moe(x, ids, weights, stacked, down)
    assert torch.equal(halmoe.moe(x, ids, weights, listed, down), expected)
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
    ("error", "text", "call"),
    [
        (ValueError, "quantize: w has shape .* multiple of 32", lambda w: (w[:, :33], "q4_0")),
        (ValueError, "quantize: format is 'q3_k'", lambda w: (w, "q3_k")),
        (ValueError, "only q8_0, q4_0 and mxfp4", lambda w: (w, "q4_k")),
        (ValueError, r"w\[0, 0\] is inf", lambda w: (w / 0, "mxfp4")),
        (TypeError, "w is int32", lambda w: (w.int(), "q8_0")),
    ],
)
def test_bad_input_to_quantize(error, text, call):
    with pytest.raises(error, match=text):
        halmoe.quantize(*call(torch.ones(2, 64)))


@pytest.mark.parametrize(
    ("error", "text", "arguments"),
    [
        (ValueError, "takes 36 bytes", (np.zeros(35, np.uint8), "q4_0", (64,))),
        (ValueError, "multiple of 256", (np.zeros(36, np.uint8), "q4_k", (64,))),
        (ValueError, "format is 'iq4_xs'", (np.zeros(36, np.uint8), "iq4_xs", (64,))),
        (TypeError, "must be uint8", (np.zeros(36, np.int8), "q4_0", (64,))),
        (TypeError, "sequence of integers", (np.zeros(36, np.uint8), "q4_0", 64)),
    ],
)
def test_bad_blocks(error, text, arguments):
    with pytest.raises(error, match=f"QuantizedTensor: .*{text}"):
        halmoe.QuantizedTensor(*arguments)


def test_other_operations_and_gradients_are_refused():
    x, ids, weights, gate_up, down = random_layer(5, 64, 32)
    blocks = halmoe.quantize(gate_up, "q4_0")
    with pytest.raises(TypeError, match="only moe and Experts"):
        halmoe.grouped_mm(x, blocks, torch.arange(4))
    with pytest.raises(TypeError, match="only moe and Experts"):
        halmoe.gather_mm(x, blocks)
    with pytest.raises(TypeError, match="no gradient"):
        halmoe.torch.moe(x.requires_grad_(), ids, weights, blocks, down)


def test_the_example_runs_a_layer_of_a_gguf_file(tmp_path):
    experts, width, hidden = 4, 512, 256
    tensors = {
        "gate": random_weights("q4_k", (experts, hidden, width), seed=1),
        "up": random_weights("q4_k", (experts, hidden, width), seed=2),
        "down": random_weights("q6_k", (experts, width, hidden), seed=3),
    }
    router = torch.randn(experts, width)
    parts = {f"ffn_{name}_exps.weight": tensor for name, tensor in tensors.items()}
    write_layer(tmp_path / "tiny.gguf", "qwen3moe", parts | {"ffn_gate_inp.weight": router}, 1)

    names = example("gguf_layer")
    x = torch.randn(7, width)
    weights, ids = (x @ router.T).softmax(-1).topk(2)
    gate, up, down = map(values_of, tensors.values())
    weights /= weights.sum(-1, keepdim=True)
    expected = reference.moe(x, ids, weights, torch.cat([gate, up], 1), down)
    layer = names["Layer"](tmp_path / "tiny.gguf", 1)
    assert relative_error(layer(x.numpy()), expected) < 1e-5
    names["main"]([str(tmp_path / "tiny.gguf"), "--layer=1"])
    with pytest.raises(SystemExit, match=r"has no blk\.0\.ffn_gate_inp"):
        names["main"]([str(tmp_path / "tiny.gguf")])


def write_layer(path, architecture, tensors, number=0):
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_expert_used_count(2)
    for name, tensor in tensors.items():
        name = f"blk.{number}.{name}"
        if isinstance(tensor, torch.Tensor):
            writer.add_tensor(name, tensor.numpy())
        else:
            writer.add_tensor(name, tensor.data, raw_dtype=gguf_type(tensor.format))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_the_example_runs_gpt_oss_and_refuses_a_formula_that_it_does_not_know(tmp_path):
    shapes = {"gate_inp": (4, 16), "gate_exps": (4, 8, 16), "up_exps": (4, 8, 16)}
    shapes |= {"down_exps": (4, 16, 8)}
    tensors = {f"ffn_{part}.weight": torch.randn(shape) for part, shape in shapes.items()}
    tensors |= {f"ffn_{part}.bias": torch.randn(shape[:-1]) for part, shape in shapes.items()}
    router, gate, up, down, router_bias, gate_bias, up_bias, down_bias = tensors.values()
    x = torch.randn(7, 16)
    logits, ids = (x @ router.T + router_bias).topk(2)
    gate_up, gate_up_bias = torch.cat([gate, up], 1), torch.cat([gate_bias, up_bias], 1)
    expected = reference.moe(
        x, ids, logits.softmax(-1), gate_up, down, gate_up_bias, down_bias, activation="gpt_oss"
    )
    layer_of = example("gguf_layer")["Layer"]
    layer = layer_of(write_layer(tmp_path / "a.gguf", "gpt-oss", tensors), 0)
    assert relative_error(layer(x.numpy()), expected) < 1e-5
    with pytest.raises(SystemExit, match="is olmoe, but this knows only"):
        layer_of(write_layer(tmp_path / "b.gguf", "olmoe", tensors), 0)
    shared = tensors | {"ffn_up_shexp.weight": up[0]}
    with pytest.raises(SystemExit, match=r"also has blk\.0\.ffn_up_shexp"):
        layer_of(write_layer(tmp_path / "c.gguf", "granitemoe", shared), 0)
