"""One call of every operation at a model's shape, with a float64 reference for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

import halmoe
from comparison.models import Model
from comparison.pools import FLOATS, Pooled
from halmoe import _native

#: As many as a float64 reference of the layer gets through quickly.
CHECKED_TOKENS = 64


@dataclass(frozen=True)
class Case:
    call: Callable[[], Any]
    #: The result, or its first elements.
    reference: Callable[[], np.ndarray]


class Batch(NamedTuple):
    x: np.ndarray
    ids: np.ndarray
    weights: np.ndarray


def flat(result: Any) -> np.ndarray:
    """A float32 copy, with each complex number as its two parts."""
    array = np.asarray(result.float().cpu() if hasattr(result, "cuda") else result).ravel()
    return (array.view(array.real.dtype) if np.iscomplexobj(array) else array).astype(np.float32)


def relative_error(result: np.ndarray, expected: np.ndarray) -> float:
    miss, size = (np.square(a).sum() for a in (result[: len(expected)] - expected, expected))
    return float(np.sqrt(miss / size))


def uniform(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """From -1 to 1, and the same on every run."""
    return (2 * np.random.default_rng(shape).random(shape, np.float32) - 1).astype(dtype)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits.astype(float))
    return powers / powers.sum(-1, keepdims=True)


def draw_batch(model: Model, tokens: int, dtype: Any) -> Batch:
    ids = uniform((tokens, model.experts)).argsort()[:, : model.top_k].astype(np.int32)
    weights = softmax(uniform(ids.shape)).astype(np.float32)
    return Batch(uniform((tokens, model.width), dtype), ids, weights)


@lru_cache(maxsize=1)
def layer_weights(model: Model, kind: str) -> tuple[Pooled, Pooled]:
    return (
        Pooled((model.experts, 2 * model.hidden, model.width), kind),
        Pooled((model.experts, model.width, model.hidden), kind),
    )


def layer_reference(gate_up: Pooled, down: Pooled, batch: Batch) -> np.ndarray:
    x, ids, weights = (part[:CHECKED_TOKENS] for part in batch)
    gate, up = np.split(gate_up.times(x[:, None], ids), 2, -1)
    return (down.times(gate / (1 + np.exp(-gate)) * up, ids) * weights[..., None]).sum(1)


def layer_gradient(gate_up: Pooled, down: Pooled, batch: Batch) -> np.ndarray:
    """That of x, where x is the result's gradient too."""
    x, ids, weights = (part[:CHECKED_TOKENS] for part in batch)
    gate, up = np.split(gate_up.times(x[:, None], ids), 2, -1)
    grad = down.transposed_times(x[:, None].astype(float) * weights[..., None], ids)
    sigmoid = 1 / (1 + np.exp(-gate))
    halves = grad * up * sigmoid * (1 + gate * (1 - sigmoid)), grad * gate * sigmoid
    return gate_up.transposed_times(np.concatenate(halves, -1), ids).sum(1)


@lru_cache(maxsize=1)
def packed_experts(model: Model, kind: str, is_int8: bool) -> halmoe.Experts:
    weights = (each.weights for each in layer_weights(model, kind))
    return halmoe.Experts(
        *weights, precision="int8" if is_int8 else None, batch_invariant=not is_int8
    )


