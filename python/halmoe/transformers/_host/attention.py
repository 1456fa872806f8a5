"""Attention through PyTorch's fused kernel, in the shape and the type in which that is fastest."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.gpt_oss.modeling_gpt_oss import eager_attention_forward as eager_with_sinks

from halmoe.torch._modes import is_ordinary
from halmoe.transformers._hooks import has_foreign_hooks
from halmoe.transformers._host.functions import Function, is_copy_of

#: Up to this many queries, rounding the keys and values takes longer than it saves.
_FEW_TOKENS = 16
_FEW_KEYS = 256

Operands = tuple[Tensor, Tensor, Tensor, Tensor | None]


def _is_small(operands: Operands) -> bool:
    """Then checking and reshaping take longer than they save."""
    query, key, _, _ = operands
    is_short = query.shape[-2] <= _FEW_TOKENS and key.shape[-2] <= _FEW_KEYS
    return is_short and query.dtype == torch.float32


def _is_plain(operands: Operands, options: dict[str, Any]) -> bool:
    """The kernel checks little itself."""
    query, key, value, mask = operands
    if not (query.is_cpu and query.dim() == key.dim() == 4 and all(map(is_ordinary, operands[:3]))):
        return False
    (batch, heads, tokens, width), (_, groups, length, _) = query.shape, key.shape
    return (
        key.shape == value.shape == (batch, groups, length, width)
        and query.dtype == key.dtype == value.dtype != torch.float64
        and query.numel() * key.numel() > 0
        and heads % groups == 0
        and query.stride(3) == key.stride(3) == value.stride(3) == 1
        and (mask is None or mask.shape in ((1, 1, tokens, length), (batch, 1, tokens, length)))
        and not (options.get("dropout") or options.get("output_attentions"))
        and options.get("position_bias") is options.get("softcap") is None
    )


def _in_fastest_type(operands: Operands, rounds: bool) -> Operands:
    """Few processors multiply in float16, and PyTorch's stand-in for that is slow."""
    query, key, value, mask = operands
    dtype = torch.float32 if query.dtype == torch.float16 else query.dtype
    if rounds and query.shape[2] > _FEW_TOKENS:
        dtype = torch.bfloat16
    if dtype == query.dtype:
        return operands
    if mask is not None and mask.is_floating_point():
        mask = mask.float()
    return query.to(dtype), key.to(dtype), value.to(dtype), mask


@functools.cache
def _heads_per_task(sharers: int, heads_per_thread: int) -> int:
    """Enough tasks for the threads, but no lone row: without AMX that is slow in bfloat16."""
    fewest = max(heads_per_thread, 2)
    return next((n for n in range(fewest, sharers) if sharers % n == 0), sharers)


def _with_heads_as_rows(query: Tensor, key: Tensor) -> Tensor:
    """For one token. Heads that share their keys then read them together."""
    batch, heads, _, width = query.shape
    rows = _heads_per_task(heads // key.shape[1], batch * heads // torch.get_num_threads())
    return query.reshape(batch, -1, rows, width)


class Attention:
    """Stands for transformers' table of attention functions. It `rounds` prompts to bfloat16."""

    def __init__(self, eager: Any, rounds: bool) -> None:
        self._with_sinks: Any = eager if is_copy_of(eager, eager_with_sinks) else None
        self._rounds = rounds

    def __getattr__(self, name: str) -> Any:
        return getattr(ALL_ATTENTION_FUNCTIONS, name)

    def __getitem__(self, name: str) -> Function:
        return ALL_ATTENTION_FUNCTIONS[name]

    def get_interface(self, name: str, default: Function) -> Function:
        function = ALL_ATTENTION_FUNCTIONS.get_interface(name, default)
        if function is sdpa_attention_forward:
            return self._sdpa
        return self._sinks if function is self._with_sinks else function

    def _sdpa(self, module: Any, *operands: Any, **options: Any) -> Any:
        if len(operands) == 3 and "attention_mask" in options:
            operands = (*operands, options.pop("attention_mask"))
        if len(operands) != 4 or _is_small(operands) or not _is_plain(operands, options):
            return sdpa_attention_forward(module, *operands, **options)
        query, key, value, mask = _in_fastest_type(operands, self._rounds)
        batch, heads, tokens, width = query.shape
        if tokens > 1:
            result, _ = sdpa_attention_forward(module, query, key, value, mask, **options)
        else:
            rows = _with_heads_as_rows(query, key)
            result = torch.nn.functional.scaled_dot_product_attention(
                rows, key, value, mask, scale=options.get("scaling"), enable_gqa=True
            ).reshape(batch, 1, heads, width)
        return result.to(operands[0].dtype), None

    def _sinks(self, module: Any, *operands: Any, **options: Any) -> Any:
        if (
            len(operands) != 4
            or not _is_plain(operands, options)
            or (operands[3] is not None and operands[3].dtype != operands[0].dtype)
            # Only transformers' function gives the weights.
            or module.config.output_attentions
            or has_foreign_hooks(module)
        ):
            return self._with_sinks(module, *operands, **options)
        query, key, value, mask = _in_fastest_type(operands, self._rounds)
        rows = query if query.shape[2] > 1 else _with_heads_as_rows(query, key)
        result, log_sums = torch._scaled_dot_product_flash_attention_for_cpu(
            rows, key, value, attn_mask=mask, scale=options["scaling"]
        )
        # A sink takes its share of each softmax, and has no value.
        share = (log_sums.reshape(*query.shape[:3], 1) - module.sinks[:, None, None]).sigmoid_()
        result = result.reshape(query.shape).to(operands[0].dtype).mul_(share)
        return result.transpose(1, 2).contiguous(), None
