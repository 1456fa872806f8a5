"""Whether anything in PyTorch has to see a call, which the plain functions would hide from it."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.autograd import forward_ad


def _is_traced_before_dispatch() -> bool:
    return torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)


def is_followed() -> bool:
    """Whether a compiler, tracer, dispatch mode, function transform or dual level is active."""
    return (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or (torch._C._is_torch_function_mode_enabled() and _is_traced_before_dispatch())
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def is_ordinary(tensor: Tensor) -> bool:
    """Whether it is neither of a subclass nor on the meta device."""
    return type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_meta


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def needs_operators(*tensors: Tensor | None) -> bool:
    """The rule that parts the registered operators from the plain functions, which cost less."""
    if is_followed():
        return True
    # One loop and no generators, because decoding asks this for every layer.
    is_recording = torch.is_grad_enabled()
    for tensor in tensors:
        if tensor is not None and (
            (is_recording and tensor.requires_grad) or not is_ordinary(tensor)
        ):
            return True
    return False
