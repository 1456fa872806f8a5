"""Runs experts whose weights `prepare` or `from_pretrained` has frozen."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from halmoe.torch._experts import run_experts
from halmoe.transformers._in_place import ExpertsInPlace


def run_packed(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """Gradients reach `x` and the routing weights, and the experts stay frozen."""
    packed = experts._halmoe_packed
    if isinstance(packed, ExpertsInPlace):
        return packed(x, ids, weights)
    return run_experts(packed, x, ids, weights)
