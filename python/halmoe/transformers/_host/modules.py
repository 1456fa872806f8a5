"""Gives a model's modules their faster forms, each as a subclass of the same name."""

from __future__ import annotations

import copy
import functools
import inspect
from types import FunctionType
from typing import Any

import torch
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import halmoe
from halmoe.torch._modes import is_followed
from halmoe.transformers._host.attention import Attention
from halmoe.transformers._host.functions import Function, with_stand_ins
from halmoe.transformers._host.norms import faster_norm
from halmoe.transformers._host.rotary import faster_rotary
from halmoe.transformers._host.routers import Functional


class _FasterModule(torch.nn.Module):
    """A pickle holds transformers' own class, and a deep copy keeps this one."""

    _halmoe_plain_class: type[torch.nn.Module]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return object.__new__, (self._halmoe_plain_class,), self.__getstate__()

    def __deepcopy__(self, memo: dict[int, Any]) -> _FasterModule:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(torch.nn.Module.__getstate__(self), memo))
        return twin


def _is_router(kind: type[Any]) -> bool:
    return kind.__name__.endswith(("Router", "Gating"))


def _faster_forward(kind: type[Any], rounds: bool) -> Function | None:
    forward = inspect.unwrap(kind.forward)
    if not kind.__module__.startswith("transformers.models.") or type(forward) is not FunctionType:
        return None
    if norm := faster_norm(kind.forward):
        return norm
    used = {name: forward.__globals__.get(name) for name in forward.__code__.co_names}
    stand_ins: list[tuple[Any, Any]] = []
    if "ALL_ATTENTION_FUNCTIONS" in used:
        attention = Attention(used.get("eager_attention_forward"), rounds)
        stand_ins.append((ALL_ATTENTION_FUNCTIONS, attention))
    if rotary := faster_rotary(used.get("apply_rotary_pos_emb")):
        stand_ins.append((used["apply_rotary_pos_emb"], rotary))
    if _is_router(kind) and {"F", "linear"} <= used.keys():
        stand_ins.append((torch.nn.functional, Functional()))
    return with_stand_ins(kind.forward, stand_ins) if stand_ins else None


def _is_plain_inference(module: torch.nn.Module) -> bool:
    """In training, gradient checkpointing must get the same bits with and without a gradient."""
    is_training = module.training or torch.is_grad_enabled()
    return not (is_training or is_followed() or torch.is_autocast_enabled("cpu"))


@functools.cache
def _faster_class(kind: type[Any], rounds: bool) -> type[Any]:
    original, faster = kind.forward, _faster_forward(kind, rounds)
    if faster is None:
        return kind

    @functools.wraps(original)
    def forward(module: Any, /, *arguments: Any, **options: Any) -> Any:
        if not _is_plain_inference(module) or kind.forward is not original:
            return kind.forward(module, *arguments, **options)
        return faster(module, *arguments, **options)

    members = {"forward": forward, "_halmoe_plain_class": kind}
    return type(kind.__name__, (_FasterModule, kind), members)


def _rounds(module: torch.nn.Module) -> bool:
    """Attention rounds where its projections do, on the one unit where that pays."""
    precisions = {vars(child).get("_halmoe_precision") for child in module.children()}
    return halmoe.isa() == "amx" and not precisions.isdisjoint(("bfloat16", "int8"))


def speed_up(model: torch.nn.Module) -> None:
    """Call it once the dense layers are packed."""
    for module in model.modules():
        kind: Any = type(module)
        if not _is_router(kind) or any(p.element_size() == 2 for p in module.parameters()):
            module.__class__ = _faster_class(kind, _rounds(module))
