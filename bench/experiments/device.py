"""The routing kernels on a CUDA device. Running them takes PyTorch, for memory and clocks."""

import ctypes
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from comparison.models import Model

from experiments.switch import Switch, module

#: An H100's streaming multiprocessors, which Anderson2021 is told unless `parallelism` is given.
MULTIPROCESSORS = 132
#: For the stages that a variant stores on the device. device_memory.cpp hands it out.
ARENA_BYTES = 1 << 31


def is_available() -> bool:
    try:
        return importlib.import_module("torch").cuda.is_available()
    except ImportError:
        return False


def place(array: np.ndarray) -> Any:
    import torch

    return torch.from_numpy(array.view(np.uint8)).view(getattr(torch, array.dtype.name)).cuda()


class DeviceSwitch:
    """A launch returns at once, so the device's own clock times it."""

    def __init__(self, function: str) -> None:
        import torch

        self._events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        self._switch = Switch.of(function)
        self._flushed = torch.zeros(1 << 30, dtype=torch.uint8, device="cuda")
        self._arena = torch.empty(ARENA_BYTES, dtype=torch.uint8, device="cuda")

    def run(self, variant: int | None, call: Callable[[], Any]) -> tuple[Any, float]:
        unused = (ctypes.c_uint64 * 2).in_dll(module(), "halmoe_device_arena")
        unused[:] = self._arena.data_ptr(), self._arena.data_ptr() + ARENA_BYTES
        start, end = self._events
        # This empties the cache, and keeps the device busy while Python launches.
        self._flushed += 1
        start.record()
        result, _ = self._switch.run(variant, call)
        end.record()
        end.synchronize()
        return result, start.elapsed_time(end) / 1e3


def typical_launch(kernel: str, model: Model, tokens: int) -> str:
    """Written out, so that a machine without a device can search. switch.h has the form."""
    rows = tokens * model.top_k
    x, routed = f"{model.width} {tokens}", f"{model.width} {rows}"
    weights, weights_type = f"2 {rows}", 0
    arguments = {
        "cuda_gather": [x, rows, weights, weights_type, model.top_k, routed],
        "cuda_scatter": [routed, rows, weights, weights_type, model.top_k, x],
        "cuda_scatter_wgrad": [routed, x, rows, model.top_k, rows],
    }
    return "\n".join(map(str, [MULTIPROCESSORS, *arguments[kernel]]))
