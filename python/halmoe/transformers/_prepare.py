"""Swaps a model's expert weights for packed ones, and guards what they can no longer do."""

from __future__ import annotations

import warnings
from typing import Any, TypeVar, get_args

import numpy as np
import torch
from transformers.utils.logging import tqdm

import halmoe
from halmoe._types import Precision, WrittenFormat
from halmoe.torch._operator import aligned
from halmoe.transformers._backend import parameter_names, projections_of
from halmoe.transformers._formula import fused_options
from halmoe.transformers._mapped import page_out
from halmoe.transformers._packed import Key

_Model = TypeVar("_Model", bound=torch.nn.Module)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_BLOCK = 32


def _refusal(consequence: str) -> RuntimeError:
    return RuntimeError(
        f"halmoe: prepare() replaced this model's expert weights with packed ones, so "
        f"{consequence}. Load the model again and do not prepare it."
    )


def _refuse_saving(experts: Any, prefix: str, keep_vars: bool) -> None:
    raise _refusal("a checkpoint or state_dict would lack them")


def _refuse_loading(experts: Any, state: dict[str, Any], prefix: str, *unused: Any) -> None:
    if any(prefix + name in state for name in parameter_names(experts)):
        raise _refusal("new ones cannot be loaded")


def _refuse_other_formulas(experts: Any, arguments: Any) -> None:
    if experts.config._experts_implementation != "halmoe":
        raise _refusal(f"{experts.config._experts_implementation!r} cannot run them")
    if fused_options(experts, has_backward=False) != experts._halmoe_options:
        raise _refusal("their activation cannot change, or run a hook")


def _is_experts(module: torch.nn.Module) -> bool:
    """transformers' `use_experts_implementation` leaves these attributes."""
    return all(hasattr(module, name) for name in ("has_gate", "is_transposed", "_apply_gate"))


def _adapted(model: torch.nn.Module) -> set[torch.nn.Module]:
    """The modules whose weights a PEFT adapter reads, and adds to, at every call."""
    wrappers: list[Any] = [module for module in model.modules() if hasattr(module, "base_layer")]
    unmerged = [wrapper for wrapper in wrappers if not getattr(wrapper, "merged", False)]
    return {module for wrapper in unmerged for module in wrapper.base_layer.modules()}


def _obstacle(experts: Any, is_adapted: bool) -> str | None:
    """Why the module has to keep its weights."""
    if is_adapted:
        return "an adapter that is not merged wraps it"
    for name in parameter_names(experts):
        weight = experts._parameters.get(name)
        if weight is not None and type(weight) is not torch.nn.Parameter:
            return f"{name} is a {type(weight).__name__}, not a plain parameter"
        if weight is None or weight.dtype not in _FLOATS:
            return f"{name} is not a plain float32, float16 or bfloat16 parameter"
        if weight.device.type != "cpu":
            return f"{name} is on the device {weight.device}"
    return None if fused_options(experts) else "it has a function or a hook of its own to run"


def _check_widths(experts: Any, format: str) -> None:
    _, model_width, expert_width = projections_of(experts).down.shape
    if model_width % _BLOCK or expert_width % _BLOCK:
        raise ValueError(
            f"{type(experts).__name__} has the widths {model_width} and {expert_width}, "
            f"but {format} needs multiples of {_BLOCK}"
        )


def _check_values(weight: torch.Tensor, format: WrittenFormat) -> None:
    """A format that takes a weight's two extremes takes all of it. NaN counts as both."""
    if weight.numel() > 0:
        extremes = torch.stack([weight.amin(), weight.amax()])
        page_out(weight)
        halmoe.quantize(extremes[:, None].expand(2, weight.shape[-1]), format)


