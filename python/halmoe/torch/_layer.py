"""The fused expert layer. Beyond its inputs, it keeps the pre-activations alone."""

from __future__ import annotations

from typing import Any, get_args

import torch
from torch import Tensor

from halmoe import _native
from halmoe._types import Activation, Gating, Precision
from halmoe.torch._arguments import (
    as_indices,
    as_optional_tensor,
    as_rows,
    as_scores,
    as_tensor,
    autocast,
    token_axes,
)
from halmoe.torch._frozen import AnyWeights, as_weights, is_frozen, resolved
from halmoe.torch._lora import ADAPTER_SCHEMA, FACTORS, Lora, adapter_arguments, checked_loras
from halmoe.torch._lora_in_steps import run_in_steps
from halmoe.torch._modes import needs_gradient
from halmoe.torch._operator import (
    Gradients,
    differentiate,
    fake,
    new_gradients,
    operator,
    spread_gradients,
)
from halmoe.torch._options import choice, optional_number

#: The differentiable tensors lead both operators' arguments. The options and adapters end them.
_INPUTS = (
    "Tensor x, Tensor weights, Tensor gate_up, Tensor down, Tensor? up, Tensor? gate_up_bias, "
    "Tensor? down_bias"
)
#: `frozen_width` is H, where `down` is a key and so does not show it.
_OPTIONS = (
    "str gating, str activation, float? alpha, float? limit, str? precision=None, "
    f"SymInt frozen_width=0, {ADAPTER_SCHEMA}"
)
_DIFFERENTIABLE = _INPUTS.count("Tensor")
#: Among `_OPTIONS`, and among the arguments of `moe`.
_FIRST_FACTOR = 6
_FIRST_FACTOR_OF_MOE = _DIFFERENTIABLE + 3 + _FIRST_FACTOR
_GATINGS, _ACTIVATIONS, _PRECISIONS = get_args(Gating), get_args(Activation), get_args(Precision)


def _split(arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    return arguments[:_DIFFERENTIABLE], arguments[_DIFFERENTIABLE:]


def new_pre_activations(x: Tensor, ids: Tensor, projected_width: int, keep: bool) -> Tensor:
    # A pre-activation may overflow float16 where the result and its gradients do not.
    dtype = torch.float32 if x.dtype == torch.float16 else x.dtype
    return x.new_empty((ids.numel() if keep else 0, projected_width), dtype=dtype)


def keeps_pre_activations(x: Tensor, *others: Tensor | None) -> bool:
    # TorchScript checks that a second trace, under no_grad, gives the same graph.
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined]
    return needs_gradient(x, *others) and not is_traced


def as_batch(
    operation: str, x: Tensor, ids: Tensor, weights: Tensor, addend: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """The same four, with their token axes merged into one."""
    addend_shape = () if addend is None else addend.shape
    token_axes(
        operation, x=x.shape, expert_ids=ids.shape, weights=weights.shape, addend=addend_shape
    )
    return as_rows(x), as_rows(ids), as_rows(weights), None if addend is None else as_rows(addend)


def _new_pre_activations(arguments: tuple[Any, ...]) -> Tensor:
    (x, _, _, down, *_), (ids, _, keep, gating, *options) = _split(arguments)
    # The dispatcher leaves out the last arguments where they have their default values.
    frozen_width = options[4] if len(options) > 4 else 0
    expert_width = down.shape[2] if down.dim() == 3 else frozen_width
    return new_pre_activations(x, ids, expert_width * (1 if gating == "none" else 2), keep)


def _new_gradients(arguments: tuple[Any, ...]) -> Gradients:
    """Of the leading tensors, and then of the factors."""
    inputs, (is_wanted, _, _, _, *options) = _split(arguments)
    inputs = (*inputs, *options[_FIRST_FACTOR:][:FACTORS])
    return new_gradients(inputs, is_wanted[: len(inputs)])


def _native_layer(parameters: list[Any], options: list[Any]) -> tuple[Any, ...]:
    matrices, biases = parameters[:3], parameters[3:]
    return *map(resolved, matrices), *biases, *options[:5]


@operator(
    "moe",
    f"({_INPUTS}, Tensor expert_ids, Tensor? addend, bool keep, {_OPTIONS}) -> (Tensor, Tensor)",
)
def _moe(*arguments: Any) -> tuple[Tensor, Tensor]:
    """The result, and the pre-activations, which have no rows unless `keep`."""
    (x, weights, *parameters), (ids, addend, keep, *options) = _split(arguments)
    kept = _new_pre_activations(arguments)
    layer, adapters = _native_layer(parameters, options), tuple(options[_FIRST_FACTOR:])
    batch = (x, ids, weights, addend, None)
    return _native.moe(layer, batch, kept if keep else None, adapters), kept


@fake(_moe)
def _(*arguments: Any) -> tuple[Tensor, Tensor]:
    x = arguments[0]
    return x.new_empty(x.shape), _new_pre_activations(arguments)


@operator(
    "moe_backward",
    f"({_INPUTS}, bool[] is_wanted, Tensor expert_ids, Tensor pre_activations, "
    f"Tensor grad, {_OPTIONS}) -> Tensor[]",
)
def _moe_backward(*arguments: Any) -> list[Tensor]:
    """The wanted gradients, each in its input's layout."""
    (x, weights, *parameters), (_, ids, kept, grad, *options) = _split(arguments)
    if kept.shape[0] != ids.numel():
        # The forward pass saw no need of a gradient: vmap hid it, or it was traced under no_grad.
        kept = _moe(x, weights, *parameters, ids, None, True, *options)[1]
    gradients = _new_gradients(arguments)
    layer, adapters = _native_layer(parameters, options), tuple(options[_FIRST_FACTOR:])
    of_inputs, of_factors = _split(gradients)
    _native.moe_backward(layer, (x, ids, weights, kept, grad), of_inputs, adapters, of_factors)
    return [gradient for gradient in gradients if gradient is not None]


@fake(_moe_backward)
def _(*arguments: Any) -> list[Tensor]:
    return [gradient for gradient in _new_gradients(arguments) if gradient is not None]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _, (_, _, _, *options) = _split(inputs)
    ctx.options, adapters = options[:_FIRST_FACTOR], options[_FIRST_FACTOR:]
    ctx.save_for_backward(*inputs[: _DIFFERENTIABLE + 1], output[1], *adapters[:FACTORS])
    ctx.scales = adapters[FACTORS:]
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor) -> Gradients:
    inputs, (expert_ids, kept, *factors) = _split(ctx.saved_tensors)
    needs = ctx.needs_input_grad
    is_wanted = [*needs[:_DIFFERENTIABLE], *needs[_FIRST_FACTOR_OF_MOE:][: len(factors)]]
    gradients = []
    if any(is_wanted):
        options = (*ctx.options, *factors, *ctx.scales)
        gradients = _moe_backward(*inputs, is_wanted, expert_ids, kept, grad, *options)
    of_inputs, of_factors = _split(spread_gradients(gradients, is_wanted))
    of_addend = grad if needs[_DIFFERENTIABLE + 1] else None
    return *of_inputs, None, of_addend, None, *[None] * len(ctx.options), *of_factors


