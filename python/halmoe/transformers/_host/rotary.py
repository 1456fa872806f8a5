"""Rotary embedding with one new tensor, where transformers makes five."""

from __future__ import annotations

import inspect
from typing import Any

from torch import Tensor
from torch.nn import Module
from transformers.models.glm4_moe import modeling_glm4_moe as on_part_of_a_head
from transformers.models.llama import modeling_llama as on_whole_heads

from halmoe.torch._modes import is_ordinary
from halmoe.transformers._host.functions import Function, is_copy_of

#: Up to this many values, transformers' form is as fast.
_FEW_VALUES = 2**14


def _rotated(x: Tensor, cos: Tensor, sines: tuple[Tensor, ...]) -> Tensor:
    width = cos.shape[-1]
    if width == x.shape[-1]:
        result = turned = x * cos
    else:
        result, x = x.clone(), x[..., :width]
        turned = result[..., :width].mul_(cos)
    (first, second), (new_first, new_second) = x.chunk(2, -1), turned.chunk(2, -1)
    new_first.addcmul_(second, sines[0], value=-1)
    new_second.addcmul_(first, sines[1])
    return result


def _function_in(apply: Any) -> Any:
    """Where the package `kernels` is installed, it has made a module of the function."""
    if isinstance(apply, Module):
        return inspect.getclosurevars(type(apply).forward).nonlocals.get("func")
    return apply


def faster_rotary(apply: Any) -> Function | None:
    """For a model's `apply_rotary_pos_emb`."""
    known = (on_whole_heads.apply_rotary_pos_emb, on_part_of_a_head.apply_rotary_pos_emb)
    function = _function_in(apply)
    if not is_copy_of(function, *map(_function_in, known)):
        return None
    rotate_half = function.__globals__["rotate_half"]
    if not is_copy_of(rotate_half, on_whole_heads.rotate_half):
        return None

    def faster(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> Any:
        if (
            q.numel() <= _FEW_VALUES
            or not (q.is_cpu and q.dtype == k.dtype == cos.dtype == sin.dtype)
            or cos.shape[-1] % 2
            or function.__globals__["rotate_half"] is not rotate_half
            or not all(map(is_ordinary, (q, k, cos, sin)))
        ):
            return apply(q, k, cos, sin, unsqueeze_dim)
        cos, sines = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim).chunk(2, -1)
        return _rotated(q, cos, sines), _rotated(k, cos, sines)

    return faster
