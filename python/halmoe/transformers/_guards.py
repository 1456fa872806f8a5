"""Keeps a model's own methods honest about weights that are no longer among its parameters."""

from __future__ import annotations

import functools
import weakref
from typing import Any, NoReturn

import torch
from torch.nn.modules.module import register_module_module_registration_hook

from halmoe.transformers._errors import refusal
from halmoe.transformers._frozen import PackedDense, is_packed, widen
from halmoe.transformers._packed_experts import PackedExperts


class _ModelProxy:
    """Lends a model methods. A strong reference to it would keep its memory in a cycle."""

    def __init__(self, model: Any) -> None:
        self._model = weakref.ref(model)

    def __deepcopy__(self, memo: dict[int, Any]) -> _ModelProxy:
        copy = memo.get(id(self._model()))
        return self if copy is None else type(self)(copy)

    def __reduce__(self) -> NoReturn:
        raise TypeError("halmoe: packed weights live in memory only; save the originals instead")

    def has_adapter(self) -> bool:
        return bool(getattr(self._model(), "peft_config", None))

    def save_pretrained(self, *arguments: Any, **options: Any) -> None:
        """transformers' own would write the configuration before it met a packed weight."""
        model: Any = self._model()
        if not getattr(model, "_hf_peft_config_loaded", False):  # With one, it saves the adapter.
            raise refusal("a checkpoint or state_dict would lack them")
        type(model).save_pretrained(model, *arguments, **options)

    def get_memory_footprint(self, return_buffers: bool = True) -> int:
        """transformers' count of the parameters and buffers, and the packed weights."""
        model: Any = self._model()
        packed = {id(m._halmoe_packed): m._halmoe_packed for m in model.modules() if is_packed(m)}
        unpacked = type(model).get_memory_footprint(model, return_buffers)
        return unpacked + sum(weights.nbytes for weights in packed.values())


def _meet_wrapper(wrapper: Any, name: str, module: Any) -> None:
    """PEFT's wrappers hold the module that they adapt under these two names."""
    if name == "base_layer" and isinstance(module, PackedExperts):
        raise refusal(
            "the experts cannot take an adapter. Name only dense layers, such as q_proj, in "
            "target_modules, and give no target_parameters"
        )
    if name == "original_module" and module is not None:
        if any(isinstance(part, PackedExperts) for part in module.modules()):
            raise refusal("the experts cannot be among an adapter's modules_to_save")
        for part in module.modules():
            if isinstance(part, PackedDense):
                widen(part)


@functools.cache
def _watch_for_wrappers() -> None:
    register_module_module_registration_hook(_meet_wrapper)


def guard(model: torch.nn.Module) -> None:
    """Call it after packing any of the model's modules."""
    _watch_for_wrappers()
    owner = _ModelProxy(model)
    for module in model.modules():
        if is_packed(module):
            vars(module)["_halmoe_owner"] = owner
        elif hasattr(type(module), "get_memory_footprint") and any(
            map(is_packed, module.modules())
        ):
            proxy = _ModelProxy(module)
            vars(module)["get_memory_footprint"] = proxy.get_memory_footprint
            vars(module)["save_pretrained"] = proxy.save_pretrained
