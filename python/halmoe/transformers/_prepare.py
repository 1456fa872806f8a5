"""Packs the weights of a model that is already loaded."""

from __future__ import annotations

import warnings
from typing import Any, TypeVar

import torch
from transformers.utils.logging import tqdm

from halmoe._types import Precision
from halmoe.transformers import _dense, _experts
from halmoe.transformers._backend import parameter_names
from halmoe.transformers._conversion import check_values
from halmoe.transformers._errors import prefixed, refusal
from halmoe.transformers._formula import fused_options
from halmoe.transformers._frozen import is_packed
from halmoe.transformers._guards import guard
from halmoe.transformers._settings import Quantize, Settings, checked_settings
from halmoe.transformers._widths import warn_of_odd_widths

_Model = TypeVar("_Model", bound=torch.nn.Module)


def _adapted(model: torch.nn.Module) -> set[torch.nn.Module]:
    """The modules whose weights a PEFT adapter reads, and adds to, at every call."""
    wrappers: list[Any] = [module for module in model.modules() if hasattr(module, "base_layer")]
    unmerged = [wrapper for wrapper in wrappers if not getattr(wrapper, "merged", False)]
    return {module for wrapper in unmerged for module in wrapper.base_layer.modules()}


def _checked_experts(model: torch.nn.Module, settings: Settings) -> list[list[Any]]:
    """The experts modules to pack. Those whose weights are tied share one packed copy."""
    modules = _experts.experts_in(model)
    if not modules:
        raise ValueError(
            f"model is a {type(model).__name__} in which no module uses transformers' experts "
            "interface"
        )
    layers: dict[tuple[Any, ...], list[Any]] = {}
    adapted = _adapted(model)
    for name, experts in modules.items():
        if is_packed(experts):
            if settings.formats.keys() - {"dense"}:
                raise refusal("they cannot be quantised now")
            if settings.precision is not None:
                raise refusal("their precision cannot change now")
            continue
        is_adapted = experts in adapted
        why = "an adapter that is not merged wraps it" if is_adapted else _experts.obstacle(experts)
        if why:
            message = f"prepare: {type(experts).__name__} is not packed, because {why}"
            warnings.warn(message, stacklevel=3)
            continue
        with prefixed(f"{name or 'model'} cannot be packed"):
            _experts.check_parameters(experts, settings)
        weights = [id(getattr(experts, part)) for part in parameter_names(experts)]
        layers.setdefault((*weights, str(fused_options(experts))), []).append(experts)
    return list(layers.values())


def _checked_dense_layers(model: torch.nn.Module, settings: Settings) -> list[Any]:
    if "dense" in settings.formats and any(
        is_packed(module) and isinstance(module, torch.nn.Linear) for module in model.modules()
    ):
        raise refusal("they cannot be quantised now")
    layers = {
        name: m
        for name, m in _dense.dense_layers(model).items()
        if m.weight.is_cpu or m.weight.is_cuda
    }
    for name, linear in layers.items():
        with prefixed(f"{name} cannot be packed"):
            check_values(linear.weight, settings.formats.get("dense"))
    return list(layers.values())


def prepare(
    model: _Model,
    quantize: Quantize = None,
    *,
    precision: Precision | None = None,
    dense: bool = False,
    batch_invariant: bool = True,
) -> _Model:
    """Pack the experts of `model` where they are, on the CPU or on a card, and return it.

    It checks every layer, then packs one at a time and frees the originals. The packed weights are
    frozen: its `state_dict` and any other `experts_implementation` raise RuntimeError. A layer
    that cannot be packed keeps its weights, with a warning.

    `dense` also packs the other linear layers and the output head, but no router. `quantize` is a
    format that `halmoe.quantize` writes, or a dict with one for any of "gate_up", "down" and
    "dense". `precision` and `batch_invariant` are those of `halmoe.Experts`.
    """
    with prefixed("prepare"), torch.no_grad():
        settings = checked_settings(
            quantize, precision, dense=dense, batch_invariant=batch_invariant
        )
        groups = _checked_experts(model, settings)
        linears = _checked_dense_layers(model, settings) if dense else []
        warn_of_odd_widths(model, settings)
        try:
            for sharers in tqdm(groups, desc="Packing experts"):
                _experts.pack_parameters(sharers, settings)
            if linears:
                shared = _dense.shared_parameters(model)
                for linear in tqdm(linears, desc="Packing dense layers"):
                    weight = linear.weight
                    _dense.pack_parameter(linear, settings, weight.device, weight in shared)
        finally:  # An interrupted model has packed weights too.
            _dense.untie_packed_weights(model)
            guard(model)
    return model
