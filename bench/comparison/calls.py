"""One call of every operation at a model's shape, with a float64 reference for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch

import halmoe
import halmoe.torch
from comparison.cases import Batch, Model, draw_batch
from comparison.layer import layer_reference
from comparison.weights import FLOATS, Matrices


@dataclass(frozen=True)
class Case:
    call: Callable[[], Any]
    #: The result, or its first elements.
    reference: Callable[[], torch.Tensor]


@lru_cache(maxsize=1)
def layer_weights(model: Model, kind: str) -> tuple[Matrices, Matrices]:
    return (
        Matrices(model.experts, 2 * model.hidden, model.width, kind),
        Matrices(model.experts, model.width, model.hidden, kind),
    )


@lru_cache(maxsize=1)
def packed_experts(model: Model, kind: str, is_int8: bool) -> halmoe.Experts:
    weights = (weight.for_halmoe() for weight in layer_weights(model, kind))
    return halmoe.Experts(
        *weights, precision="int8" if is_int8 else None, batch_invariant=not is_int8
    )


def reusing_output(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Keeps the cost of fresh pages, which is the allocator's, out of a timing."""
    call = partial(function, *arguments, **keywords)
    return partial(call, out=call())


class Calls:
    """Each public method makes one operation's `Case`."""

    def __init__(self, model: Model, kind: str, tokens: int) -> None:
        self._model, self._kind = model, kind
        self._batch = draw_batch(model, tokens, "uniform", FLOATS.get(kind, torch.float32))
        self._x, self._ids, self._weights = self._batch.x, self._batch.ids, self._batch.weights
        self._plan = halmoe.plan(self._ids, model.experts)
        self._order = self._ids.flatten().argsort(stable=True)
        self._token_of_row = self._order // model.top_k

    def _rows(self, width: int) -> torch.Tensor:
        return torch.empty(len(self._order), width, dtype=self._x.dtype).uniform_(-1, 1)

    def _by_token(self, rows: torch.Tensor) -> torch.Tensor:
        return rows[self._order.argsort()].double().view(*self._ids.shape, -1)

    def _layer_reference(self, batch: Batch | None = None) -> torch.Tensor:
        return layer_reference(*layer_weights(self._model, self._kind), batch or self._batch)

    def route(self) -> Case:
        logits, top_k = torch.randn(len(self._x), self._model.experts), self._model.top_k
        return Case(
            lambda: halmoe.route(logits, top_k)[1],
            lambda: logits.double().softmax(-1).topk(top_k).values,
        )

    def route_backward(self) -> Case:
        logits = torch.randn(len(self._x), self._model.experts, requires_grad=True)
        weights = halmoe.torch.route(logits, self._model.top_k)[1]
        expected = logits.double().softmax(-1).topk(self._model.top_k).values
        return Case(*(gradient(out, [logits], self._weights) for out in (weights, expected)))

    def plan(self) -> Case:
        return Case(lambda: halmoe.plan(self._ids, self._model.experts).indices, self._order.double)

    def gather(self) -> Case:
        call = reusing_output(halmoe.gather, self._x, self._plan)
        return Case(call, lambda: self._x[self._token_of_row].double())

    def gather_strided(self) -> Case:
        x = self._x.repeat_interleave(2, 1)[:, ::2]
        return Case(reusing_output(halmoe.gather, x, self._plan), self.gather().reference)

    def scatter(self) -> Case:
        rows = self._rows(self._model.width)
        call = reusing_output(halmoe.scatter, rows, self._plan, weights=self._weights)
        return Case(call, lambda: (self._by_token(rows) * self._weights[..., None]).sum(1))

    def scatter_wgrad(self) -> Case:
        rows = self._rows(self._model.width)
        call = reusing_output(halmoe.scatter_wgrad, rows, self._x, self._plan)
        return Case(call, lambda: (self._by_token(rows) * self._x[:, None]).sum(2))

    def gather_mm(self) -> Case:
        w = layer_weights(self._model, self._kind)[1].data
        call = reusing_output(halmoe.gather_mm, self._x[:, None, None], w, rhs_indices=self._ids)
        return Case(call, lambda: self._x[0].double() @ w[self._ids[0]].double())

    def matmul_complex(self) -> Case:
        x = torch.complex(self._x.float(), -self._x.float().flip(1))
        w = torch.randn(self._model.width, self._model.hidden, dtype=x.dtype)
        return Case(reusing_output(halmoe.gather_mm, x, w), lambda: x[:8].cdouble() @ w.cdouble())

    def grouped_mm(self) -> Case:
        rows, w = self._rows(self._model.width), layer_weights(self._model, self._kind)[1].data
        call = reusing_output(halmoe.grouped_mm, rows, w, self._plan.offsets)
        return Case(call, lambda: rows[0].double() @ w[self._ids.min()].double())

    def grouped_mm_wgrad(self) -> Case:
        rows, grad = self._rows(self._model.width), self._rows(self._model.hidden)
        ends = self._plan.offsets[self._ids.min() :]
        call = reusing_output(halmoe.grouped_mm_wgrad, rows, grad, ends)
        return Case(call, lambda: rows[: ends[0]].double().T @ grad[: ends[0]].double())

    def moe(self, precision: Any = None) -> Case:
        weights = (weight.for_halmoe() for weight in layer_weights(self._model, self._kind))
        arguments = self._x, self._ids, self._weights, *weights
        return Case(
            reusing_output(halmoe.moe, *arguments, precision=precision), self._layer_reference
        )

    def moe_int8(self) -> Case:
        return self.moe("int8")

    def pack_weights(self) -> Case:
        """One expert's down projection is packed, and then multiplies every token."""
        down = layer_weights(self._model, self._kind)[1].for_halmoe()[0]
        values = torch.as_tensor(down if self._kind in FLOATS else down.dequantize())
        rows = self._rows(self._model.hidden)
        return Case(
            lambda: halmoe.linear(rows, halmoe.PackedWeights(down)),
            lambda: rows[0].double() @ values.double().T,
        )

    def experts(self, is_int8: bool = False) -> Case:
        experts = packed_experts(self._model, self._kind, is_int8)
        call = reusing_output(experts, self._x, self._ids, self._weights)
        return Case(call, self._layer_reference)

    def experts_int8(self) -> Case:
        return self.experts(is_int8=self._kind not in FLOATS)

    def moe_backward(self, is_frozen: bool = False) -> Case:
        x = self._x.clone().requires_grad_()
        held = layer_weights(self._model, self._kind)
        weights = [weight.data.detach().requires_grad_(not is_frozen) for weight in held]
        out = halmoe.torch.moe(x, self._ids, self._weights, *weights)
        expected = self._layer_reference(Batch(x, self._ids, self._weights))
        return Case(
            gradient(out, [x] if is_frozen else [x, *weights], self._x),
            lambda: gradient(expected, [x], self._x[: len(expected)])()[: len(expected)],
        )

    def moe_backward_frozen(self) -> Case:
        return self.moe_backward(is_frozen=True)

    def xla_gather(self) -> Case:
        index, sizes = self._token_of_row[:, None], (1, self._model.width)
        call = reusing_output(halmoe.xla_gather, self._x, index, sizes, (1,), (0,), (0,))
        return Case(call, lambda: self._x[self._token_of_row].double())

    def _xla_scatter(self, mode: str, dst: torch.Tensor, rows: torch.Tensor) -> Any:
        operands = dst, self._token_of_row[:, None], rows
        return reusing_output(halmoe.xla_scatter, *operands, (1,), (0,), (0,), reduce_mode=mode)

    def xla_scatter(self) -> Case:
        rows = self._rows(self._model.width)
        call = self._xla_scatter("sum", self._x, rows)
        return Case(call, lambda: self._by_token(rows).sum(1) + self._x)

    def xla_scatter_scalars(self) -> Case:
        dst, values = torch.zeros(1 << 16), self._x.flatten().float()
        index = torch.randint(len(dst), (len(values), 1), dtype=torch.int32)
        operands = dst, index, values
        call = reusing_output(halmoe.xla_scatter, *operands, (), (0,), (0,), reduce_mode="sum")
        return Case(call, lambda: dst.double().index_add(0, index[:, 0], values.double()))

    def xla_scatter_max(self) -> Case:
        rows = self._rows(self._model.width)
        call = self._xla_scatter("max", self._x, rows)
        return Case(call, lambda: self._by_token(rows).amax(1).maximum(self._x))

    def xla_scatter_complex(self) -> Case:
        angles = self._rows(self._model.width).float()
        call = self._xla_scatter("prod", self._x.cfloat(), (1j * angles).exp())
        return Case(call, lambda: (1j * self._by_token(angles).sum(1)).exp() * self._x)

    def _format(self) -> Any:
        return "q8_0" if self._kind in FLOATS else self._kind

    def quantize(self) -> Case:
        """There and back, on values that every format holds almost exactly."""
        values = torch.tensor([0, 0, -1.0])[torch.randint(3, self._x.shape)]
        return Case(lambda: halmoe.quantize(values, self._format()).dequantize(), values.double)


def gradient(out: torch.Tensor, inputs: list[torch.Tensor], grad: torch.Tensor) -> Any:
    """A call that gives the first input's."""
    return lambda: torch.autograd.grad(out, inputs, grad.to(out.dtype), retain_graph=True)[0]


OPERATIONS = [name for name in vars(Calls) if not name.startswith("_")]


class CacheFlusher:
    """Fills the caches with data of its own, so that a small call starts as cold as a large one."""

    def __init__(self) -> None:
        self._memory = torch.zeros(128 << 20, dtype=torch.uint8)

    def __call__(self) -> tuple[()]:
        self._memory += 1
        return ()
