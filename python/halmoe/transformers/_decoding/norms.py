"""transformers spells an RMS norm out in eight kernels, where PyTorch has one."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers.models.llama.modeling_llama import LlamaRMSNorm


class _FusedNorm(torch.nn.Module):
    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        weight = self.weight
        if weight.dtype != hidden_states.dtype or weight.shape != hidden_states.shape[-1:]:
            return LlamaRMSNorm.forward(self, hidden_states)
        return torch.rms_norm(hidden_states, weight.shape, weight, self.variance_epsilon)


def _instructions_of(kind: Any) -> Any:
    code = getattr(kind.forward, "__code__", None)
    return code and (code.co_code, code.co_names, code.co_consts)


def fuse_norms(twin: Any) -> None:
    """Most models have a copy of Llama's code. Any other may have another formula."""
    for module in twin.modules():
        if _instructions_of(type(module)) == _instructions_of(LlamaRMSNorm):
            module.__class__ = _FusedNorm
