"""The two methods through which `generate` comes to replay its steps."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from transformers.cache_utils import (
    Cache,
    DynamicCache,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    StaticLayer,
)
from transformers.generation import GenerationMode

from halmoe.transformers._caches import packed_experts_of
from halmoe.transformers._decoding.replay import GraphOnlyCache, ReplayedStep
from halmoe.transformers._hooks import has_foreign_hooks

#: A static cache takes all its memory at once, and each step reads all of it.
_MOST_UNASKED_TOKENS = 8192


def holds_only_keys_and_values(cache: Any) -> bool:
    return all(type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers)


def has_experts_on_a_card(model: Any) -> bool:
    device = model.device
    return device.type == "cuda" and {e.device for e in packed_experts_of(model)} == {str(device)}


def _can_be_captured(model: Any) -> bool:
    """A replay runs no hook, and checks no index."""
    return (
        has_experts_on_a_card(model)
        and model._can_compile_fullgraph
        and model.config.get_text_config()._attn_implementation in ("sdpa", "eager")
        and os.environ.get("HALMOE_CHECK") != "1"
        and not any(
            module.training or module._compiled_call_impl or has_foreign_hooks(module)
            for module in model.modules()
        )
    )


def get_compiled_call(original: Callable[..., Any], model: Any, compile_config: Any) -> Any:
    compiled = functools.partial(original, model, compile_config)
    is_ours = compile_config is None and _can_be_captured(model)
    return ReplayedStep(model, compiled) if is_ours else compiled()


def _would_not_notice(config: Any, mode: Any) -> bool:
    """Whether a caller of `generate` leaves the cache to it. Captures can upset other threads."""
    choices = ("cache_implementation", "compile_config", "disable_compile", "prefill_chunk_size")
    return (
        mode in (GenerationMode.GREEDY_SEARCH, GenerationMode.SAMPLE)
        and not (config.return_dict_in_generate or config.is_assistant)
        and not any(getattr(config, choice) for choice in choices)
        and all(t.daemon or t is threading.current_thread() for t in threading.enumerate())
    )


def _prepare_cache_for_generation(
    original: Callable[..., Any],
    model: Any,
    config: Any,
    inputs: dict[str, Any],
    mode: Any,
    batch_size: int,
    length: int,
) -> None:
    is_given = any(isinstance(value, Cache) for value in inputs.values())
    original(model, config, inputs, mode, batch_size, length)
    is_short = batch_size * config.num_return_sequences * length <= _MOST_UNASKED_TOKENS
    if is_given or not (is_short and _would_not_notice(config, mode) and _can_be_captured(model)):
        return
    for name, cache in inputs.items():
        if type(cache) is DynamicCache and holds_only_keys_and_values(cache):
            inputs[name] = GraphOnlyCache(layers=[StaticLayer(length) for _ in cache.layers])


OVERRIDES = (get_compiled_call, _prepare_cache_for_generation)
