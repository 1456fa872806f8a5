"""Gigabytes of weights in a second or two: every row is a copy of one from a small pool."""

from typing import Any

import ml_dtypes
import numpy as np

import halmoe
from comparison import UnavailableError, ggml

FLOATS = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32}
#: The values in each format's block.
QUANTISED = {
    **dict.fromkeys(["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl", "mxfp4"], 32),
    **dict.fromkeys(["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"], 256),
    **dict.fromkeys(["iq3_s", "iq3_xxs", "iq2_s", "iq2_xs", "iq2_xxs", "iq1_m", "iq1_s"], 256),
}
WRITTEN = ("q8_0", "q4_0", "q5_0", "mxfp4", "q4_k", "q5_k", "q6_k")
POOL_ROWS = 256


def quantize(values: np.ndarray, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of each float32 row's blocks, and the values that they hold."""
    if values.shape[1] % QUANTISED[kind]:
        raise UnavailableError(f"{values.shape[1]} is no multiple of {kind}'s block")
    if ggml.library():
        return ggml.quantize(values, kind)
    if kind not in WRITTEN:
        raise UnavailableError(f"making {kind} takes llama-cpp-python")
    quantised = halmoe.quantize(values, kind)
    return quantised.data.reshape(len(values), -1), quantised.dequantize()


class Pooled:
    """Random weights [experts, rows, columns], under which a product keeps x's size."""

    def __init__(self, shape: tuple[int, int, int], kind: str) -> None:
        random = np.random.default_rng(shape)
        pool = random.standard_normal((POOL_ROWS, shape[2]), np.float32) / shape[2] ** 0.5
        self._picks = random.integers(POOL_ROWS, size=shape[:2])
        if kind in FLOATS:
            pool = pool.astype(FLOATS[kind])
            self.weights: Any = pool.take(self._picks, 0)
        else:
            blocks, pool = quantize(pool, kind)
            self.weights = halmoe.QuantizedTensor(blocks.take(self._picks, 0), kind, shape)
        self._pool = pool.astype(float)

    def times(self, x: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """`matrix[ids[t, j]] @ x[t, j]` in float64, where `x` may have one j for all."""
        return np.take_along_axis(x.astype(float) @ self._pool.T, self._picks[ids], 2)

    def transposed_times(self, y: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """`y[t, j] @ matrix[ids[t, j]]`."""
        shares = np.zeros((*ids.shape, POOL_ROWS))
        np.add.at(shares, (*np.indices(ids.shape)[..., None], self._picks[ids]), y)
        return shares @ self._pool
