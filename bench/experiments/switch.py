"""Python's end of switch.h."""

import ctypes
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import halmoe
from halmoe import _native


@cache
def module() -> ctypes.CDLL:
    """Global, because a variant finds the parallel loop in it."""
    return ctypes.CDLL(_native.__file__, ctypes.RTLD_GLOBAL)


class Switch(ctypes.Structure):
    _fields_ = (
        ("replacement", ctypes.c_void_p),
        ("is_recording", ctypes.c_bool),
        ("nanoseconds", ctypes.c_int64),
    )

    @classmethod
    def of(cls, function: str) -> "Switch":
        return cls.in_dll(module(), f"{function}_switch")

    def run(self, variant: int | None, call: Callable[[], Any]) -> tuple[Any, float]:
        """The call's result with `variant` in the kernel's place, and the seconds spent in it."""
        self.replacement, self.nanoseconds = variant, 0
        result = call()
        self.replacement = None
        return result, self.nanoseconds / 1e9

    def typical_launch(self, call: Callable[[], Any]) -> str:
        """Empty if the call does not launch the kernel."""
        self.is_recording = True
        call()
        self.is_recording = False
        module().halmoe_typical_launch.restype = ctypes.c_char_p
        return module().halmoe_typical_launch().decode()


def is_built(function: str) -> bool:
    return hasattr(module(), f"{function}_switch")


def load_variant(path: Path, symbol: str) -> int | None:
    module()
    variant = ctypes.CDLL(path.absolute())
    # A linkable kernel runs on the Halide runtime that is inside its module.
    if hasattr(variant, "halide_set_num_threads"):
        variant.halide_set_num_threads(halmoe.get_num_threads())
    return ctypes.cast(variant[symbol], ctypes.c_void_p).value
