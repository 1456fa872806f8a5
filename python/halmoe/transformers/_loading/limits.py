"""The largest sizes that a checkpoint may state. They are checked before anything is built."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

#: By the end of a setting's name, as transformers' configurations and GGUF's keys spell it.
_LIMITS = {
    r"layers|n_layer|\bdepth|block_count|full_attention_interval": 1024,
    r"experts|expert_count|expert_used_count": 16384,
    r"heads|n_head|head_count|head_count_kv|group_count": 4096,
    r"(hidden|intermediate|inner|state)_size|_dim|_rank|dimension_count|conv_kernel": 2**20,
    r"(embedding|feed_forward|key|value)_length": 2**20,
    r"\bvocab_size": 2**24,
}
#: A language model divides by these, or is nothing without them.
_AT_LEAST_ONE = re.compile(
    r"(text_config\.)?(num_(hidden_layers|attention_heads|key_value_heads)|(hidden|vocab)_size)"
    r"|(?!\w+_config\.)[^.]+\.(block_count|embedding_length|attention\.head_count(_kv)?|expert(_used)?_count"
    r"|attention\.key_length|ssm\.(group_count|time_step_rank)|full_attention_interval)"
)


def check_sizes(settings: Mapping[str, Any], prefix: str = "") -> None:
    for key, value in settings.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping) and not name.endswith("quantization_config"):
            check_sizes(value, f"{name}.")
        sizes = [n for n in (value if isinstance(value, list) else [value]) if type(n) is int]
        if not sizes:
            continue
        least = 1 if _AT_LEAST_ONE.fullmatch(name) and not isinstance(value, list) else -1
        for pattern, most in _LIMITS.items():
            if re.search(f"({pattern})$", name) and (min(sizes) < least or max(sizes) > most):
                raise ValueError(f"{name} is {value}, but must be from {max(least, 0)} to {most}")
