"""Importing this registers `experts_implementation="halmoe"` with transformers."""

from __future__ import annotations

from typing import Any

import torch
from transformers.activations import SiLUActivation
from transformers.integrations import moe as interface

import halmoe


def _forward(experts: Any, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> Any:
    is_default = (
        experts.has_gate
        and experts.is_concatenated
        and not (experts.has_bias or experts.is_transposed)
        and not getattr(experts, "has_post_expert_norm", False)
        and experts._apply_gate.__func__ is interface._default_apply_gate
        and type(experts.act_fn) in (torch.nn.SiLU, SiLUActivation)
    )
    if not is_default:
        raise NotImplementedError(f"halmoe: {type(experts).__name__} is not plain SwiGLU")
    return halmoe.moe(x, ids, weights, experts.gate_up_proj, experts.down_proj)


interface.ExpertsInterface.register("halmoe", _forward)
