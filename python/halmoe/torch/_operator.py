"""Registers a function as a PyTorch operator that every transform and tracer can follow.

`torch.library.custom_op` is not enough: `torch.func.grad` refuses its operators, and forward mode
silently drops their tangents. Here the derivatives are part of the operator, as they are for
PyTorch's own, so they also hold in a graph that was traced or exported.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

Operator: TypeAlias = Any
Gradients: TypeAlias = tuple[Tensor | None, ...]

_LIBRARY = torch.library.Library("halmoe", "FRAGMENT")


class _Derivatives(NamedTuple):
    save: Callable[..., None]
    backward: Callable[..., Gradients]
    is_bilinear: bool


_DERIVATIVES: dict[Operator, _Derivatives] = {}


def aligned(value: Any) -> Any:
    """A copy of a tensor whose address is no multiple of its element, as in some mapped files."""
    is_dense = isinstance(value, Tensor) and value.layout is torch.strided
    return value.clone() if is_dense and value.data_ptr() % value.element_size() else value


def _tensors_in(arguments: Sequence[Any]) -> Iterator[Tensor]:
    for argument in arguments:
        if isinstance(argument, Tensor):
            yield argument
        elif isinstance(argument, list):
            yield from _tensors_in(argument)


def _in_modes(modes: tuple[bool, bool], function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function with reverse mode and forward mode on or off."""
    if modes == (torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()):
        return function(*arguments)
    with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):
        return function(*arguments)


def _tangent_of_bilinear(op: Operator, ctx: Any, tangents: Sequence[Tensor | None]) -> Tensor:
    # Autograd turns forward mode off here, which would lose the tangent of an outer jvp.
    with forward_ad._set_fwd_grad_enabled(True):
        operands: list[Any] = [
            t if t is None else torch._unpack_dual(t, 0)[0] for t in ctx.saved_tensors
        ]
        left, right = operands
        of_left, of_right = tangents[:2]
        terms = [] if of_left is None else [op(of_left.to(left.dtype), right, *ctx.constants)]
        if of_right is not None:
            terms.append(op(left, of_right.to(right.dtype), *ctx.constants))
        return functools.reduce(torch.add, terms)


def _refused_gradients(ctx: Any, grads: Sequence[Tensor | None], reason: str) -> Gradients:
    grad = next((grad for grad in grads if grad is not None), None)
    return tuple(
        _refuse(grad, *form, reason) if is_needed and grad is not None else None
        for form, is_needed in zip(ctx.forms, ctx.needs_input_grad, strict=True)
    )


def _autograd_kernel(name: str, op: Operator) -> Callable[..., Any]:
    """Records one level of differentiation. `torch.func` calls it once for each of its levels."""

    def forward(ctx: Any, *inputs: Any) -> Any:
        *arguments, run_below = inputs
        output = run_below(arguments)
        if rules := _DERIVATIVES.get(op):
            rules.save(ctx, tuple(arguments), output)
            if rules.is_bilinear:
                ctx.save_for_forward(*arguments[:2])
                ctx.constants = arguments[2:]
        else:
            ctx.forms = [(t.shape, t.dtype) if isinstance(t, Tensor) else None for t in inputs]
        ctx.set_materialize_grads(False)
        return tuple(output) if isinstance(output, list) else output

    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        if op not in _DERIVATIVES:
            reason = f"halmoe.torch: {name} has no autograd formula, so no second derivative"
            return _refused_gradients(ctx, grads, reason)
        leading = () if grads[0] is None else _DERIVATIVES[op].backward(ctx, grads[0])
        return *leading, *[None] * (len(ctx.needs_input_grad) - len(leading))

    def jvp(ctx: Any, *tangents: Tensor | None) -> Tensor:
        if op not in _DERIVATIVES or not _DERIVATIVES[op].is_bilinear:
            raise NotImplementedError(
                f"halmoe.torch: {name} has no forward-mode derivative (jvp, or dual tensors); "
                "use reverse mode"
            )
        return _tangent_of_bilinear(op, ctx, tangents)

    methods = {method.__name__: staticmethod(method) for method in (forward, backward, jvp)}
    function: Any = type(f"halmoe_{name}", (torch.autograd.function._SingleLevelFunction,), methods)
    returns_list = isinstance(op._schema.returns[0].type, torch.ListType)

    def kernel(keys: Any, *arguments: Any) -> Any:
        def run_below(arguments: Sequence[Any]) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & torch._C._after_autograd_keyset, *arguments)

        if torch._C._are_functorch_transforms_active():
            # A Function turns both modes off, but the outer levels of a transform need them.
            modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()
            with enable_single_level_autograd_function():
                output = function.apply(*arguments, functools.partial(_in_modes, modes, run_below))
        else:
            output = function.apply(*arguments, run_below)
        return list(output) if returns_list else output

    return kernel