def _check(name: str, experts: Any, format: WrittenFormat | None) -> None:
    """Raises what packing the module would, without the memory that packing takes."""
    layer = projections_of(experts)
    shapes: dict[str, Any] = {
        part: None if weight is None else weight.new_zeros(()).expand(weight.shape)
        for part, weight in layer._asdict().items()
    }
    no_tokens = np.empty((0, layer.gate_up.shape[-1]), np.float32)
    no_ids, no_weights = np.empty((0, 0), np.int32), np.empty((0, 0), np.float32)
    try:
        halmoe.moe(no_tokens, no_ids, no_weights, **shapes, **(fused_options(experts) or {}))
        if format is not None:
            _check_widths(experts, format)
            _check_values(layer.gate_up, format)
            _check_values(layer.down, format)
    except ValueError as error:
        raise ValueError(f"prepare: {name or 'model'} cannot be packed: {error}") from None


def _pack(sharers: list[Any], format: WrittenFormat | None, rounding: dict[str, Any]) -> None:
    options = fused_options(sharers[0]) or {}
    originals = projections_of(sharers[0])
    weights = originals._asdict()
    if format is not None:
        # Experts packs from any address, but quantize does not read from an odd one.
        for name in ("gate_up", "down"):
            weights[name] = halmoe.quantize(aligned(weights[name]), format)
    packed = halmoe.Experts(**weights, **options, **rounding)
    page_out(originals.gate_up)
    page_out(originals.down)
    key = Key(packed)
    for experts in sharers:
        experts._halmoe_key, experts._halmoe_count = key, packed.num_experts
        experts._halmoe_packed, experts._halmoe_options = packed, options
        experts.config._experts_implementation = "halmoe"
        experts.register_state_dict_pre_hook(_refuse_saving)
        experts.register_load_state_dict_pre_hook(_refuse_loading)
        experts.register_forward_pre_hook(_refuse_other_formulas)
        for name in parameter_names(experts):
            delattr(experts, name)


def prepare(
    model: _Model,
    quantize: WrittenFormat | None = None,
    *,
    precision: Precision | None = None,
    int8_activations: bool = False,
) -> _Model:
    """Pack the experts of `model` for inference on the CPU, in place, and return it.

    It checks every layer, then packs one at a time and frees the originals. Saving the model, a
    backward pass through its experts, and any other `experts_implementation` then raise
    RuntimeError. A layer that cannot be packed keeps its weights, with a warning. `quantize` is
    "q8_0", "q4_0" or "mxfp4". `precision` and `int8_activations` are those of `halmoe.Experts`.
    """
    formats = (None, *get_args(WrittenFormat))
    if quantize not in formats:
        raise ValueError(f"prepare: quantize is {quantize!r}, but must be one of {formats}")
    precisions = (None, *get_args(Precision))
    if precision not in precisions:
        raise ValueError(f"prepare: precision is {precision!r}, but must be one of {precisions}")
    if precision is not None and int8_activations:
        raise ValueError("prepare: give precision or int8_activations, not both")
    rounding = {"precision": precision, "int8_activations": int8_activations}
    modules: dict[str, Any] = {name: m for name, m in model.named_modules() if _is_experts(m)}
    if not modules:
        raise ValueError(
            f"prepare: model is a {type(model).__name__} in which no module uses transformers' "
            "experts interface"
        )

    # Modules whose weights are tied share one packed copy.
    layers: dict[tuple[Any, ...], list[Any]] = {}
    adapted = _adapted(model)
    for name, experts in modules.items():
        if hasattr(experts, "_halmoe_packed"):
            if quantize is not None:
                raise _refusal("they cannot be quantised now")
            if precision is not None:
                raise _refusal("their precision cannot change now")
            continue
        if obstacle := _obstacle(experts, experts in adapted):
            message = f"prepare: {type(experts).__name__} is not packed, because {obstacle}"
            warnings.warn(message, stacklevel=2)
            continue
        with torch.no_grad():
            _check(name, experts, quantize)
        weights = [id(getattr(experts, part)) for part in parameter_names(experts)]
        layers.setdefault((*weights, str(fused_options(experts))), []).append(experts)

    with torch.no_grad():
        for sharers in tqdm(layers.values(), desc="Packing experts"):
            _pack(sharers, quantize, rounding)
    return model
