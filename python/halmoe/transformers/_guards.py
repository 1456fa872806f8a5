"""Keeps a model honest about weights that are no longer among its parameters."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch.nn.modules.module import register_module_module_registration_hook

from halmoe.transformers._backend import parameter_names
from halmoe.transformers._errors import refusal


def is_packed(module: Any) -> bool:
    return "_halmoe_packed" in getattr(module, "__dict__", ())


def _is_experts(module: Any) -> bool:
    return hasattr(module, "_halmoe_options")


class _Proxy:
    """Lends a module methods. A strong reference to it would keep its memory in a cycle."""

    def __init__(self, module: Any) -> None:
        self._module = weakref.ref(module)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Proxy:
        copy = memo.get(id(self._module()))
        return self if copy is None else type(self)(copy)

    def __reduce__(self) -> NoReturn:
        raise TypeError("halmoe: packed weights live in memory only; save the originals instead")


class _ModelProxy(_Proxy):
    def refuse_saving(self, *unused: Any) -> None:
        # PEFT picks an adapter's weights from the whole model's state_dict.
        if not getattr(self._module(), "peft_config", None):
            raise refusal("a checkpoint or state_dict would lack them")

    def get_memory_footprint(self, return_buffers: bool = True) -> int:
        """transformers' count of the parameters and buffers, and the packed weights."""
        model: Any = self._module()
        packed = {id(m._halmoe_packed): m._halmoe_packed for m in model.modules() if is_packed(m)}
        unpacked = type(model).get_memory_footprint(model, return_buffers)
        return unpacked + sum(weights.nbytes for weights in packed.values())


class _ExpertsProxy(_Proxy):
    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.nn.Parameter]]:
        """PEFT looks for `target_parameters` without `recurse`, and passes over any it misses.

        So that listing has an empty entry for each packed weight, which leads PEFT to the refusal.
        """
        experts: Any = self._module()
        yield from type(experts).named_parameters(experts, prefix, recurse, remove_duplicate)
        if not recurse and not prefix:
            empty = torch.nn.Parameter(torch.empty(0, device="cpu"), requires_grad=False)
            yield from ((name, empty) for name in parameter_names(experts))


def _refuse_loading(module: Any, state: dict[str, Any], prefix: str, *unused: Any) -> None:
    names = parameter_names(module) if _is_experts(module) else ["weight"]
    if any(prefix + name in state for name in names):
        raise refusal("new ones cannot be loaded")


def _refuse_adapters(wrapper: Any, name: str, module: Any) -> None:
    """PEFT's wrappers hold the module that they adapt under these two names."""
    if name == "base_layer" and is_packed(module) and _is_experts(module):
        raise refusal(
            "the experts cannot take an adapter. Name only dense layers, such as q_proj, in "
            "target_modules, and give no target_parameters"
        )
    if name == "original_module" and any(map(is_packed, module.modules())):
        raise refusal("they cannot be among an adapter's modules_to_save")


register_module_module_registration_hook(_refuse_adapters)


def guard(model: torch.nn.Module) -> None:
    """Call it after packing any of the model's modules."""
    owner = _ModelProxy(model)
    for module in model.modules():
        if is_packed(module) and not hasattr(module, "_halmoe_is_guarded"):
            module.register_state_dict_pre_hook(owner.refuse_saving)
            module.register_load_state_dict_pre_hook(_refuse_loading)
            module.__dict__["_halmoe_is_guarded"] = True
            if _is_experts(module):
                module.__dict__["named_parameters"] = _ExpertsProxy(module).named_parameters
    if hasattr(type(model), "get_memory_footprint"):
        model.__dict__["get_memory_footprint"] = owner.get_memory_footprint
