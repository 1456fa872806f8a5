"""Quantised and packed weights as arguments of an operator, where a tensor of keys stands in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch._compile import _disable_dynamo

from halmoe._keys import Key, key_tensor, owner_of
from halmoe._linear import PackedWeights
from halmoe._quantized import QuantizedTensor
from halmoe.torch._arguments import TensorWeights, stacked

#: Gradients flow through these, but not to them.
Frozen: TypeAlias = PackedWeights | QuantizedTensor | Sequence[QuantizedTensor]
AnyWeights: TypeAlias = TensorWeights | Frozen


def is_frozen(weights: Any) -> bool:
    if isinstance(weights, list | tuple):
        return len(weights) > 0 and all(isinstance(entry, QuantizedTensor) for entry in weights)
    return isinstance(weights, PackedWeights | QuantizedTensor)


@_disable_dynamo
def _complete_key(owner: Any) -> None:
    """For an owner that has no key yet, or got it before PyTorch was imported."""
    if not hasattr(owner, "_key"):
        owner._key = Key(owner)
    if owner._key.tensor is None:
        owner._key.make_tensor()


def _is_exporting() -> bool:
    """It runs outside the trace, within which older releases say so for torch.compile too."""
    return torch.compiler.is_exporting()


# What `assume_constant_result` does, without the seconds that importing the compiler takes.
_is_exporting._dynamo_marked_constant = True  # type: ignore[attr-defined]


def key_of(owner: Any, beside: Tensor) -> Tensor:
    if not hasattr(owner, "_key") or owner._key.tensor is None:
        _complete_key(owner)
    is_saved_as_shape = beside.is_cuda and _is_exporting()
    # For torch.compile it is an input, so that all layers share one graph. Other tracers may
    # refuse a tensor that they did not see made.
    if torch.compiler.is_dynamo_compiling() and not is_saved_as_shape:
        return owner._key.tensor
    return _keeping(owner, key_tensor(owner._key.number, beside.device))


def _keeping(owner: Any, keys: Any) -> Tensor:
    """Autograd saves the keys, and so keeps the weights alive until the backward pass."""
    if not torch.compiler.is_dynamo_compiling():
        keys._owner = owner
    return keys


def as_weights(operation: str, name: str, weights: Any, x: Tensor) -> tuple[Tensor, Sequence[int]]:
    """What an operator takes for these weights, and their shape."""
    if not is_frozen(weights):
        tensor = stacked(operation, name, weights)
        if tensor.dtype == torch.int64:  # It would be taken for keys.
            raise TypeError(
                f"{operation}: {name} is int64, but must be float32, float16 or bfloat16"
            )
        return tensor, tensor.shape
    if isinstance(weights, list | tuple):
        if x.is_cuda:
            raise ValueError(
                f"{operation}: {name} is a list of matrices, which is not offered on CUDA"
            )
        keys = torch.stack([key_of(entry, x) for entry in weights])
        return _keeping(tuple(weights), keys), (len(weights), *weights[0].shape)
    return key_of(weights, x), weights.shape


def resolved(weights: Tensor | None) -> Any:
    """Inside an operator: the weights for which `as_weights` gave this tensor."""
    if weights is None or weights.dtype != torch.int64:
        return weights
    if weights.dim() == 2:
        return owner_of(weights.shape[1])
    if weights.dim() == 0:
        return owner_of(int(weights))
    return [owner_of(number) for number in weights.tolist()]