def reusing_output(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Keeps the cost of fresh pages, which is the allocator's, out of a timing."""
    call = partial(function, *arguments, **keywords)
    return partial(call, out=call())


class Calls:
    """Each public method makes one operation's `Case`.

    `place` moves the arguments of gather, scatter and scatter_wgrad to a device.
    """

    def __init__(
        self, model: Model, kind: str, tokens: int, place: Callable[[Any], Any] = np.asarray
    ) -> None:
        self._model, self._kind, self._place = model, kind, place
        self._batch = draw_batch(model, tokens, FLOATS.get(kind, np.float32))
        self._x, self._ids, self._weights = self._batch
        self._plan = halmoe.plan(place(self._ids), model.experts)
        self._order = self._ids.ravel().argsort(kind="stable")
        self._token_of_row = self._order // model.top_k

    def _rows(self, width: int) -> np.ndarray:
        return uniform((len(self._order), width), self._x.dtype)

    def _by_token(self, rows: np.ndarray) -> np.ndarray:
        return rows[self._order.argsort()].astype(float).reshape(*self._ids.shape, -1)

    def _gathered(self) -> np.ndarray:
        return self._x[self._token_of_row]

    def _layer(self) -> list[Any]:
        return [each.weights for each in layer_weights(self._model, self._kind)]

    def _layer_reference(self) -> np.ndarray:
        return layer_reference(*layer_weights(self._model, self._kind), self._batch)

    def route(self) -> Case:
        logits, top_k = uniform((len(self._x), self._model.experts)), self._model.top_k
        return Case(
            lambda: halmoe.route(logits, top_k)[1], lambda: -np.sort(-softmax(logits))[:, :top_k]
        )

    def route_backward(self) -> Case:
        logits = uniform((len(self._x), self._model.experts))
        scores, grad = softmax(logits), np.zeros(logits.shape)
        np.put_along_axis(grad, self._ids, self._weights, 1)
        return Case(
            partial(_native.route_backward, logits, self._ids, self._weights, "softmax", False, 1),
            lambda: scores * (grad - (scores * grad).sum(1, keepdims=True)),
        )

    def plan(self) -> Case:
        return Case(lambda: halmoe.plan(self._ids, self._model.experts).indices, self._order.copy)

    def gather(self) -> Case:
        return Case(reusing_output(halmoe.gather, self._place(self._x), self._plan), self._gathered)

    def gather_strided(self) -> Case:
        x = self._x.repeat(2, 1)[:, ::2]
        return Case(reusing_output(halmoe.gather, x, self._plan), self._gathered)

    def scatter(self) -> Case:
        rows, weights = self._rows(self._model.width), self._place(self._weights)
        call = reusing_output(halmoe.scatter, self._place(rows), self._plan, weights=weights)
        return Case(call, lambda: (self._by_token(rows) * self._weights[..., None]).sum(1))

    def scatter_wgrad(self) -> Case:
        rows = self._rows(self._model.width)
        call = reusing_output(halmoe.scatter_wgrad, *map(self._place, (rows, self._x)), self._plan)
        return Case(call, lambda: (self._by_token(rows) * self._x[:, None].astype(float)).sum(2))

    def gather_mm(self) -> Case:
        w = self._layer()[1]
        call = reusing_output(halmoe.gather_mm, self._x[:, None, None], w, rhs_indices=self._ids)
        return Case(call, lambda: self._x[0].astype(float) @ w[self._ids[0]].astype(float))

    def matmul_complex(self) -> Case:
        x = self._x.astype(np.float32) - 1j * self._x[:, ::-1].astype(np.float32)
        w = uniform((self._model.width, 2 * self._model.hidden)).view(x.dtype)
        return Case(reusing_output(halmoe.gather_mm, x, w), lambda: x[:8].astype(complex) @ w)

    def grouped_mm(self) -> Case:
        rows, w = self._rows(self._model.width), self._layer()[1]
        call = reusing_output(halmoe.grouped_mm, rows, w, self._plan.offsets)
        return Case(call, lambda: rows[0].astype(float) @ w[self._ids.min()].astype(float))

    def grouped_mm_wgrad(self) -> Case:
        rows, grad = self._rows(self._model.width), self._rows(self._model.hidden)
        ends = self._plan.offsets[self._ids.min() :]
        call = reusing_output(halmoe.grouped_mm_wgrad, rows, grad, ends)
        return Case(call, lambda: rows[: ends[0]].astype(float).T @ grad[: ends[0]].astype(float))

    def moe(self, precision: Any = None) -> Case:
        call = reusing_output(halmoe.moe, *self._batch, *self._layer(), precision=precision)
        return Case(call, self._layer_reference)

    def moe_int8(self) -> Case:
        return self.moe("int8")

    def pack_weights(self) -> Case:
        """One expert's down projection is packed, and then multiplies every token."""
        down = self._layer()[1][0]
        values = down if self._kind in FLOATS else down.dequantize()
        rows = self._rows(self._model.hidden)
        return Case(
            lambda: halmoe.linear(rows, halmoe.PackedWeights(down)),
            lambda: values.astype(float) @ rows[0].astype(float),
        )

    def experts(self, is_int8: bool = False) -> Case:
        experts = packed_experts(self._model, self._kind, is_int8)
        return Case(reusing_output(experts, *self._batch), self._layer_reference)

    def experts_int8(self) -> Case:
        return self.experts(is_int8=self._kind not in FLOATS)

    def moe_backward(self, is_frozen: bool = False) -> Case:
        """Through the calls that halmoe.torch makes, with x as the result's gradient."""
        x, weights = self._x, self._layer()
        layer = *weights, None, None, None, "concat", "silu", None, None, None
        kept_type = np.float32 if x.dtype == np.float16 else x.dtype
        kept = np.empty((self._ids.size, 2 * self._model.hidden), kept_type)
        _native.moe(layer, (*self._batch, None, None), kept, ())
        of_weights = [None if is_frozen else np.empty_like(each) for each in weights]
        gradients = np.empty_like(x), None, *of_weights, None, None, None

        def call() -> Any:
            _native.moe_backward(layer, (*self._batch, kept, x), gradients, (), ())
            return gradients[0]

        pooled = layer_weights(self._model, self._kind)
        return Case(call, partial(layer_gradient, *pooled, self._batch))

    def moe_backward_frozen(self) -> Case:
        return self.moe_backward(is_frozen=True)

    def xla_gather(self) -> Case:
        index, sizes = self._token_of_row[:, None], (1, self._model.width)
        call = reusing_output(halmoe.xla_gather, self._x, index, sizes, (1,), (0,), (0,))
        return Case(call, self._gathered)

    def _xla_scatter(self, mode: str, dst: np.ndarray, rows: np.ndarray) -> Any:
        operands = dst, self._token_of_row[:, None], rows
        return reusing_output(halmoe.xla_scatter, *operands, (1,), (0,), (0,), reduce_mode=mode)

    def xla_scatter(self) -> Case:
        rows = self._rows(self._model.width)
        call = self._xla_scatter("sum", self._x, rows)
        return Case(call, lambda: self._by_token(rows).sum(1) + self._x.astype(float))

    def xla_scatter_scalars(self) -> Case:
        dst, values = np.zeros(1 << 16, np.float32), flat(self._x)
        index = np.random.default_rng(0).integers(len(dst), size=(len(values), 1), dtype=np.int32)
        operands = dst, index, values
        call = reusing_output(halmoe.xla_scatter, *operands, (), (0,), (0,), reduce_mode="sum")
        return Case(call, lambda: np.bincount(index[:, 0], values, len(dst)))

    def xla_scatter_max(self) -> Case:
        rows = self._rows(self._model.width)
        call = self._xla_scatter("max", self._x, rows)
        return Case(call, lambda: np.maximum(self._by_token(rows).max(1), self._x.astype(float)))

    def xla_scatter_complex(self) -> Case:
        angles, x = self._rows(self._model.width).astype(np.float32), self._x.astype(np.complex64)
        call = self._xla_scatter("prod", x, np.exp(1j * angles))
        return Case(call, lambda: np.exp(1j * self._by_token(angles).sum(1)) * x)

    def _format(self) -> Any:
        return "q8_0" if self._kind in FLOATS else self._kind

    def quantize(self) -> Case:
        """There and back, on values that every format holds almost exactly."""
        values = np.where(uniform(self._x.shape) < -1 / 3, np.float32(-1), np.float32(0))
        return Case(lambda: halmoe.quantize(values, self._format()).dequantize(), values.copy)


OPERATIONS = [name for name in vars(Calls) if not name.startswith("_")]


class CacheFlusher:
    """Fills the caches with data of its own, so that a small call starts as cold as a large one.

    It is one of halmoe's own calls, so that it reaches the caches of all its threads.
    """

    def __init__(self) -> None:
        rows = np.ones((4096, 4096), np.float32)
        plan = halmoe.plan(np.zeros(len(rows), np.int32), 1)
        self._copy = reusing_output(halmoe.gather, rows, plan)

    def __call__(self) -> tuple[()]:
        self._copy()
        return ()