differentiate(_moe, _save, _backward)


def moe(
    x: Tensor,
    expert_ids: Tensor,
    weights: Tensor,
    gate_up: AnyWeights,
    down: AnyWeights,
    *,
    up: AnyWeights | None = None,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    gating: Gating = "concat",
    activation: Activation = "silu",
    alpha: float | None = None,
    limit: float | None = None,
    precision: Precision | None = None,
    addend: Tensor | None = None,
    gate_up_lora: Lora | None = None,
    up_lora: Lora | None = None,
    down_lora: Lora | None = None,
) -> Tensor:
    """`halmoe.moe`, differentiable once in every float tensor.

    Only the gradients that are required are computed. They flow through quantised and packed
    weights, which are frozen. Autocast changes the type of `x`, and so of the result; the experts
    are read as they are, but for training on CUDA.

    With an adapter `(a, b)` of [E, r, K] and [E, N, r], expert e's matrix acts as
    `w[e] + b[e] @ a[e]`, which is never formed.
    """
    x = autocast(as_tensor("moe", "x", x))
    ids = as_indices("moe", "expert_ids", expert_ids, x)
    weights = as_scores("moe", "weights", weights, x)
    addend = as_optional_tensor("moe", "addend", addend)
    rows, ids, weights, addend = as_batch("moe", x, ids, weights, addend)
    matrices = {"gate_up": gate_up, "down": down} | ({} if up is None else {"up": up})
    operands, shapes = {}, {}
    for name, matrix in matrices.items():
        operands[name], shapes[name] = as_weights("moe", name, matrix, x)
    adapters: tuple[Any, ...] = ()
    if gate_up_lora is not None or up_lora is not None or down_lora is not None:
        loras = checked_loras("moe", (gate_up_lora, up_lora, down_lora), shapes)
        if x.is_cuda:
            layer: dict[str, Any] = {"up": None, "precision": precision} | matrices
            layer |= {"gate_up_bias": gate_up_bias, "down_bias": down_bias, "gating": gating}
            layer |= {"activation": activation, "alpha": alpha, "limit": limit}
            with torch.no_grad():  # The fused layer checks that these fit each other.
                moe(rows[:0], ids[:0], weights[:0], **layer)
            return run_in_steps(layer, loras, rows, ids, weights, addend).view_as(x)
        adapters = adapter_arguments(loras)
    parameters: tuple[Any, ...] = (
        operands["gate_up"],
        operands["down"],
        operands.get("up"),
        as_optional_tensor("moe", "gate_up_bias", gate_up_bias),
        as_optional_tensor("moe", "down_bias", down_bias),
    )
    options = (
        choice("moe", "gating", gating, _GATINGS),
        choice("moe", "activation", activation, _ACTIVATIONS),
        optional_number("moe", "alpha", alpha),
        optional_number("moe", "limit", limit),
        None if precision is None else choice("moe", "precision", precision, _PRECISIONS),
    )
    keep = keeps_pre_activations(rows, weights, *parameters, *adapters[:FACTORS])
    if keep and x.is_cuda and precision != "float32":
        # Tensor cores need one type. In training, the casts cost less than they save.
        parameters = (*(m if m is None else autocast(m) for m in parameters[:3]), *parameters[3:])
    frozen_width = shapes["down"][-1] if is_frozen(down) else 0
    out = _moe(rows, weights, *parameters, ids, addend, keep, *options, frozen_width, *adapters)[0]
    return out.view_as(x) if x.dim() > 2 else out
