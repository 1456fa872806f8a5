"""A step of decoding as one CUDA graph.

`torch.compile` would check thousands of guards before each replay, while the card waits. This graph
lives for one call of `generate`, in which the model does not change, so it checks only its inputs.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only
from transformers.cache_utils import Cache, StaticLayer

from halmoe import _native
from halmoe.transformers._caches import packed_experts_of
from halmoe.transformers._decoding.attention import share_keys
from halmoe.transformers._decoding.lookahead import Lookahead
from halmoe.transformers._decoding.norms import fuse_norms
from halmoe.transformers._decoding.twin import (
    compile_layers,
    dissolve,
    hidden_from_compiler,
    twin_of,
)

#: Held by whoever uses the streams.
_LOCK = threading.Lock()
_WAITED = "called a synchronizing CUDA operation"


class GraphOnlyCache(Cache):  # type: ignore[misc]
    """The static cache of a call that did not ask for one, and so does not wait for a compiler."""


@functools.cache
def _streams(device: torch.device) -> list[torch.cuda.Stream]:
    """For steps and for their guesses. cuBLAS keeps a workspace for every stream that it meets."""
    return [torch.cuda.Stream(device) for _ in range(3)]


@contextlib.contextmanager
def _on(stream: torch.cuda.Stream) -> Iterator[None]:
    """Runs there, in the order of the current stream."""
    current = torch.cuda.current_stream(stream.device)
    stream.wait_stream(current)
    try:
        with torch.cuda.stream(stream):
            yield
    finally:
        current.wait_stream(stream)


@contextlib.contextmanager
def _waits_noticed() -> Iterator[list[str]]:
    """Where this thread waits for the card. PyTorch cannot recover from a capture that does."""
    places, thread, before = [], threading.get_ident(), torch.cuda.get_sync_debug_mode()
    show = warnings.showwarning

    def notice(message: Any, category: Any, file: str, line: int, *others: Any) -> None:
        if not str(message).startswith(_WAITED):
            show(message, category, file, line, *others)
        elif threading.get_ident() == thread:
            places.append(f"{file}:{line}")

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        warnings.filterwarnings("always", _WAITED)
        warnings.showwarning = notice  # type: ignore[assignment]
        torch.cuda.set_sync_debug_mode(before or "warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode(before)


def _can_be_replayed(inputs: dict[str, Any], cache: Any) -> bool:
    """Other layers of a cache keep state on the host, which a replay would not advance."""
    tokens = inputs.get("input_ids")
    return (
        tokens is not None
        and tokens.shape[-1] == 1
        and cache is not None
        and all(type(layer) is StaticLayer and layer.is_initialized for layer in cache.layers)
        and not any(value for name, value in inputs.items() if name.startswith("output_"))
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cuda")
    )


def _form_of(leaves: list[Any], cache: Any) -> list[Any]:
    """What a graph takes for granted. A beam search gives the cache new tensors."""
    form = [(v.shape, v.dtype, v.device) if isinstance(v, Tensor) else v for v in leaves]
    return form + [(layer.keys.data_ptr(), layer.values.data_ptr()) for layer in cache.layers]


class ReplayedStep:
    """Stands for `model`. A step or two run in Python, and the next one is captured."""

    def __init__(self, model: Any, compiled: Callable[[], Any]) -> None:
        """`compiled` gives transformers' own stand-in, for the steps that cannot be replayed."""
        self._model, self._compiled = model, compiled
        self._stream, *guessing_streams = _streams(model.device)
        self._paged = [e._packed for e in packed_experts_of(model) if e.cache_slots is not None]
        self._twin = twin_of(model)
        weakref.finalize(self, dissolve, self._twin)
        share_keys(self._twin)
        fuse_norms(self._twin)
        self._lookahead = Lookahead(self._twin, guessing_streams)
        self._is_tried = self._is_compiled = self._has_failed = False
        self._form: Any = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: dict[str, Any] = {}
        self._output: Any = None

    def __call__(self, **inputs: Any) -> Any:
        cache = next((value for value in inputs.values() if isinstance(value, Cache)), None)
        if self._has_failed or not _can_be_replayed(inputs, cache):
            return (self._model if isinstance(cache, GraphOnlyCache) else self._compiled())(
                **inputs
            )
        leaves, structure = tree_flatten(inputs)
        form = structure, _form_of(leaves, cache)
        with _LOCK:
            with _on(self._stream):
                if form == self._form:
                    output = self._repeat(leaves, cache)
                else:
                    self._form, self._graph = form, None
                    self._inputs = tree_map_only(Tensor, Tensor.clone, inputs)
                    output = self._run(cache) if self._is_tried else self._try(cache)
            output = tree_map_only(Tensor, Tensor.clone, output)
            self._stream.wait_stream(torch.cuda.current_stream(self._stream.device))
        return output

    def _run(self, cache: Any) -> Any:
        hidden = hidden_from_compiler(cache)
        inputs = {name: hidden if v is cache else v for name, v in self._inputs.items()}
        try:
            # Without this, the number that each layer passes to the cache is part of its graph.
            with torch._dynamo.config.patch(allow_unspec_int_on_nn_module=True):
                output = self._twin(**inputs)
        finally:
            self._lookahead.finish()
        return type(output)(**{k: cache if v is hidden else v for k, v in output.items()})

    def _try(self, cache: Any) -> Any:
        with _waits_noticed() as places:
            output = self._run(cache)
        self._is_tried, self._has_failed = True, bool(places)
        if places:
            message = (
                f"halmoe: decoding cannot be one CUDA graph, because {places[0]} waits for the card"
            )
            warnings.warn(message, stacklevel=1)
        return output

    def _captured(self, cache: Any) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._output = self._run(cache)
        return graph

    def _repeat(self, leaves: list[Any], cache: Any) -> Any:
        for own, given in zip(tree_flatten(self._inputs)[0], leaves, strict=True):
            if isinstance(own, Tensor):
                own.copy_(given)
        if not (self._is_compiled or isinstance(cache, GraphOnlyCache)):
            compile_layers(self._twin)
            self._is_compiled = True
            return self._run(cache)
        self._graph = self._graph or self._captured(cache)
        _native.in_turn(self._paged, self._graph.replay)
        return self._output
