"""Finds the hooks that a call to a module would run, since the fused layer makes no such call."""

from __future__ import annotations

from typing import Any

from torch.nn.modules import module as every_module

#: They follow which module is running, for FlopCounterMode and its kind, and change no value.
_TRACKERS = ("torch.utils.module_tracker", "torch.distributed._tools.mod_tracker")


def has_forward_hooks(module: Any) -> bool:
    if module._forward_hooks or module._forward_pre_hooks or "forward" in module.__dict__:
        return True
    return any(
        getattr(hook, "__module__", None) not in _TRACKERS
        for hooks in (every_module._global_forward_hooks, every_module._global_forward_pre_hooks)
        for hook in hooks.values()
    )


def has_foreign_hooks(module: Any) -> bool:
    """halmoe's own hooks only check settings, and transformers' only collect what is asked for."""
    hooks = (
        *module._forward_hooks.values(),
        *module._forward_pre_hooks.values(),
        *every_module._global_forward_hooks.values(),
        *every_module._global_forward_pre_hooks.values(),
    )
    return "forward" in module.__dict__ or not all(
        str(getattr(hook, "__module__", "")).startswith(("halmoe.", "transformers."))
        for hook in hooks
    )


def has_backward_hooks(module: Any) -> bool:
    return bool(
        module._backward_hooks
        or module._backward_pre_hooks
        or every_module._global_backward_hooks
        or every_module._global_backward_pre_hooks
    )
