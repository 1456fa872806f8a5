"""A second tree of modules over a model's weights, whose calls can be wrapped unseen."""

from __future__ import annotations

from typing import Any, TypeVar

import torch

from halmoe.transformers._frozen import is_packed

_Object = TypeVar("_Object")


def shallow_copy(original: _Object) -> _Object:
    """`copy.copy` would pickle, which packed modules refuse."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original))
    return copy


def twin_of(module: Any) -> Any:
    twin = shallow_copy(module)
    vars(twin).update(_parameters=dict(module._parameters), _buffers=dict(module._buffers))
    children = module._modules.items()
    vars(twin)["_modules"] = {name: c if c is None else twin_of(c) for name, c in children}
    return twin


def dissolve(twin: Any) -> None:
    """Its wrappers form cycles, which would keep the weights until the collector runs."""
    for module in list(twin.modules()):
        vars(module).clear()


def compile_layers(twin: Any) -> None:
    """Fuses the small operations that lie between a layer's packed modules.

    All layers then run the same few graphs, which compile in seconds. A whole model takes minutes.
    """
    for module in twin.modules():
        if is_packed(module):
            module.forward = torch.compiler.disable(module.forward)
            module._forward_pre_hooks = {}  # They check settings, as they did for the prompt.
        elif type(module).__name__ in (twin._no_split_modules or ()):
            module.compile()


def hidden_from_compiler(cache: Any) -> Any:
    """Following `update` would tie each graph to one layer's number."""
    twin = shallow_copy(cache)
    twin.update = torch.compiler.disable(cache.update)
    return twin
