"""The formats whose scales lie apart: their values, the arrays that they take, and bad ones."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import reference
import torch
from quantized_cases import (
    BFLOAT16,
    E4M3,
    E8M0,
    PLANES,
    fp8_values,
    from_planes,
    mxfp4_values,
    nvfp4_values,
    to_torch,
)
from reference import random_layer, relative_error, restrided

import halmoe
from halmoe import QuantizedTensor

FLOATS = [np.float32, np.float16, BFLOAT16]
#: A format, a width, and options for its planes.
CASES = [
    *[("fp8", 300, {"dtype": dtype}) for dtype in (*FLOATS, np.uint8)],
    *[("fp8", 77, {"block": block}) for block in [(1, 1), (1, 32), (5, 7), (16, 48), (999, 999)]],
    ("fp8", 4200, {"block": (2, 96)}),
    ("mxfp4", 96, {}),
    ("nvfp4", 16, {}),
    ("nvfp4", 4112, {}),
    *[("int4", 96, {"dtype": dtype, "has_zeros": z}) for dtype in FLOATS for z in (False, True)],
    *[("int4", 210, {"group": group, "has_zeros": True}) for group in (1, 2, 7, 15, 210)],
    ("int4", 4160, {"group": 320}),
    ("int4", 48, {"group": 16}),
    *[(format, 192, {"group": 128, "has_zeros": True}) for format in ("int4", "int8")],
    *[(format, 4200, {"group": 128}) for format in ("int4", "int8")],
    *[("int8", 96, {"dtype": dtype, "has_zeros": z}) for dtype in FLOATS for z in (False, True)],
    ("int8", 77, {"group": 77}),
]


def draw(format, shape=(3, 6, 64), **options):
    return PLANES[format][0](np.random.default_rng(0), shape, **options)


def assert_has_values(tensor, expected):
    with np.errstate(over="ignore"):
        expected = expected.astype(np.float32)
    np.testing.assert_array_equal(np.asarray(tensor.dequantize()), expected, strict=True)


@pytest.mark.parametrize(("format", "width", "options"), CASES, ids=str)
def test_dequantize_and_the_layer_follow_the_formula_at_any_strides(format, width, options):
    planes = draw(format, (2, 134, width), **options)
    values = PLANES[format][1](*planes)
    x, ids, weights, _, down = random_layer(9, width, 67, experts=2)
    expected = reference.moe(x, ids, weights, torch.from_numpy(values), down)
    rng = np.random.default_rng(0)
    strided = [restrided(rng, each) if isinstance(each, np.ndarray) else each for each in planes]
    for tensor in (from_planes(format, planes), from_planes(format, strided)):
        assert (tensor.format, tensor.shape) == (format, values.shape)
        assert_has_values(tensor, values)
        assert_has_values(pickle.loads(pickle.dumps(tensor[1])), values[1])
        assert relative_error(halmoe.moe(x, ids, weights, tensor, down), expected) < 1e-5
        assert relative_error(halmoe.Experts(tensor, down)(x, ids, weights), expected) < 1e-5


def test_every_code_and_every_scale_byte():
    every = np.arange(256, dtype=np.uint8)
    codes, scales = np.tile(every, (256, 1)), every[:, None]
    with np.errstate(invalid="ignore"):
        expected = fp8_values(codes, scales, (1, 256))
    assert np.isnan(expected[:-1]).sum() == 2 * 255
    assert_has_values(QuantizedTensor.from_fp8(codes, scales), expected)
    by_32, by_16 = scales.repeat(16, 1), scales.repeat(32, 1)
    assert_has_values(QuantizedTensor.from_mxfp4(codes, by_32), mxfp4_values(codes, by_32))
    assert_has_values(QuantizedTensor.from_nvfp4(codes, by_16, 3), nvfp4_values(codes, by_16, 3))


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_the_layer_keeps_fp8_subnormals_and_nan(precision):
    x, ids, weights, _, down = random_layer(9, 64, 32, experts=2, top_k=1)
    values, _, block = draw("fp8", (2, 64, 64))
    values &= 0x87
    scales = np.full((2, 1, 1), 20, np.float32)
    gate_up = torch.from_numpy(fp8_values(values, scales, block))
    values[1, 5, 7] = 0x7F
    tensor = QuantizedTensor.from_fp8(values, scales)
    expected, meets_nan = reference.moe(x, ids, weights, gate_up, down), ids[:, 0] == 1
    in_place = halmoe.moe(x, ids, weights, tensor, down, precision=precision)
    for y in (in_place, halmoe.Experts(tensor, down, precision=precision)(x, ids, weights)):
        assert y[meets_nan].isnan().all()
        error = relative_error(y[~meets_nan], expected[~meets_nan])
        assert error < (1e-5 if precision == "float32" else 2e-2)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_an_mxfp4_scale_of_255_is_nan_in_products_too(precision):
    codes, scales = draw("mxfp4", (32, 64))
    scales[3, 1] = 255
    blocks = np.concatenate([scales[..., None], codes.reshape(32, 2, 16)], -1)
    x = np.full((2, 64), 1e-3, np.float32)
    for w in QuantizedTensor.from_mxfp4(codes, scales), QuantizedTensor(blocks, "mxfp4", (32, 64)):
        assert np.array_equal(np.isnan(w.dequantize()), (scales == 255).repeat(32, -1))
        for given in (w, halmoe.PackedWeights(w, precision=precision)):
            y = halmoe.linear(x, given, precision=precision)
            assert (np.isnan(y) == (np.arange(32) == 3)).all()


@pytest.mark.parametrize("format", ["int4", "int8"])
def test_a_short_last_group_is_packed_at_its_bit_width(format):
    w = from_planes(format, draw(format, (64, 1216), group=128))
    assert w.scale_block == (1, 128)
    assert halmoe.PackedWeights(w).nbytes < 1.1 * w.nbytes


@pytest.mark.parametrize("convert", [np.asarray, to_torch])
@pytest.mark.parametrize(
    ("format", "options", "dtypes"),
    [
        ("fp8", {"block": (1, 32), "dtype": np.uint8}, (E4M3, E8M0)),
        ("fp8", {"dtype": BFLOAT16}, (E4M3, BFLOAT16)),
        ("mxfp4", {}, (np.int8, E8M0)),
        ("nvfp4", {}, (np.int8, E4M3, np.float32)),
        ("int4", {"has_zeros": True}, (np.int8, BFLOAT16, np.uint8)),
        ("int8", {"has_zeros": True}, (np.int8, BFLOAT16, np.int8)),
    ],
)
def test_planes_are_views_of_a_checkpoints_own_arrays(convert, format, options, dtypes):
    planes = draw(format, **options)
    arrays = planes[: len(dtypes)]
    typed = [convert(array.view(dtype)) for array, dtype in zip(arrays, dtypes, strict=True)]
    tensor = from_planes(format, [*typed, *planes[len(dtypes) :]])
    assert tensor.nbytes == sum(array.nbytes for array in arrays)
    assert type(tensor.dequantize()) is type(tensor.data) is type(tensor.scales) is type(typed[0])
    for array in arrays:
        array[...] = array[::-1].copy()
    assert_has_values(tensor, PLANES[format][1](*planes))
    assert_has_values(pickle.loads(pickle.dumps(tensor)), PLANES[format][1](*planes))


def test_mxfp4_codes_may_come_in_blocks_or_as_pytorchs_pairs():
    codes, scales = draw("mxfp4")
    for given in (codes.reshape(3, 6, 2, 16), torch.from_numpy(codes).view(torch.float4_e2m1fn_x2)):
        tensor = QuantizedTensor.from_mxfp4(given, scales)
        assert (tensor.shape, tensor[1].shape) == ((3, 6, 64), (6, 64))
        assert_has_values(tensor[1], mxfp4_values(codes, scales)[1])


@pytest.mark.parametrize(
    "one", [0.75, np.float32(0.75), [0.75], torch.tensor(0.75), torch.tensor([0.75]).bfloat16()]
)
def test_one_global_scale_serves_every_matrix(one):
    codes, scales, _ = draw("nvfp4")
    expected = nvfp4_values(codes, scales, 0.75)
    assert_has_values(QuantizedTensor.from_nvfp4(codes, scales, one), expected)
    assert_has_values(QuantizedTensor.from_nvfp4(codes, scales, one)[2], expected[2])
    assert_has_values(QuantizedTensor.from_nvfp4(codes[0], scales[0], one), expected[0])


@pytest.mark.parametrize(
    ("shape", "counts", "block"),
    [
        ((448, 256), (4, 2), (128, 128)),
        ((6, 96), (6, 1), (1, 96)),
        ((6, 96), (1, 3), (6, 32)),
        ((6, 96), (1, 1), (6, 96)),
    ],
)
def test_the_shapes_give_the_block_of_fp8(shape, counts, block):
    values, scales, _ = draw("fp8", shape, block=block)
    assert scales.shape == counts
    assert_has_values(QuantizedTensor.from_fp8(values, scales), fp8_values(values, scales, block))


def u8(*shape):
    return np.zeros(shape, np.uint8)


def f32(*shape):
    return np.ones(shape, np.float32)


@pytest.mark.parametrize(
    ("error", "text", "format", "planes"),
    [
        (TypeError, "values is float32", "fp8", (f32(4, 8), f32(1, 1))),
        (TypeError, "values is float8_e5m2", "fp8", (u8(4, 8).view(ml_dtypes.float8_e5m2), u8(1))),
        (TypeError, "values is a list", "fp8", ([[1]], f32(1, 1))),
        (TypeError, "scales is float64", "fp8", (u8(4, 8), np.ones((1, 1)))),
        (TypeError, "scales is float8_e4m3fn", "fp8", (u8(4, 8), u8(1, 1).view(E4M3))),
        (ValueError, "values has shape", "fp8", (u8(8), f32(1))),
        (ValueError, "scales has shape", "fp8", (u8(2, 4, 8), f32(3, 1, 1))),
        (ValueError, "scales has shape", "fp8", (u8(4, 8), f32(1, 1), (2, 8))),
        (ValueError, "block", "fp8", (u8(4, 96), f32(1, 4))),
        (ValueError, "block", "fp8", (u8(4, 8), f32(1, 1), (0, 8))),
        (ValueError, "block", "fp8", (u8(4, 8), f32(1, 1), (4, 8, 1))),
        (TypeError, "block", "fp8", (u8(4, 8), f32(1, 1), 128)),
        (TypeError, "codes is int32", "mxfp4", (np.zeros((4, 4), np.int32), u8(4, 1))),
        (TypeError, "scales is float32", "mxfp4", (u8(4, 16), f32(4, 1))),
        (ValueError, "has shape", "mxfp4", (u8(4, 16), u8(4, 2))),
        (ValueError, "multiple of 32", "mxfp4", (u8(4, 20), u8(4, 1))),
        (ValueError, "has shape", "mxfp4", (u8(4, 2, 8), u8(4, 2))),
        (TypeError, "scales is float8_e8m0fnu", "nvfp4", (u8(4, 8), u8(4, 1).view(E8M0), 1.0)),
        (TypeError, "global_scale is a NoneType", "nvfp4", (u8(4, 8), u8(4, 1), None)),
        (ValueError, "scales has shape", "nvfp4", (u8(4, 16), u8(4, 1), 1.0)),
        (ValueError, "global_scale has shape", "nvfp4", (u8(2, 4, 8), u8(2, 4, 1), f32(3))),
        (TypeError, "scales is uint8", "int4", (u8(4, 16), u8(4, 1))),
        (TypeError, "zeros is float32", "int4", (u8(4, 16), f32(4, 1), f32(4, 1))),
        (ValueError, "scales has shape", "int4", (u8(4, 16), f32(4, 3))),
        (ValueError, "scales has shape", "int4", (u8(4, 16), f32(4, 0))),
        (ValueError, "zeros has shape", "int4", (u8(4, 16), f32(4, 2), u8(4, 1))),
        (ValueError, "group_size is 0", "int4", (u8(4, 16), f32(4, 2), None, 0)),
        (TypeError, "group_size", "int4", (u8(4, 16), f32(4, 2), None, 1.5)),
        (ValueError, "scales has shape", "int4", (u8(4, 16), f32(4, 2), None, 32)),
        (TypeError, "codes is uint8", "int8", (u8(4, 16), f32(4, 1))),
        (TypeError, "zeros is uint8", "int8", (u8(4, 16).view(np.int8), f32(4, 1), u8(4, 1))),
        (ValueError, "pass group_size", "int8", (u8(4, 16).view(np.int8), f32(4, 3))),
    ],
)
def test_bad_planes(error, text, format, planes):
    with pytest.raises(error, match=f"QuantizedTensor.*: .*{text}"):
        from_planes(format, planes)
