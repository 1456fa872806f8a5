"""The caches of a model whose experts are paged."""

from __future__ import annotations

import torch

import halmoe


def packed_experts_of(model: torch.nn.Module) -> list[halmoe.Experts]:
    """Each once, however many modules share it."""
    held = (vars(module).get("_halmoe_packed") for module in model.modules())
    return list(dict.fromkeys(each for each in held if isinstance(each, halmoe.Experts)))


def cache_counts(model: torch.nn.Module) -> halmoe.CacheCounts:
    """The hits and misses of all of a model's paged experts, since it was loaded.

    Both are 0 if none is paged. It waits for the current stream.
    """
    counts = [experts.cache_counts() for experts in packed_experts_of(model)]
    return halmoe.CacheCounts(sum(c.hits for c in counts), sum(c.misses for c in counts))
