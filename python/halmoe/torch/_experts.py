"""The layer on packed weights, which are frozen."""

from __future__ import annotations

from typing import Any

from torch import Tensor

import halmoe
from halmoe import _native
from halmoe._types import Weights
from halmoe.torch._arguments import as_indices, as_optional_tensor, as_scores, as_tensor, autocast
from halmoe.torch._frozen import key_of, resolved
from halmoe.torch._layer import as_batch, keeps_pre_activations, new_pre_activations
from halmoe.torch._lora import ADAPTER_SCHEMA, FACTORS, Lora, adapter_arguments, checked_loras
from halmoe.torch._modes import needs_operators
from halmoe.torch._operator import (
    Gradients,
    differentiate,
    fake,
    new_gradients,
    operator,
    spread_gradients,
)


@operator(
    "experts",
    "(Tensor x, Tensor weights, Tensor? addend, Tensor ids, Tensor key, SymInt projected_width, "
    f"bool keep, {ADAPTER_SCHEMA}) -> (Tensor, Tensor)",
)
def _experts(*arguments: Any) -> tuple[Tensor, Tensor]:
    """The result, and the pre-activations, which have no rows unless `keep`."""
    x, weights, addend, ids, key, projected_width, keep = arguments[:7]
    kept = new_pre_activations(x, ids, projected_width, keep)
    batch = (x, ids, weights, addend, None)
    return resolved(key)._packed.run(batch, kept if keep else None, arguments[7:]), kept


@fake(_experts)
def _(x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _, _, ids, _, projected_width, keep, *_ = others
    return x.new_empty(x.shape), new_pre_activations(x, ids, projected_width, keep)


def _new_gradients(arguments: tuple[Any, ...]) -> Gradients:
    """Of `x`, `weights` and the factors."""
    inputs = (*arguments[:2], *arguments[7:][:FACTORS])
    return new_gradients(inputs, arguments[6][: len(inputs)])


@operator(
    "experts_backward",
    "(Tensor x, Tensor weights, Tensor ids, Tensor key, Tensor kept, Tensor grad, "
    f"bool[] is_wanted, {ADAPTER_SCHEMA}) -> Tensor[]",
)
def _experts_backward(*arguments: Any) -> list[Tensor]:
    (x, weights, ids, key, kept, grad), adapters = arguments[:6], arguments[7:]
    if kept.shape[0] != ids.numel():
        # The forward pass saw no need of a gradient: vmap hid it, or it was traced under no_grad.
        kept = _experts(x, weights, None, ids, key, kept.shape[1], True, *adapters)[1]
    gradients, batch = _new_gradients(arguments), (x, ids, weights, kept, grad)
    _native.experts_backward(resolved(key)._packed, batch, gradients[:2], adapters, gradients[2:])
    return [gradient for gradient in gradients if gradient is not None]


@fake(_experts_backward)
def _(*arguments: Any) -> list[Tensor]:
    return [gradient for gradient in _new_gradients(arguments) if gradient is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weights, _, ids, key, _, _, *adapters = inputs
    ctx.save_for_backward(x, weights, ids, key, output[1], *adapters[:FACTORS])
    ctx.scales = adapters[FACTORS:]
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    saved, needs = ctx.saved_tensors, ctx.needs_input_grad
    factors = saved[5:]
    is_wanted = [*needs[:2], *needs[7 : 7 + len(factors)]]
    gradients = []
    if any(is_wanted):
        gradients = _experts_backward(*saved[:5], grad, is_wanted, *factors, *ctx.scales)
    of_x, of_weights, *of_factors = spread_gradients(gradients, is_wanted)
    return of_x, of_weights, grad if needs[2] else None, *[None] * 4, *of_factors


differentiate(_experts, _save, _backward)


def run_experts(
    packed: halmoe.Experts,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    addend: Tensor | None = None,
    adapters: tuple[Any, ...] = (),
) -> Tensor:
    """Through the operator if PyTorch has to see the call."""
    factors = adapters[:FACTORS]
    if not needs_operators(x, ids, weights, addend, *factors):
        return packed._packed.run((x, ids, weights, addend, None), None, adapters)
    rows, ids, weights, addend = as_batch("Experts", x, ids, weights, addend)
    keep = keeps_pre_activations(rows, weights, *factors)
    key, width = key_of(packed, x), packed._projected_width
    out = _experts(rows, weights, addend, ids, key, width, keep, *adapters)[0]
    return out.view_as(x) if x.dim() > 2 else out


class Experts(halmoe.Experts):
    """`halmoe.Experts`, differentiable once in `x`, `weights` and `addend`.

    Its own weights and biases are frozen. Autocast changes the type of `x`, and so of the result.
    """

    __slots__ = ("_shapes",)

    def __init__(self, gate_up: Weights, down: Weights, **options: Any) -> None:
        """The arguments are those of `halmoe.Experts`."""
        super().__init__(gate_up, down, **options)
        count, model, hidden = self.num_experts, self.model_width, self.expert_width
        inputs = ("gate_up",) if options.get("up") is None else ("gate_up", "up")
        shape = (count, self._projected_width // len(inputs), model)
        self._shapes = dict.fromkeys(inputs, shape) | {"down": (count, model, hidden)}

    def __call__(  # type: ignore[override]
        self,
        x: Tensor,
        expert_ids: Tensor,
        weights: Tensor,
        *,
        addend: Tensor | None = None,
        gate_up_lora: Lora | None = None,
        up_lora: Lora | None = None,
        down_lora: Lora | None = None,
    ) -> Tensor:
        """Run the layer on `x` [T, D], giving [T, D]. The arguments are those of `moe`."""
        x = autocast(as_tensor("Experts", "x", x))
        ids = as_indices("Experts", "expert_ids", expert_ids, x)
        weights = as_scores("Experts", "weights", weights, x)
        addend = as_optional_tensor("Experts", "addend", addend)
        if gate_up_lora is None and up_lora is None and down_lora is None:
            return run_experts(self, x, ids, weights, addend)
        loras = checked_loras("Experts", (gate_up_lora, up_lora, down_lora), self._shapes)
        adapters = adapter_arguments(loras)
        return run_experts(self, x, ids, weights, addend, adapters)
