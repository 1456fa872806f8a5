"""Runs experts that are packed in host memory for a model that is on a CUDA device."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from halmoe.torch._modes import needs_operators
from halmoe.transformers._packed import run_packed


def _pinned_like(tensor: Tensor) -> Tensor:
    """PyTorch caches pinned memory, and reuses a block only after the copies from it are done."""
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=True)


def run_on_host(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    if needs_operators(x, ids, weights):  # Autograd and tracers follow ordinary copies.
        return run_packed(experts, x.cpu(), ids.cpu(), weights.cpu()).to(x.device)
    # The three copies are queued, so that the host waits once.
    inputs = [_pinned_like(t).copy_(t, non_blocking=True) for t in (x, ids, weights)]
    out = _pinned_like(x)
    torch.cuda.current_stream(x.device).synchronize()
    experts._halmoe_packed(*inputs, out=out)
    return out.to(x.device, non_blocking=True)
