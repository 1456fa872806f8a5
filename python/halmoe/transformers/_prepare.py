"""Swaps a model's expert weights for packed ones, and guards what they can no longer do."""

from __future__ import annotations

import warnings
from typing import Any, TypeVar, get_args

import torch
from transformers.utils.logging import tqdm

import halmoe
from halmoe._types import WrittenFormat
from halmoe.transformers._backend import parameter_names, projections_of
from halmoe.transformers._formula import fused_options
from halmoe.transformers._mapped import page_out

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
    if fused_options(experts) != experts._halmoe_options:
        raise _refusal("their activation cannot change")


def _is_experts(module: torch.nn.Module) -> bool:
    """transformers' `use_experts_implementation` leaves these attributes."""
    return all(hasattr(module, name) for name in ("has_gate", "is_transposed", "_apply_gate"))


def _obstacle(experts: Any) -> str | None:
    """Why the module has to keep its weights."""
    for name in parameter_names(experts):
        weight = experts._parameters.get(name)
        if type(weight) is not torch.nn.Parameter or weight.dtype not in _FLOATS:
            return f"{name} is not a plain float32, float16 or bfloat16 parameter"
        if weight.device.type != "cpu":
            return f"{name} is on the device {weight.device}"
    return None if fused_options(experts) else "it has a function of its own to run"


def _check_widths(experts: Any, format: str) -> None:
    _, model_width, expert_width = projections_of(experts).down.shape
    if model_width % _BLOCK or expert_width % _BLOCK:
        raise ValueError(
            f"prepare: {type(experts).__name__} has the widths {model_width} and {expert_width}, "
            f"but {format} needs multiples of {_BLOCK}"
        )


def _pack(sharers: list[Any], format: WrittenFormat | None, int8_activations: bool) -> None:
    options = fused_options(sharers[0]) or {}
    originals = projections_of(sharers[0])
    weights = originals._asdict()
    if format is not None:
        weights |= {name: halmoe.quantize(weights[name], format) for name in ("gate_up", "down")}
    packed = halmoe.Experts(**weights, **options, int8_activations=int8_activations)
    page_out(originals.gate_up)
    page_out(originals.down)
    for experts in sharers:
        experts._halmoe_packed, experts._halmoe_options = packed, options
        experts.config._experts_implementation = "halmoe"
        experts.register_state_dict_pre_hook(_refuse_saving)
        experts.register_load_state_dict_pre_hook(_refuse_loading)
        experts.register_forward_pre_hook(_refuse_other_formulas)
        for name in parameter_names(experts):
            delattr(experts, name)


def prepare(
    model: _Model, quantize: WrittenFormat | None = None, *, int8_activations: bool = False
) -> _Model:
    """Pack the experts of `model` for inference on the CPU, in place, and return it.

    It packs one layer at a time and frees the originals. Saving the model, a backward pass through
    its experts, and any other `experts_implementation` then raise RuntimeError. A layer that cannot
    be packed keeps its weights, with a warning. `quantize` is "q8_0", "q4_0" or "mxfp4", and
    `int8_activations` is that of `halmoe.Experts`.
    """
    formats = (None, *get_args(WrittenFormat))
    if quantize not in formats:
        raise ValueError(f"prepare: quantize is {quantize!r}, but must be one of {formats}")
    modules: list[Any] = [module for module in model.modules() if _is_experts(module)]
    if not modules:
        raise ValueError(
            f"prepare: model is a {type(model).__name__} in which no module uses transformers' "
            "experts interface"
        )

    # Modules whose weights are tied share one packed copy.
    layers: dict[tuple[Any, ...], list[Any]] = {}
    for experts in modules:
        if hasattr(experts, "_halmoe_packed"):
            if quantize is not None:
                raise _refusal("they cannot be quantised now")
            continue
        if obstacle := _obstacle(experts):
            message = f"prepare: {type(experts).__name__} is not packed, because {obstacle}"
            warnings.warn(message, stacklevel=2)
            continue
        if quantize is not None:
            _check_widths(experts, quantize)
        weights = [id(getattr(experts, name)) for name in parameter_names(experts)]
        layers.setdefault((*weights, str(fused_options(experts))), []).append(experts)

    with torch.no_grad():
        for sharers in tqdm(layers.values(), desc="Packing experts"):
            _pack(sharers, quantize, int8_activations)
    return model
