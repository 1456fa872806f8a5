"""Attention for one token, where several heads share their keys and values.

Given a mask, as a static cache needs, transformers copies the whole cache for each head.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from halmoe.transformers._decoding.twin import shallow_copy

_NAME = "halmoe_one_token"


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    return torch.bmm(queries, keys.mT, out_dtype=torch.float32)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    """The heads that share keys become rows of one product."""
    mask, scaling = attention_mask, options.get("scaling")
    is_plain = mask is not None and mask.dtype == torch.bool and mask.shape[1:3] == (1, 1)
    if not is_plain or scaling is None or options.get("position_bias") is not None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    (batch, heads, _, width), groups = query.shape, key.shape[1]
    scores = _scores(query.reshape(batch * groups, -1, width), key.flatten(0, 1))
    scores = torch.where(mask, scaling * scores.unflatten(0, (batch, groups)), -torch.inf)
    return (scores.softmax(-1).to(value.dtype) @ value).reshape(batch, 1, heads, -1), None


def share_keys(twin: Any) -> None:
    AttentionInterface.register(_NAME, _attend)
    for module in twin.modules():
        config = getattr(module, "config", None)
        is_grouped = getattr(module, "num_key_value_groups", 1) > 1
        if is_grouped and getattr(config, "_attn_implementation", None) == "sdpa":
            module.config = shallow_copy(config)
            module.config._attn_implementation_internal = _NAME
