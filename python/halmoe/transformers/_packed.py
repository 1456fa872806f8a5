"""Packed experts as a PyTorch operator, so that a tracer or a transform sees a prepared layer.

An operator cannot take a Python object, so it takes a key to one.
"""

from __future__ import annotations

import secrets
import weakref
from typing import Any

import torch
from torch import Tensor

import halmoe
from halmoe.torch._modes import needs_operators
from halmoe.torch._operator import fake, operator, refuse_gradients

_BY_KEY: weakref.WeakValueDictionary[int, halmoe.Experts] = weakref.WeakValueDictionary()


class Key:
    """Finds an Experts while it lives. It is random, so a saved graph cannot find another."""

    def __init__(self, packed: halmoe.Experts) -> None:
        self.number = secrets.randbits(62)
        self.tensor = torch.tensor(self.number, device="cpu")
        _BY_KEY[self.number] = packed

    def beside(self, x: Tensor) -> Tensor:
        # For torch.compile it is an input, so that all layers share one graph. Other tracers may
        # refuse a tensor that they did not see made.
        if torch.compiler.is_dynamo_compiling():
            return self.tensor
        return torch.full((), self.number, dtype=torch.int64, device=x.device)


@operator("packed_moe")
def _packed_moe(x: Tensor, weights: Tensor, ids: Tensor, key: Tensor) -> Tensor:
    packed = _BY_KEY.get(int(key))
    if packed is None:
        raise RuntimeError(
            "halmoe: this graph was traced from a prepared model, which no longer exists in this "
            "process. Keep that model, or trace one that is not prepared."
        )
    return packed(x, ids, weights)


@fake(_packed_moe)
def _(x: Tensor, *others: Tensor) -> Tensor:
    return x.new_empty(x.shape)


refuse_gradients(
    _packed_moe,
    "halmoe: prepare() packed this model's experts for inference, so no gradient passes through "
    "them. To train it, load the model again and do not prepare it.",
)


def run_packed(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """The layer of a module that `prepare` has packed."""
    if needs_operators(x, ids, weights):
        return _packed_moe(x, weights, ids, experts._halmoe_key.beside(x))
    return experts._halmoe_packed(x, ids, weights)
