"""What `quantize` writes, read back by the gguf package and by ml_dtypes."""

import gguf
import numpy as np
import pytest
import torch
from quantized_cases import E4M3, fp8_values, gguf_type

import halmoe

LARGEST = float(np.finfo(np.float32).max)
#: The largest value that each searched format holds, and the RMS error that it must stay under on
#: normal values. Rounding to each group's range, without a search, does not.
SEARCHED = {
    "q5_0": (65504 * 16, 0.0415),
    "q4_k": (65504 * 63, 0.0720),
    "q5_k": (65504 * 63, 0.0356),
    "q6_k": (65504 * 4096, 0.0170),
}


def read_back(w, format):
    tensor = halmoe.quantize(w, format)
    if format == "fp8":
        return fp8_values(tensor.data, tensor.scales, (128, 128))
    return gguf.dequantize(tensor.data, gguf_type(format)).astype(np.float64)


def error_of(w, format):
    return np.linalg.norm(read_back(w, format) - w) / np.linalg.norm(w.astype(np.float64))


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.parametrize("format", ["q8_0", "q4_0", "mxfp4", "q5_0"])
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


@pytest.mark.parametrize("format", SEARCHED)
def test_the_search_lowers_the_error_at_every_size(format):
    largest, error = SEARCHED[format]
    w = normal(64, 4352)
    for scale in (1e-2, 1, largest / 6):
        assert error_of(w * np.float32(scale), format) < error
    # Here a float16 scale is subnormal, and has few bits left.
    assert error_of(w * np.float32(2e-6), format) < 1.5 * error


@pytest.mark.parametrize("format", ["q4_k", "q5_k"])
def test_a_groups_largest_value_has_less_error_than_the_rest(format):
    """A plain least-squares fit gives it as much or more, which costs a model perplexity."""
    w = normal(64, 4352)
    squares = np.square(read_back(w, format) - w).reshape(-1, 32)
    largest = np.abs(w).reshape(-1, 32).argmax(-1, keepdims=True)
    assert np.take_along_axis(squares, largest, -1).mean() < 0.7 * squares.mean()


@pytest.mark.parametrize("format", SEARCHED)
def test_zeros_constants_and_the_largest_values(format):
    largest, error = SEARCHED[format]
    ones = np.ones((1, 256), np.float32)
    for tiny in (0, 1e-12, -1e-30, 1e-44):
        assert not read_back(ones * np.float32(tiny), format).any()
    for constant in (0.37, -0.37, 3, largest, -largest):
        assert error_of(ones * np.float32(constant), format) < 1e-3
    assert error_of(np.sign(normal(4, 256)) * np.float32(largest), format) < 1.5 * error
    for one_sided in (normal(4, 256) + 8, normal(4, 256) - 8):
        assert error_of(one_sided, format) < error
    with pytest.raises(ValueError, match=rf"w\[0, 0\] is .*, but {format} holds finite values"):
        halmoe.quantize(ones * np.nextafter(np.float32(largest), np.inf, dtype=np.float32), format)


@pytest.mark.parametrize("format", SEARCHED)
def test_a_group_of_zeros_stays_zero_beside_others(format):
    w = normal(8, 8, 32)
    w[:, 2::3] = 0
    assert not read_back(w.reshape(8, 256), format).reshape(w.shape)[:, 2::3].any()


@pytest.mark.parametrize("shape", [(1, 1), (128, 256), (2, 129, 300), (3, 2, 5, 7)])
def test_fp8_rounds_to_nearest_even_under_the_scale_of_each_block(shape):
    w = normal(*shape) * np.exp2(np.random.default_rng(1).integers(-20, 1, shape), dtype=np.float32)
    tensor = halmoe.quantize(w, "fp8")
    assert (tensor.format, tensor.shape, tensor.scale_block) == ("fp8", shape, (128, 128))
    assert tensor.scales.shape == (*shape[:-2], -(-shape[-2] // 128), -(-shape[-1] // 128))
    for *matrix, row, column in np.ndindex(tensor.scales.shape):
        block = (
            *matrix,
            slice(128 * row, 128 * row + 128),
            slice(128 * column, 128 * column + 128),
        )
        scale = tensor.scales[(*matrix, row, column)]
        assert scale == np.abs(w[block]).max() / np.float32(448)
        assert np.array_equal(tensor.data[block], (w[block] / scale).astype(E4M3).view(np.uint8))


def test_fp8_keeps_every_number_that_it_has_and_breaks_ties_to_even():
    numbers = np.arange(0x7F, dtype=np.uint8).view(E4M3).astype(np.float32)
    ties = np.append((numbers[1:] + numbers[:-1]) / 2, np.float32(0))
    w = np.stack([numbers, -numbers, ties, np.nextafter(ties, 0), np.nextafter(ties, 500)])
    assert np.array_equal(read_back(w, "fp8"), w.astype(E4M3).astype(float))


def test_fp8_holds_zeros_constants_and_any_finite_value():
    ones = np.ones((2, 3), np.float32)
    assert not read_back(0 * ones, "fp8").any()
    for constant in (0.37, -3, 1e-30, LARGEST, -LARGEST):
        w = ones * np.float32(constant)
        np.testing.assert_allclose(halmoe.quantize(w, "fp8").dequantize(), w, rtol=2e-7)
    for scale in (1e-38, 1e-20, 1e37):
        assert error_of(normal(64, 64) * np.float32(scale), "fp8") < 0.03


@pytest.mark.parametrize("format", ["q4_k", "q5_0", "fp8"])
def test_the_result_is_in_the_framework_of_w(format):
    w = torch.randn(2, 3, 256).bfloat16()
    by_torch, by_numpy = halmoe.quantize(w, format), halmoe.quantize(w.float().numpy(), format)
    assert torch.equal(by_torch.dequantize(), torch.from_numpy(by_numpy.dequantize()))
    assert halmoe.quantize(w[:, :0], format).dequantize().shape == (2, 0, 256)


@pytest.mark.parametrize(
    ("error", "text", "call"),
    [
        (ValueError, "w has shape .* multiple of 32", lambda w: (w[:, :33], "q4_0")),
        (ValueError, "w has shape .* multiple of 256", lambda w: (w, "q4_k")),
        (ValueError, "w has shape .* two axes", lambda w: (w[0], "fp8")),
        (ValueError, "format is 'q9'", lambda w: (w, "q9")),
        (ValueError, "format is q3_k, but only .* can be written", lambda w: (w, "q3_k")),
        (ValueError, "format is int4, but only .* can be written", lambda w: (w, "int4")),
        (ValueError, r"w\[0, 0\] is inf", lambda w: (w / 0, "mxfp4")),
        (ValueError, r"w\[0, 0\] is -inf", lambda w: (-w / 0, "fp8")),
        (TypeError, "w is int32", lambda w: (w.int(), "q8_0")),
        (TypeError, "w is float64", lambda w: (w.double(), "fp8")),
    ],
)
def test_bad_input(error, text, call):
    with pytest.raises(error, match=f"quantize: {text}"):
        halmoe.quantize(*call(torch.ones(2, 64)))
