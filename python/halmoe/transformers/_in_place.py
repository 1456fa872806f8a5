"""Frozen experts that are read where they lie, such as in a mapped file."""

from __future__ import annotations

from typing import Any

from torch import Tensor

import halmoe
import halmoe.torch
from halmoe.transformers._conversion import nbytes_of


class ExpertsInPlace:
    """Takes the place of a `halmoe.Experts`, and the same arguments."""

    device = "cpu"

    def __init__(self, weights: dict[str, Any], options: dict[str, Any]) -> None:
        self._weights, self._options = weights, options
        self.layer = weights | options
        self.nbytes = sum(nbytes_of(weight) for weight in weights.values() if weight is not None)

    def __call__(self, x: Tensor, ids: Tensor, weights: Tensor, out: Any = None) -> Tensor:
        return halmoe.moe(x, ids, weights, **self.layer, out=out)

    def through_operators(self, x: Tensor, ids: Tensor, weights: Tensor, **loras: Any) -> Tensor:
        return halmoe.torch.moe(x, ids, weights, **self.layer, **loras).to(x.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> ExpertsInPlace:
        return self

    def with_weights(self, weights: dict[str, Any]) -> ExpertsInPlace:
        return ExpertsInPlace(self._weights | weights, self._options)
