"""Runs experts that are packed in host memory for a model that is on a CUDA device."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def _pinned_like(tensor: Tensor) -> Tensor:
    """PyTorch caches pinned memory, and reuses a block only after the copies from it are done."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)


def run_on_host(packed: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    # The three copies are queued, so that the host waits once.
    inputs = [_pinned_like(t).copy_(t, non_blocking=True) for t in (x, ids, weights)]
    out = _pinned_like(x)
    torch.cuda.current_stream(x.device).synchronize()
    packed(*inputs, out=out)
    return out.to(x.device, non_blocking=True)
