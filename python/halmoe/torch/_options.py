"""Checks the types of options, which PyTorch's dispatcher would refuse with a RuntimeError."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

from halmoe.torch._modes import needs_gradient


def integer(operation: str, name: str, value: Any) -> int:
    if isinstance(value, torch.SymInt) or (type(value) is int and torch.compiler.is_compiling()):
        return value  # type: ignore[return-value]
    message = f"{operation}: {name} is {{!r}}, but must be a 64-bit integer"
    try:
        whole = operator.index(value)
    except TypeError:
        raise TypeError(message.format(value)) from None
    if not -(2**63) <= whole < 2**63:
        raise ValueError(message.format(value))
    return whole


def optional_integer(operation: str, name: str, value: Any) -> int | None:
    return None if value is None else integer(operation, name, value)


def number(operation: str, name: str, value: Any) -> float:
    if isinstance(value, int | float | torch.SymFloat):
        return value  # type: ignore[return-value]
    if isinstance(value, Tensor) and needs_gradient(value):
        raise ValueError(f"{operation}: {name} needs a gradient, but an option gets none")
    if isinstance(value, str) or not hasattr(value, "__float__") or getattr(value, "ndim", 0) > 1:
        raise TypeError(f"{operation}: {name} is {value!r}, but must be a number")
    return float(value)


def optional_number(operation: str, name: str, value: Any) -> float | None:
    return None if value is None else number(operation, name, value)


def choice(operation: str, name: str, value: Any, names: tuple[str, ...]) -> Any:
    if not isinstance(value, str) or value not in names:
        listed = ", ".join(map(repr, names))
        raise ValueError(f"{operation}: {name} is {value!r}, but must be one of {listed}")
    return value
