"""Keeps a model's own methods honest about weights that are no longer among its parameters."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from halmoe.transformers._adapters import watch_for_wrappers
from halmoe.transformers._decoding import generation
from halmoe.transformers._frozen import is_packed
from halmoe.transformers._saving import checkpoint, resuming

Method = Callable[..., Any]


class _Owner:
    """Stands for a model in its modules. A strong reference would keep its memory in a cycle."""

    def __init__(self, model: Any) -> None:
        self._model = weakref.ref(model)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Owner:
        copy = memo.get(id(self._model()))
        return self if copy is None else type(self)(copy)

    def __reduce__(self) -> NoReturn:
        raise TypeError("halmoe: packed weights live in memory only; save the originals instead")

    def has_adapter(self) -> bool:
        return _has_adapter(self._model())


def _has_adapter(model: Any) -> bool:
    return bool(getattr(model, "peft_config", None))


def _save_pretrained(original: Method, model: Any, *arguments: Any, **options: Any) -> None:
    """transformers' own serves only to save an adapter that its methods have attached."""
    is_adapter = getattr(model, "_hf_peft_config_loaded", False) and _has_adapter(model)
    (original if is_adapter else checkpoint.save_pretrained)(model, *arguments, **options)


def _load_state_dict(
    original: Method, model: Any, state_dict: Any, *others: Any, **options: Any
) -> Any:
    if not _has_adapter(model):
        state_dict = resuming.without_frozen_weights(model, state_dict)
    return original(model, state_dict, *others, **options)


def _state_dict(original: Method, model: Any, *arguments: Any, **options: Any) -> Any:
    """`Trainer` asks for the keys before it resumes from shards, and offers no hook there.

    Any other caller is refused at once, before it can open a file over an old one.
    """
    if sys._getframe(2).f_code.co_name == "load_sharded_checkpoint" and not _has_adapter(model):
        return dict.fromkeys(resuming.checkpoint_keys(model))
    return original(model, *arguments, **options)


def _get_memory_footprint(original: Method, model: Any, return_buffers: bool = True) -> int:
    packed = {id(m._halmoe_packed): m._halmoe_packed for m in model.modules() if is_packed(m)}
    return original(model, return_buffers) + sum(weights.nbytes for weights in packed.values())


def _override(model_class: type, name: str, own: Method) -> None:
    """For packed models alone. A method that lay on the model would hold it in a cycle."""
    original = getattr(model_class, name)
    if hasattr(original, "_knows_packed_models"):
        return

    @functools.wraps(original)
    def method(model: Any, *arguments: Any, **options: Any) -> Any:
        if "_halmoe_is_guarded" in vars(model):
            return own(original, model, *arguments, **options)
        return original(model, *arguments, **options)

    vars(method)["_knows_packed_models"] = True
    setattr(model_class, name, method)


def guard(model: torch.nn.Module) -> None:
    """Call it after packing any of the model's modules."""
    watch_for_wrappers()
    owner = _Owner(model)
    for module in model.modules():
        if is_packed(module):
            vars(module)["_halmoe_owner"] = owner
        elif hasattr(type(module), "get_memory_footprint") and any(
            map(is_packed, module.modules())
        ):
            vars(module)["_halmoe_is_guarded"] = True
            for own in (_get_memory_footprint, _load_state_dict, _save_pretrained, _state_dict):
                _override(type(module), own.__name__.lstrip("_"), own)
            for own in generation.OVERRIDES if hasattr(module, "generate") else ():
                _override(type(module), own.__name__, own)