def _map_in_turn(op: Operator, info: Any, axes: Sequence[Any], *arguments: Any) -> Any:
    """The rule for `vmap`: one call for each entry, since each may route in its own way."""
    if info.batch_size == 0:
        raise ValueError(f"halmoe.torch: vmap of {op} needs a batch of at least one entry")

    def entry(argument: Any, axis: Any, position: int) -> Any:
        if isinstance(argument, list) and axis is not None:
            return [entry(*pair, position) for pair in zip(argument, axis, strict=True)]
        return argument if axis is None else argument.select(axis, position)

    results = [op(*entry(list(arguments), axes, position)) for position in range(info.batch_size)]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return type(results[0])(torch.stack(column) for column in zip(*results, strict=True)), 0


def operator(name: str, schema: str = "") -> Callable[[Callable[..., Any]], Operator]:
    """Makes a function `torch.ops.halmoe.<name>`. Without a schema, its annotations give one."""

    def register(function: Callable[..., Any]) -> Operator:
        def run(*arguments: Any) -> Any:
            return _in_modes((False, False), function, *map(aligned, arguments))

        signature = schema or torch.library.infer_schema(function, mutates_args=())
        _LIBRARY.define(name + signature, tags=[torch.Tag.pt2_compliant_tag])
        op = getattr(torch.ops.halmoe, name).default
        # torch.compile must not follow Python that runs inside the dispatcher.
        _LIBRARY.impl(name, _disable_dynamo(run), "CompositeExplicitAutograd")
        recording = _disable_dynamo(_autograd_kernel(name, op))
        _LIBRARY.impl(name, recording, "Autograd", with_keyset=True)
        torch.library.register_vmap(op, functools.partial(_map_in_turn, op), lib=_LIBRARY)
        return op

    return register


def fake(op: Operator) -> Callable[[Callable[..., Any]], None]:
    """Registers the function that gives an operator's shapes, for fake and meta tensors."""

    def register(shapes: Callable[..., Any]) -> None:
        def checked(*arguments: Any) -> Any:
            # One meta tensor sends a call here, whose result would then be uninitialised.
            devices = sorted({str(tensor.device) for tensor in _tensors_in(arguments)})
            if len(devices) > 1:
                raise ValueError(
                    f"{op._opname}: the tensors are on {' and '.join(devices)}, "
                    "but must be on one device"
                )
            return shapes(*arguments)

        torch.library.register_fake(op, checked, lib=_LIBRARY)

    return register


def differentiate(
    op: Operator,
    save: Callable[..., None],
    backward: Callable[..., Gradients],
    *,
    is_bilinear: bool = False,
) -> None:
    """Gives an operator its derivatives. Only its first result carries a gradient.

    `save(ctx, inputs, output)` keeps what `backward(ctx, grad)` needs, which returns the gradients
    of the leading inputs. Being linear in each of its first two inputs gives it forward mode too.
    """
    _DERIVATIVES[op] = _Derivatives(save, backward, is_bilinear)


def new_gradients(inputs: Sequence[Any], is_wanted: Sequence[bool]) -> Gradients:
    """For each wanted gradient, an empty tensor in its input's layout."""
    pairs = zip(inputs, is_wanted, strict=True)
    return tuple(torch.empty_like(tensor) if wanted else None for tensor, wanted in pairs)


def spread_gradients(gradients: Sequence[Tensor], is_wanted: Sequence[bool]) -> Gradients:
    """An operator returns the wanted gradients alone. This puts None in the others' places."""
    remaining = iter(gradients)
    return tuple(next(remaining, None) if wanted else None for wanted in is_wanted)


@operator("refuse")
def _refuse(grad: Tensor, shape: Sequence[int], dtype: torch.dtype, reason: str) -> Tensor:
    """An operator, because torch.compile traces a backward pass that may never run."""
    raise RuntimeError(reason)


@fake(_refuse)
def _(grad: Tensor, shape: Sequence[int], dtype: torch.dtype, reason: str) -> Tensor:
    return grad.new_empty(shape, dtype=dtype)
