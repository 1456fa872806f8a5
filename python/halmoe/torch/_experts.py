"""The layer on packed weights, which are frozen."""

from __future__ import annotations

import contextlib
from typing import Any

from torch import Tensor

import halmoe
from halmoe import _native
from halmoe._types import Weights
from halmoe.torch._arguments import as_indices, as_optional_tensor, as_scores, as_tensor, autocast
from halmoe.torch._frozen import key_of, resolved
from halmoe.torch._layer import as_batch, keeps_pre_activations, new_pre_activations
from halmoe.torch._lora import (
    Adapters,
    Lora,
    is_for_a_card,
    kept_for_adapters,
    run_adapted,
    with_lent_weights,
    with_packed_weights,
)
from halmoe.torch._modes import needs_operators
from halmoe.torch._operator import (
    Gradients,
    differentiate,
    fake,
    new_gradients,
    operator,
    spread_gradients,
)


@operator("experts")
def _experts(
    x: Tensor,
    weights: Tensor,
    addend: Tensor | None,
    ids: Tensor,
    key: Tensor,
    projected_width: int,
    keep: bool,
) -> tuple[Tensor, Tensor]:
    """The result, and the pre-activations, which have no rows unless `keep`."""
    kept = new_pre_activations(x, ids, projected_width, keep)
    batch = (x, ids, weights, addend, None)
    return resolved(key)._packed.run(batch, kept if keep else None), kept


@fake(_experts)
def _(x: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    _, _, ids, _, projected_width, keep = others
    return x.new_empty(x.shape), new_pre_activations(x, ids, projected_width, keep)


@operator("experts_backward")
def _experts_backward(
    x: Tensor,
    weights: Tensor,
    ids: Tensor,
    key: Tensor,
    kept: Tensor,
    grad: Tensor,
    is_wanted: list[bool],
) -> list[Tensor]:
    if kept.shape[0] != ids.numel():
        # The forward pass saw no need of a gradient: vmap hid it, or it was traced under no_grad.
        kept = _experts(x, weights, None, ids, key, kept.shape[1], True)[1]
    gradients = new_gradients((x, weights), is_wanted)
    _native.experts_backward(resolved(key)._packed, (x, ids, weights, kept, grad), gradients)
    return [gradient for gradient in gradients if gradient is not None]


@fake(_experts_backward)
def _(*arguments: Any) -> list[Tensor]:
    gradients = new_gradients(arguments[:2], arguments[-1])
    return [gradient for gradient in gradients if gradient is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weights, _, ids, key, *_ = inputs
    ctx.save_for_backward(x, weights, ids, key, output[1])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    *is_wanted, wants_addend = ctx.needs_input_grad[:3]
    gradients = _experts_backward(*ctx.saved_tensors, grad, is_wanted) if any(is_wanted) else []
    return *spread_gradients(gradients, is_wanted), grad if wants_addend else None


differentiate(_experts, _save, _backward)


def run_experts(
    packed: halmoe.Experts, x: Tensor, ids: Tensor, weights: Tensor, addend: Tensor | None = None
) -> Tensor:
    """Through the operator if PyTorch has to see the call."""
    if not needs_operators(x, ids, weights, addend):
        return packed._packed.run((x, ids, weights, addend, None), None)
    rows, ids, weights, addend = as_batch("Experts", x, ids, weights, addend)
    keep = keeps_pre_activations(rows, weights)
    out = _experts(rows, weights, addend, ids, key_of(packed, x), packed._projected_width, keep)[0]
    return out.view_as(x) if x.dim() > 2 else out


class Experts(halmoe.Experts):
    """`halmoe.Experts`, differentiable once in `x`, `weights` and `addend`.

    Its own weights and biases are frozen. Autocast changes the type of `x`, and so of the result.
    """

    __slots__ = ("_layer",)

    def __init__(self, gate_up: Weights, down: Weights, **options: Any) -> None:
        """The arguments are those of `halmoe.Experts`."""
        layer: dict[str, Any] = {"gate_up": gate_up, "down": down} | options
        if is_for_a_card(layer):
            super().__init__(**layer)
            layer = with_lent_weights(layer, self)
        else:
            with contextlib.suppress(TypeError, ValueError):  # `Experts` names the argument.
                layer = with_packed_weights(layer)
            super().__init__(**layer)
        self._layer: Any = kept_for_adapters(layer)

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
        batch = as_batch("Experts", x, ids, weights, addend)
        adapters = Adapters(gate_up_lora, up_lora, down_lora)
        return run_adapted("Experts", self._layer, adapters, *batch).view_as(x)
