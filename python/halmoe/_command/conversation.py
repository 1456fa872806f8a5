"""Generation that keeps the attention cache from one prompt to the next."""

from __future__ import annotations

import operator
from itertools import takewhile
from typing import Any

import torch
from transformers.cache_utils import Cache, DynamicCache, StaticLayer
from transformers.generation import GenerateDecoderOnlyOutput

from halmoe.transformers._decoding.generation import (
    has_experts_on_a_card,
    holds_only_keys_and_values,
)
from halmoe.transformers._decoding.replay import GraphOnlyCache

#: Its name in `generate`'s arguments and result, which newer releases of transformers shorten.
_CACHE = "cache" if "cache" in GenerateDecoderOnlyOutput.__dataclass_fields__ else "past_key_values"
#: A static cache has room for this many tokens, or for the next power of two that a turn needs.
_FIRST_LENGTH = 4096


def _can_be_cut(model: Any) -> bool:
    """Some layers hold more than keys and values. Their cache is left to `generate`."""
    return holds_only_keys_and_values(DynamicCache(config=model.config))


def can_be_compiled(model: Any) -> bool:
    """Whether a step of decoding can be one CUDA graph."""
    return _can_be_cut(model) and has_experts_on_a_card(model)


def _static_cache(kind: type[Cache], model: Any, tokens: int) -> Any:
    length = max(_FIRST_LENGTH, 1 << (tokens - 1).bit_length())
    return kind(layers=[StaticLayer(length) for _ in DynamicCache(config=model.config).layers])


class Conversation:
    """A chat template may rewrite earlier turns, so tokens decide what the cache still serves.

    No layer of the cache drops what has left its window, so that each can be cut back. With a cache
    that `is_static`, `generate` replays its steps of decoding on a card, which it first `compiles`.
    """

    def __init__(self, model: Any, is_static: bool = False, compiles: bool = True) -> None:
        self._model = model
        self._is_static = is_static
        self._static_kind = Cache if compiles else GraphOnlyCache
        self._cache: Any = None
        self._cached: list[int] = []
        self._can_be_cut = _can_be_cut(model)

    def keep_what_starts(self, prompt: list[int], new_tokens: int) -> int:
        """Drops the rest of the cache, and returns the number of tokens that are left."""
        # The prompt's last token is always run, for its logits.
        shared = sum(takewhile(bool, map(operator.eq, self._cached, prompt[:-1])))
        if self._is_static:
            tokens = len(prompt) + new_tokens
            if self._cache is None or self._cache.layers[0].max_cache_len < tokens:
                self._cache, shared = _static_cache(self._static_kind, self._model, tokens), 0
            for layer in self._cache.layers:
                layer.cumulative_length.fill_(shared)
        elif shared == 0 or (shared < len(self._cached) and not self._can_be_cut):
            self._cache, shared = DynamicCache() if self._can_be_cut else None, 0
        elif shared < len(self._cached):
            self._cache.crop(shared - len(self._cached))
        del self._cached[shared:]
        return shared

    def generate(self, prompt: list[int], **options: Any) -> list[int]:
        """The new tokens."""
        self.keep_what_starts(prompt, options["max_new_tokens"])
        self._cached = []  # An interrupt would leave the layers at different lengths.
        tokens = torch.tensor([prompt], device=self._model.device)
        result = self._model.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            use_cache=True,
            cache_implementation=None,
            return_dict_in_generate=True,
            **options | {_CACHE: self._cache},
        )
        sequence = result.sequences[0].tolist()
        self._cache, self._cached = result[_CACHE], sequence[:-1]
        return sequence[len(prompt) :]
