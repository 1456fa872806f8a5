"""Keeps the link to the host busy: while one layer runs, the next one's experts are fetched.

A layer changes the hidden state little, so the next layer's router mostly picks from it what it
will pick a layer later. A wrong guess costs a copy, and changes no result.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import halmoe
from halmoe import _native

#: Of the experts that a call picks. Beyond that, wrong guesses take longer than the work they hide.
_MOST_PICKED_BYTES = 48 * 2**20


class _PagedLayer(NamedTuple):
    module: Any
    #: It has a `weight` [E, D]. None if the model keeps it elsewhere.
    router: Any

    @property
    def experts(self) -> halmoe.Experts:
        return self.module._halmoe_packed

    def is_worth_a_guess(self, picks: int) -> bool:
        slots = self.experts.cache_slots or 0
        is_small = picks * self.experts.nbytes <= slots * _MOST_PICKED_BYTES
        return self.router is not None and is_small and picks <= slots < self.experts.num_experts


def guess(router: Any, x: Tensor, top_k: int) -> Tensor:
    logits = torch.nn.functional.linear(
        x.to(router.weight.dtype), router.weight, getattr(router, "bias", None)
    )
    correction = getattr(router, "e_score_correction_bias", None)
    return halmoe.route(logits, top_k, scoring="sigmoid", bias=correction)[0]


def router_in(block: Any, experts: halmoe.Experts) -> Any:
    for name in ("gate", "router"):
        weight = getattr(block._modules.get(name), "_parameters", {}).get("weight")
        if weight is not None and weight.shape == (experts.num_experts, experts.model_width):
            return block._modules[name]
    return None


def _paged_layers(model: torch.nn.Module) -> Iterator[_PagedLayer]:
    for block in model.modules():
        for module in block.children():
            experts = vars(module).get("_halmoe_packed")
            if isinstance(experts, halmoe.Experts) and experts.cache_slots is not None:
                yield _PagedLayer(module, router_in(block, experts))


class Lookahead:
    """Wraps the paged experts of a model's twin. `finish` must follow each call of that."""

    def __init__(self, twin: torch.nn.Module, streams: Sequence[torch.cuda.Stream]) -> None:
        """The streams take turns, so that one guess is made while the last is being fetched."""
        self._streams = itertools.cycle(streams)
        #: The stream of the last guess, and what it reads, which the allocator must not hand out.
        self._pending: tuple[torch.cuda.Stream, Tensor] | None = None
        layers = list(_paged_layers(twin))
        for layer, following in itertools.zip_longest(layers, layers[1:]):
            layer.module.forward = functools.partial(
                self._run, layer.module.forward, layer, following
            )

    def _run(
        self,
        forward: Callable[..., Tensor],
        layer: _PagedLayer,
        following: _PagedLayer | None,
        hidden_states: Tensor,
        top_k_index: Tensor,
        top_k_weights: Tensor,
    ) -> Tensor:
        if following is None or not following.is_worth_a_guess(top_k_index.numel()):
            self.finish()
            return forward(hidden_states, top_k_index, top_k_weights)
        main, side = torch.cuda.current_stream(), next(self._streams)
        side.wait_stream(main)
        ids = top_k_index.int()
        self.finish()
        self._pending = side, hidden_states
        # What this layer still lacks goes first, because the step waits for it.
        _native.fetch_early(layer.experts._packed, ids, main.cuda_stream)
        with torch.cuda.stream(side):
            guessed = guess(following.router, hidden_states, ids.shape[-1])
            _native.fetch_early(following.experts._packed, guessed, main.cuda_stream)
        return forward(hidden_states, ids, top_k_weights)

    def finish(self) -> None:
        if self._pending is not None:
            torch.cuda.current_stream().wait_stream(self._pending[0])
            self._pending = None
