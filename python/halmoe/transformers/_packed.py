"""Runs the experts that `prepare` has packed."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from halmoe._keys import Key
from halmoe.torch._experts import run_experts

__all__ = ["Key", "run_packed"]


def run_packed(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Gradients reach `x` and the routing weights, and the experts stay frozen."""
    return run_experts(experts._halmoe_packed, x, ids, weights)
