"""RMS norms in fewer steps than transformers', and with one new tensor where it makes three."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from halmoe.torch._modes import is_ordinary
from halmoe.transformers._host.functions import Function, is_copy_of


@functools.cache
def _constant(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32, device="cpu")


def _normalized(x: Tensor, epsilon: float) -> Tensor:
    wide = x if x.dtype == torch.float32 else x.float()
    length = torch.linalg.vector_norm(wide, dim=-1, keepdim=True)
    scale = torch.addcmul(_constant(epsilon), length, length, value=1 / x.shape[-1]).rsqrt_()
    return x * scale if wide is x else wide.mul_(scale).to(x.dtype)


def faster_norm(forward: Function) -> Function | None:
    """The two formulas differ only in whether they round before they apply the weight."""
    if not is_copy_of(forward, LlamaRMSNorm.forward, GptOssRMSNorm.forward):
        return None

    def faster(module: Any, hidden_states: Tensor) -> Tensor:
        x, weight = hidden_states, module.weight
        is_plain = (
            x.is_cpu
            and x.dtype == weight.dtype != torch.float64
            and x.shape[-1:] == weight.shape
            and is_ordinary(x)
            and is_ordinary(weight)
        )
        if not is_plain:
            return forward(module, x)
        return _normalized(x, module.variance_epsilon).mul_(weight)

    return faster
