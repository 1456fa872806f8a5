"""Random weights in every quantised format, with values that are worked out apart from halmoe."""

from functools import partial

import gguf
import ml_dtypes
import numpy as np
import torch

from halmoe import QuantizedTensor

E4M3, E8M0, BFLOAT16 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu, ml_dtypes.bfloat16
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
#: Where each GGUF format keeps its float16 scales, and a size that keeps its values near 0.1.
HALVES = {
    "q8_0": {0: 1e-3},
    "q4_0": {0: 2e-2},
    "q4_1": {0: 1e-2, 2: 5e-2},
    "q5_0": {0: 1e-2},
    "q5_1": {0: 5e-3, 2: 5e-2},
    "mxfp4": {},
    "q2_k": {80: 5e-3, 82: 5e-3},
    "q3_k": {108: 2e-3},
    "q4_k": {0: 3e-4, 2: 3e-4},
    "q5_k": {0: 3e-4, 2: 3e-4},
    "q6_k": {208: 1e-4},
    "iq4_nl": {0: 1e-3},
    "iq4_xs": {0: 1e-4},
    "iq3_s": {0: 5e-4},
    "iq3_xxs": {0: 5e-4},
    "iq2_s": {0: 2e-3},
    "iq2_xs": {0: 2e-3},
    "iq2_xxs": {0: 2e-3},
    "iq1_m": {},
    "iq1_s": {0: 1e-2},
}


def gguf_type(format):
    return gguf.GGMLQuantizationType[format.upper()]


def random_bytes(format, shape, seed=0):
    rows = gguf.quant_shape_to_byte_shape(shape, gguf_type(format))
    return np.random.default_rng(seed).integers(0, 256, rows, np.uint8)


def random_blocks(format, shape, seed):
    """Every level and group scale."""
    data = random_bytes(format, shape, seed)
    blocks = data.reshape(-1, gguf.GGML_QUANT_SIZES[gguf_type(format)][1])
    if format == "mxfp4":
        blocks[:, 0] = 120 + blocks[:, 0] % 4
    if format == "iq1_m":  # This nibble has the sign and the exponent's top of its float16.
        blocks[:, 55] = blocks[:, 55] & 0x8F | 0x10
    for first, size in HALVES[format].items():
        scales = np.random.default_rng(seed + first).normal(0, size, (len(blocks), 1))
        blocks[:, first : first + 2] = scales.astype(np.float16).view(np.uint8)
    return QuantizedTensor(data, format, shape), gguf.dequantize(data, gguf_type(format))


def nibbles(codes):
    return np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], -1).astype(np.int64)


