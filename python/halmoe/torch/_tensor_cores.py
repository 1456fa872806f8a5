"""PyTorch's grouped matmul, for large groups on a device, held to halmoe's rules."""

from __future__ import annotations

import torch
from torch import Tensor

import halmoe
from halmoe._cuda import are_groups_large

_ALIGNMENT = 16  # Bytes, of addresses and strides.
_MOST_GROUPS = 1023
#: On other cards, as for other dtypes, PyTorch reads the offsets back and loops on the host.
_GENERATIONS = (9, 10)


def is_aligned(tensor: Tensor) -> bool:
    """Whether it holds bfloat16 matrices, in rows or in columns, that the kernel can read."""
    if tensor.dtype != torch.bfloat16 or tensor.numel() == 0 or tensor.data_ptr() % _ALIGNMENT:
        return False
    *outer, down, across = tensor.stride()
    rows, columns = tensor.shape[-2:]
    pitch, least = (down, columns) if across == 1 else (across, rows)
    is_whole = all(stride > 0 and stride * 2 % _ALIGNMENT == 0 for stride in (*outer, pitch))
    return 1 in (down, across) and pitch >= least > 1 and is_whole


def pays(x: Tensor, rows: int, groups: int, *widths: int) -> bool:
    return (
        x.is_cuda
        and 0 < groups <= _MOST_GROUPS
        and are_groups_large(rows, groups)
        and all(width * 2 % _ALIGNMENT == 0 for width in widths)
        and torch.cuda.get_device_capability(x.device)[0] in _GENERATIONS
    )


def can_multiply(x: Tensor, w: Tensor, offsets: Tensor) -> bool:
    """Arguments that are wrong go to our kernel, which says why."""
    return (
        x.is_cuda
        and (x.dim(), w.dim(), offsets.shape) == (2, 3, w.shape[:1])
        and x.shape[1] == w.shape[1]
        and pays(x, x.shape[0], *w.shape)
        and x.stride(1) == 1
        and is_aligned(x)
        and is_aligned(w)
    )


def can_differentiate(x: Tensor, grad: Tensor, offsets: Tensor) -> bool:
    return (
        x.is_cuda
        and (x.dim(), grad.dim(), offsets.dim()) == (2, 2, 1)
        and x.shape[0] == grad.shape[0]
        and pays(x, x.shape[0], offsets.shape[0], x.shape[1], grad.shape[1])
        and all(rows.stride(1) == 1 and is_aligned(rows) for rows in (x, grad))
    )


def _safe_ends(offsets: Tensor, rows: int) -> Tensor:
    """PyTorch trusts its offsets, so bad ones must not reach it."""
    return offsets.long().clamp(0, rows).cummax(0).values.int()


def multiply_planned(x: Tensor, w: Tensor, ends: Tensor) -> Tensor:
    """`ends` are a plan's. Rows past the last hold anything."""
    return torch._grouped_mm(x, w, ends)


def grouped_mm(x: Tensor, w: Tensor, offsets: Tensor) -> Tensor:
    # An empty product checks the arguments, and launches nothing.
    halmoe.grouped_mm(x[:, :0], w[:, :0, :0], offsets)
    ends = _safe_ends(offsets, x.shape[0])
    is_past_end = torch.arange(x.shape[0], device=x.device) >= ends[-1]
    return multiply_planned(x, w, ends).masked_fill_(is_past_end[:, None], 0)


def grouped_mm_wgrad(x: Tensor, grad: Tensor, offsets: Tensor) -> Tensor:
    halmoe.grouped_mm_wgrad(x[:, :0], grad[:, :0], offsets)
    ends = _safe_ends(offsets, x.shape[0])
    is_empty = ends.diff(prepend=ends.new_zeros(1)) == 0
    return torch._grouped_mm(x.mT, grad, ends).masked_fill_(is_empty[:, None, None], 0)
