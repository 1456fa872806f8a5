"""Calls the linkable layer and matmuls on arrays, beside the API's operation of the same name."""

import ctypes
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from comparison.calls import (
    Case,
    draw_batch,
    layer_reference,
    layer_weights,
    reusing_output,
    uniform,
)
from comparison.models import Model
from comparison.pools import FLOATS, Pooled

import halmoe

#: Halide's type codes.
CODES = {"int32": 0, "float32": 2, "float16": 2, "bfloat16": 4}
#: How each matrix lies in memory. The second is the order of a checkpoint.
ORDERS = ("[K, N]", "[N, K]")


class HalideBuffer(ctypes.Structure):
    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.POINTER(ctypes.c_int32)),
        ("padding", ctypes.c_void_p),
    )

    @classmethod
    def of(cls, array: np.ndarray) -> "HalideBuffer":
        axes = zip(array.shape[::-1], np.array(array.strides[::-1]) // array.itemsize, strict=True)
        numbers = [number for extent, stride in axes for number in (0, extent, stride, 0)]
        return cls(
            host=array.ctypes.data,
            code=CODES[array.dtype.name],
            bits=8 * array.itemsize,
            lanes=1,
            dimensions=array.ndim,
            dim=(ctypes.c_int32 * len(numbers))(*numbers),
        )


@cache
def shipped() -> ctypes.CDLL:
    library = ctypes.CDLL(Path(halmoe.__file__).parents[1] / "libhalmoe_linkable.so")
    library.halmoe_cap_instruction_set(halmoe.isa().encode())
    library.halide_set_num_threads(halmoe.get_num_threads())
    return library


class Linked:
    """A kernel on fixed arguments, which `run` can swap for a variant."""

    def __init__(self, symbol: str, inputs: list[Any], api: Case) -> None:
        self.symbol, self.api = symbol, api
        #: Changes the arguments of both sides, to the same work on other weights.
        self.vary: Callable[[], None] = lambda: None
        self._out = np.empty_like(api.call())
        self._inputs = [*inputs, self._out]
        self._arguments = [
            ctypes.c_int(each) if isinstance(each, int) else ctypes.byref(HalideBuffer.of(each))
            for each in self._inputs
        ]
        self._variant: int | None = None

    def __call__(self) -> np.ndarray:
        kernel = ctypes.CFUNCTYPE(ctypes.c_int)(self._variant or (self.symbol, shipped()))
        if status := kernel(*self._arguments):
            raise RuntimeError(f"{self.symbol} returned {status}")
        return self._out

    def run(self, variant: int | None, call: Callable[[], Any]) -> tuple[Any, float]:
        self._variant = variant
        start = time.perf_counter()
        result = call()
        self._variant = None
        return result, time.perf_counter() - start

    def typical_launch(self, _call: Callable[[], Any]) -> str:
        sizes = ([each] if isinstance(each, int) else each.shape[::-1] for each in self._inputs)
        lines = ([halmoe.get_num_threads()], *sizes)
        return "\n".join(" ".join(map(str, line)) for line in lines)


class Products:
    """Each method is one kernel. The matmuls have the shape of the gate and up projection.

    Without an `order`, the weights have the one that the kernel declares.
    """

    def __init__(
        self, model: Model, kind: str, tokens: int, is_even: bool = False, order: str | None = None
    ) -> None:
        self._model, self._kind, self._order = model, kind, order
        self._batch = draw_batch(model, tokens, FLOATS[kind])
        self._ids = self._batch.ids.ravel()
        if is_even:
            self._ids = np.arange(len(self._ids), dtype=np.int32) % model.experts
        self._ends = np.bincount(self._ids, minlength=model.experts).cumsum(dtype=np.int32)

    def _rows(self, width: int) -> np.ndarray:
        return uniform((len(self._ids), width), FLOATS[self._kind])

    def _weights(self) -> np.ndarray:
        model = self._model
        if self._order == "[N, K]":
            return layer_weights(model, self._kind)[0].weights.swapaxes(1, 2)
        return Pooled((model.experts, model.width, 2 * model.hidden), self._kind).weights

    def moe(self) -> Linked:
        pooled = layer_weights(self._model, self._kind)
        weights = [each.weights for each in pooled]
        if self._order == "[K, N]":
            weights = [w.swapaxes(1, 2).copy().swapaxes(1, 2) for w in weights]
        inputs, ids, silu = [*self._batch, *weights], self._batch.ids, 0
        call = reusing_output(halmoe.moe, *inputs)
        api = Case(call, lambda: layer_reference(*pooled, self._batch))
        linked = Linked(f"halmoe_moe_{self._kind}", [*inputs, silu], api)
        # Or a small batch would find its experts in the cache.
        following = np.roll(np.arange(self._model.experts, dtype=ids.dtype), self._model.top_k + 1)
        linked.vary = lambda: np.copyto(ids, following[ids])
        return linked

    def grouped_mm(self) -> Linked:
        x, w = self._rows(self._model.width), self._weights()
        call = reusing_output(halmoe.grouped_mm, x, w, self._ends)
        api = Case(call, lambda: x[0].astype(float) @ w[self._ids.min()].astype(float))
        return Linked(f"halmoe_grouped_mm_{self._kind}", [x, w, self._ends], api)

    def gather_mm(self) -> Linked:
        top_k, w = self._model.top_k, self._weights()
        x = self._batch.x.reshape(-1, 1, self._model.width)
        tokens = np.arange(len(self._ids), dtype=np.int32) // top_k
        call = reusing_output(halmoe.gather_mm, x, w, lhs_indices=tokens, rhs_indices=self._ids)
        api = Case(call, lambda: x[0].astype(float) @ w[self._ids[:top_k]].astype(float))
        return Linked(f"halmoe_gather_mm_{self._kind}", [x, w, tokens, self._ids], api)

    def grouped_mm_wgrad(self) -> Linked:
        x, grad = self._rows(self._model.width), self._rows(2 * self._model.hidden)
        ends = self._ends[self._ids.min() :]
        call = reusing_output(halmoe.grouped_mm_wgrad, x, grad, ends)
        api = Case(call, lambda: x[: ends[0]].astype(float).T @ grad[: ends[0]].astype(float))
        return Linked(f"halmoe_grouped_mm_wgrad_{self._kind}", [x, grad, ends], api)
