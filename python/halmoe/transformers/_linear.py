"""`nn.Linear` modules that run through `halmoe.linear`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import halmoe
import halmoe.torch
from halmoe._types import Precision
from halmoe.torch._modes import needs_operators


class _UnreadableWeight(Tensor):
    """Has the shape, dtype and device that models and PEFT ask a weight for, but no values."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def __torch_dispatch__(cls, function: Any, *unused: Any, **options: Any) -> Any:  # type: ignore[override]
        raise RuntimeError(
            "halmoe: this layer's weight is packed, so it cannot be read, changed or merged "
            "with an adapter. Load the model with dense=False."
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<packed weight of shape {tuple(self.shape)}>"


def unreadable_weight(shape: tuple[int, int], like: Tensor) -> Tensor:
    return Tensor._make_wrapper_subclass(
        _UnreadableWeight, shape, dtype=like.dtype, device=like.device
    )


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


class PackedLinear(torch.nn.Linear):
    """Its weight is frozen, and no parameter. It remains an `nn.Linear`, which PEFT can wrap."""

    #: `PackedWeights`, or else a tensor or a `QuantizedTensor` that is read where it lies.
    _halmoe_packed: Any
    _precision: Precision | None
    #: The order in which the weight takes the input's features, if it is not their own.
    _input_order: Tensor | None
    #: An empty buffer, which follows `model.to`.
    _like: Tensor

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return unreadable_weight((self.out_features, self.in_features), self._like)

    def forward(self, input: Tensor) -> Tensor:
        bias = self._parameters["bias"]  # `self.bias` would go through a slow `__getattr__`.
        if self._input_order is not None:
            input = input[..., self._input_order]
        is_watched = needs_operators(input, bias) or torch.is_autocast_enabled("cpu")
        linear: Any = halmoe.torch.linear if is_watched else halmoe.linear
        return linear(input, self._halmoe_packed, bias=bias, precision=self._precision)
