"""Calls the linkable matmuls on tensors, beside the API's operation of the same name."""

import ctypes
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
from comparison.calls import Case, reusing_output
from comparison.cases import Model, draw_ids
from comparison.weights import FLOATS, Matrices

import halmoe

#: Halide's type codes.
CODES = {torch.int32: 0, torch.float32: 2, torch.float16: 2, torch.bfloat16: 4}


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
    def of(cls, tensor: torch.Tensor) -> "HalideBuffer":
        axes = reversed(list(zip(tensor.shape, tensor.stride(), strict=True)))
        numbers = [number for extent, stride in axes for number in (0, extent, stride, 0)]
        return cls(
            host=tensor.data_ptr(),
            code=CODES[tensor.dtype],
            bits=8 * tensor.element_size(),
            lanes=1,
            dimensions=tensor.dim(),
            dim=(ctypes.c_int32 * len(numbers))(*numbers),
        )


@cache
def shipped() -> ctypes.CDLL:
    library = ctypes.CDLL(Path(halmoe.__file__).parents[1] / "libhalmoe_linkable.so")
    library.halmoe_cap_instruction_set(halmoe.isa().encode())
    library.halide_set_num_threads(halmoe.get_num_threads())
    return library


class Linked:
    """A kernel on fixed tensors, which `run` can swap for a variant."""

    def __init__(self, symbol: str, inputs: list[torch.Tensor], api: Case) -> None:
        self.api = api
        self._symbol = symbol
        self._out = torch.empty_like(api.call())
        self._tensors = [*inputs, self._out]
        self._buffers = [HalideBuffer.of(tensor) for tensor in self._tensors]
        self._variant: int | None = None

    def __call__(self) -> torch.Tensor:
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * len(self._buffers))
        kernel = signature(self._variant or (self._symbol, shipped()))
        if status := kernel(*map(ctypes.addressof, self._buffers)):
            raise RuntimeError(f"{self._symbol} returned {status}")
        return self._out

    def run(self, variant: int | None, call: Callable[[], Any]) -> tuple[Any, float]:
        self._variant = variant
        start = time.perf_counter()
        result = call()
        self._variant = None
        return result, time.perf_counter() - start

    def typical_launch(self, _call: Callable[[], Any]) -> str:
        extents = (" ".join(map(str, reversed(tensor.shape))) for tensor in self._tensors)
        return "\n".join([str(halmoe.get_num_threads()), *extents])


class Products:
    """The matmuls at the shape of a model's gate and up projection. Each method is one kernel."""

    def __init__(self, model: Model, kind: str, tokens: int, is_even: bool = False) -> None:
        self._model, self._kind = model, kind
        self._ids = draw_ids(model, tokens, "uniform").flatten()
        if is_even:
            self._ids = torch.arange(len(self._ids), dtype=torch.int32) % model.experts
        self._ends = self._ids.bincount(minlength=model.experts).cumsum(0).int()
        self._x = self._rows(model.width)

    def _rows(self, width: int) -> torch.Tensor:
        return torch.empty(len(self._ids), width, dtype=FLOATS[self._kind]).uniform_(-1, 1)

    def _weights(self) -> torch.Tensor:
        model = self._model
        return Matrices(model.experts, model.width, 2 * model.hidden, self._kind).data

    def grouped_mm(self) -> Linked:
        x, w = self._x, self._weights()
        call = reusing_output(halmoe.grouped_mm, x, w, self._ends)
        api = Case(call, lambda: x[0].double() @ w[self._ids.min()].double())
        return Linked(f"halmoe_grouped_mm_{self._kind}", [x, w, self._ends], api)

    def gather_mm(self) -> Linked:
        top_k, w = self._model.top_k, self._weights()
        x = self._x[: len(self._ids) // top_k, None]
        tokens = torch.arange(len(self._ids), dtype=torch.int32) // top_k
        call = reusing_output(halmoe.gather_mm, x, w, lhs_indices=tokens, rhs_indices=self._ids)
        api = Case(call, lambda: x[0].double() @ w[self._ids[:top_k]].double())
        return Linked(f"halmoe_gather_mm_{self._kind}", [x, w, tokens, self._ids], api)

    def grouped_mm_wgrad(self) -> Linked:
        x, grad = self._x, self._rows(2 * self._model.hidden)
        ends = self._ends[self._ids.min() :]
        call = reusing_output(halmoe.grouped_mm_wgrad, x, grad, ends)
        api = Case(call, lambda: x[: ends[0]].double().T @ grad[: ends[0]].double())
        return Linked(f"halmoe_grouped_mm_wgrad_{self._kind}", [x, grad, ends], api)