def spread(scales, rows, columns, shape):
    """Each block's scale, in float64, for each of its values. A byte is an exponent."""
    scales = scales.view(E8M0) if scales.dtype == np.uint8 else scales
    row, column = np.indices(shape[-2:], sparse=True)
    return scales.astype(float)[..., row // rows, column // columns]


def fp8_values(values, scales, block):
    return values.view(E4M3).astype(float) * spread(scales, *block, values.shape)


def mxfp4_values(codes, scales):
    levels = E2M1[nibbles(codes)]
    return levels * spread(scales, 1, 32, levels.shape)


def nvfp4_values(codes, scales, global_scale):
    levels = E2M1[nibbles(codes)]
    of_matrix = np.asarray(global_scale, float)[..., None, None]
    return levels * spread(scales.view(E4M3), 1, 16, levels.shape) * of_matrix


def integer_values(levels, scales, zeros, group):
    group = group or levels.shape[-1] // scales.shape[-1]
    if zeros is not None:
        levels = levels - spread(zeros.astype(float), 1, group, levels.shape)
    return levels * spread(scales, 1, group, levels.shape)


def int4_values(codes, scales, zeros=None, group=None):
    return integer_values(nibbles(codes) - (8 if zeros is None else 0), scales, zeros, group)


def int8_values(codes, scales, zeros=None, group=None):
    return integer_values(codes, scales, zeros, group)


def random_scales(rng, shape, dtype, size):
    if dtype == np.uint8:
        return (np.log2(size) + 127 + rng.integers(-1, 2, shape)).astype(np.uint8)
    return (size * rng.uniform(0.5, 2, shape) * rng.choice([1, 1, -1], shape)).astype(dtype)


def random_codes(rng, shape):
    return rng.integers(0, 256, (*shape[:-1], shape[-1] // 2), np.uint8)


def fp8_planes(rng, shape, block=(128, 128), dtype=np.float32):
    """Every finite code, the subnormals among them."""
    values = rng.integers(0, 256, shape, np.uint8)
    values[values & 0x7F == 0x7F] = 1
    blocks = (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
    return values, random_scales(rng, blocks, dtype, 1e-3), block


def mxfp4_planes(rng, shape):
    scales = random_scales(rng, (*shape[:-1], shape[-1] // 32), np.uint8, 3e-2)
    return random_codes(rng, shape), scales


def nvfp4_planes(rng, shape):
    scales = rng.integers(0, 0x7F, (*shape[:-1], shape[-1] // 16), np.uint8)
    return random_codes(rng, shape), scales, random_scales(rng, shape[:-2], np.float32, 3e-4)


def groups_of(shape, group):
    """The shape of the scales, and the `group_size` if one is needed."""
    return (*shape[:-1], -(-shape[-1] // group)), group if shape[-1] % group else None


def int4_planes(rng, shape, group=32, dtype=BFLOAT16, has_zeros=False):
    groups, size = groups_of(shape, group)
    zeros = rng.integers(0, 16, groups, np.uint8) if has_zeros else None
    return random_codes(rng, shape), random_scales(rng, groups, dtype, 2e-2), zeros, size


def int8_planes(rng, shape, group=32, dtype=BFLOAT16, has_zeros=False):
    groups, size = groups_of(shape, group)
    zeros = rng.integers(-128, 128, groups, np.int8) if has_zeros else None
    codes = rng.integers(-128, 128, shape, np.int8)
    return codes, random_scales(rng, groups, dtype, 1e-3), zeros, size


#: For each format with scales apart: what draws the arguments of `from_...`, and their values.
PLANES = {
    "fp8": (fp8_planes, fp8_values),
    "mxfp4": (mxfp4_planes, mxfp4_values),
    "nvfp4": (nvfp4_planes, nvfp4_values),
    "int4": (int4_planes, int4_values),
    "int8": (int8_planes, int8_values),
}


def from_planes(format, planes):
    return getattr(QuantizedTensor, f"from_{format}")(*planes)


def random_planes(format, shape, seed, **options):
    draw, values_of = PLANES[format]
    planes = draw(np.random.default_rng(seed), shape, **options)
    return from_planes(format, planes), values_of(*planes).astype(np.float32)


#: Each takes a shape and a seed, and gives a QuantizedTensor and its float32 values.
KINDS = {format: partial(random_blocks, format) for format in HALVES} | {
    "fp8": partial(random_planes, "fp8"),
    "fp8 by row": partial(random_planes, "fp8", block=(1, 1 << 20), dtype=BFLOAT16),
    "mxfp8": partial(random_planes, "fp8", block=(1, 32), dtype=np.uint8),
    "mxfp4 apart": partial(random_planes, "mxfp4"),
    "nvfp4": partial(random_planes, "nvfp4"),
    "int4": partial(random_planes, "int4"),
    "int4 with zeros": partial(random_planes, "int4", group=128, dtype=np.float16, has_zeros=True),
    "int8 by row": partial(random_planes, "int8", group=1 << 20),
    "int8 with zeros": partial(random_planes, "int8", group=96, dtype=np.float32, has_zeros=True),
}


def to_torch(array):
    """Shares the array's memory, and keeps ml_dtypes' types."""
    if not isinstance(array, np.ndarray):
        return array
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.view(getattr(torch, array.dtype.name))
