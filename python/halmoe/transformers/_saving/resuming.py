"""Loads a checkpoint that `save_pretrained` wrote back into the model, as `Trainer` resumes."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from halmoe.transformers._errors import refusal
from halmoe.transformers._frozen import is_packed
from halmoe.transformers._packed_experts import PackedExperts
from halmoe.transformers._saving.tensors import Writer, check_module, plain_state


def _is_same(given: Tensor, own: Tensor) -> bool:
    if (given.dtype, given.shape) != (own.dtype, own.shape):
        return False
    return torch.equal(*(t.cpu().contiguous().flatten().view(torch.uint8) for t in (given, own)))


def _tensors_of(writer: Writer, name: str, module: Any) -> dict[str, Tensor]:
    with contextlib.suppress(ValueError):  # No checkpoint of ours can then hold it.
        check_module(module)
        return writer.tensors_of(name, module)
    return {}


def _layer_of(name: str) -> str:
    return "".join(re.findall(r"\.\d+\.", name)[:1])


def checkpoint_keys(model: Any) -> list[str]:
    writer = Writer(model)
    keys = list(writer.renamed(plain_state(model)))
    for name, module in model.named_modules():
        keys += _tensors_of(writer, name, module) if is_packed(module) else ()
    return keys


def without_frozen_weights(model: Any, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What is left to load, under the model's own names. Packed weights must be as they are now."""
    state, writer, plain = dict(given), Writer(model), plain_state(model)
    renamed = writer.renamed(plain)
    of_parameters = plain.keys() | renamed.keys()
    # Comparing unpacks a module, so a shard's own layers go first, and others only if keys remain.
    layers = set(map(_layer_of, state.keys() - of_parameters))
    packed = [(name, module) for name, module in model.named_modules() if is_packed(module)]
    for name, module in sorted(packed, key=lambda each: _layer_of(each[0]) not in layers):
        if state.keys() <= of_parameters:
            break
        own = _tensors_of(writer, name, module)
        keys = own.keys() & state.keys()
        if all(_is_same(state[key], own[key]) for key in keys):
            for key in keys:
                del state[key]
        elif keys != {f"{name}.weight"}:  # A dense layer takes new floats.
            raise refusal("new ones cannot be loaded")
        if isinstance(module, PackedExperts) and module._given_weights(state, f"{name}."):
            raise refusal("new ones cannot be loaded")

    own_names = {id(tensor): name for name, tensor in plain.items()}
    for key, tensor in renamed.items():
        if key in state and id(tensor) in own_names:
            state[own_names[id(tensor)]] = state.pop(key)
    return state
