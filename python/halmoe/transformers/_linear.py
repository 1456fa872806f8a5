"""`nn.Linear` modules that run through `halmoe.linear`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import halmoe
import halmoe.torch
from halmoe._types import Precision
from halmoe.torch._modes import needs_operators
from halmoe.transformers._conversion import widened
from halmoe.transformers._frozen import PackedDense


class TiedLinear(torch.nn.Linear):
    """Reads its parameter in place, so that it follows whatever else holds that parameter."""

    _precision: Precision | None

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if not weight.is_cpu:
            return super().forward(input)
        is_watched = needs_operators(input, weight, bias) or torch.is_autocast_enabled("cpu")
        linear: Any = halmoe.torch.linear if is_watched else halmoe.linear
        return linear(input, weight, bias=bias, precision=self._precision)


class PackedLinear(PackedDense, torch.nn.Linear):  # type: ignore[override]
    """Its weight is frozen, and no parameter. It remains an `nn.Linear`, which PEFT can wrap."""

    _halmoe_plain_class = torch.nn.Linear
    #: `PackedWeights`, or else a tensor or a `QuantizedTensor` that is read where it lies.
    _halmoe_packed: Any
    _halmoe_precision: Precision | None
    #: The order in which the weight takes the input's features, if it is not their own.
    _halmoe_order: Tensor | None

    def decoded(self) -> Tensor:
        weight = self._halmoe_packed
        if isinstance(weight, halmoe.PackedWeights) and weight.device == "cpu":
            weight = weight.unpack()
        elif isinstance(weight, halmoe.PackedWeights):
            identity = torch.eye(self.in_features, dtype=torch.float32, device=weight.device)
            weight = halmoe.linear(identity, weight).T
        values = widened(weight, self._like.dtype)
        return values if self._halmoe_order is None else values[:, self._halmoe_order.argsort()]

    def forward(self, input: Tensor) -> Tensor:
        bias = self._parameters["bias"]  # `self.bias` would go through a slow `__getattr__`.
        if self._halmoe_order is not None:
            input = input[..., self._halmoe_order]
        device = "cuda" if input.is_cuda else "cpu"
        is_watched = needs_operators(input, bias) or torch.is_autocast_enabled(device)
        linear: Any = halmoe.torch.linear if is_watched else halmoe.linear
        return linear(input, self._halmoe_packed, bias=bias, precision=self._halmoe_precision)
