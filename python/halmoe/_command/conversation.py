"""Generation that keeps the attention cache from one prompt to the next."""

from __future__ import annotations

import operator
from itertools import takewhile
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer
from transformers.generation import GenerateDecoderOnlyOutput

#: Its name in `generate`'s arguments and result, which newer releases of transformers shorten.
_CACHE = "cache" if "cache" in GenerateDecoderOnlyOutput.__dataclass_fields__ else "past_key_values"


def _new_cache(model: Any) -> Any:
    """None leaves it to `generate`, for layers that hold more than keys and values."""
    layers = DynamicCache(config=model.config).layers
    is_plain = all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers)
    # Without the configuration no layer drops what has left its window, so each can be cut back.
    return DynamicCache() if is_plain else None


class Conversation:
    """A chat template may rewrite earlier turns, so tokens decide what the cache still serves."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None
        self._cached: list[int] = []
        self._can_be_cut = False

    def keep_what_starts(self, prompt: list[int]) -> int:
        """Drops the rest of the cache, and returns the number of tokens that are left."""
        # The prompt's last token is always run, for its logits.
        shared = sum(takewhile(bool, map(operator.eq, self._cached, prompt[:-1])))
        if shared == 0 or (shared < len(self._cached) and not self._can_be_cut):
            self._cache, shared = _new_cache(self._model), 0
            self._can_be_cut = self._cache is not None
        elif shared < len(self._cached):
            self._cache.crop(shared - len(self._cached))
        del self._cached[shared:]
        return shared

    def generate(self, prompt: list[int], **options: Any) -> list[int]:
        """The new tokens."""
        self.keep_what_starts(prompt)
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
