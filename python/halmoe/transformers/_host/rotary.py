"""Rotary embedding with one new tensor, where transformers makes five."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch
from torch import Tensor
from transformers.models.glm4_moe import modeling_glm4_moe as on_part_of_a_head
from transformers.models.llama import modeling_llama as on_whole_heads

from halmoe.torch._modes import is_ordinary
from halmoe.transformers._host.functions import Function, is_copy_of

#: Up to this many values, the number of PyTorch's calls decides the time, and not their work.
_FEW_VALUES = 2**14


@functools.cache
def _signs(half: int, dtype: torch.dtype) -> Tensor:
    return torch.tensor([-1] * half + [1] * half, dtype=dtype, device="cpu")


def _rotated_in_few_calls(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    half = cos.shape[-1] // 2
    sin = sin * _signs(half, sin.dtype)
    return (q * cos).addcmul_(q.roll(half, -1), sin), (k * cos).addcmul_(k.roll(half, -1), sin)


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
    if isinstance(apply, torch.nn.Module):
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
            not (q.is_cpu and q.dtype == k.dtype == cos.dtype == sin.dtype)
            or cos.shape[-1] % 2
            or function.__globals__["rotate_half"] is not rotate_half
            or not all(map(is_ordinary, (q, k, cos, sin)))
        ):
            return apply(q, k, cos, sin, unsqueeze_dim)
        cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
        if q.numel() <= _FEW_VALUES and q.shape[-1] == k.shape[-1] == cos.shape[-1]:
            return _rotated_in_few_calls(q, k, cos, sin)
        sines = sin.chunk(2, -1)
        return _rotated(q, cos, sines), _rotated(k, cos, sines)

    return faster
