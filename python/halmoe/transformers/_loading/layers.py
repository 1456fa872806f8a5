"""Fills a loaded model's empty layers from the checkpoint, and packs each as it arrives."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor
from transformers.utils.logging import tqdm

from halmoe import QuantizedTensor
from halmoe.transformers import _dense, _experts
from halmoe.transformers._backend import parameter_names, projections_of
from halmoe.transformers._embedding import keep_quantized, widen_onto
from halmoe.transformers._errors import prefixed
from halmoe.transformers._frozen import is_packed
from halmoe.transformers._guards import guard
from halmoe.transformers._loading import reading
from halmoe.transformers._loading.residence import Residence
from halmoe.transformers._loading.stored import Piece
from halmoe.transformers._mapped import unmap_pages
from halmoe.transformers._settings import Settings


def _fill_experts(
    experts: Any, held: dict[str, list[Piece]], settings: Settings, placement: dict[str, Any]
) -> None:
    """`held` is by the module's own names. transformers has loaded any weight that it lacks."""
    names, dtype = parameter_names(experts)[:2], experts.down_proj.dtype
    if why := _experts.obstacle(experts):
        message = f"from_pretrained: {type(experts).__name__} is not packed, because {why}"
        warnings.warn(message, stacklevel=2)
        for name, pieces in held.items():
            setattr(
                experts, name, torch.nn.Parameter(reading.experts_parameter(pieces, experts, dtype))
            )
        return
    (gate, *up), (down,) = (
        reading.read_halves(held[name], experts, dtype) if name in held else [loaded.detach()]
        for name, loaded in zip(names, projections_of(experts)[:2], strict=True)
    )
    _experts.pack_weights([experts], settings, placement, gate, down, *up)


def _fill_linear(linear: Any, piece: Piece, settings: Settings, device: torch.device) -> None:
    stored, dtype = piece.stored, linear.weight.dtype
    is_quantized = stored.is_quantized and not stored.lacking_format
    if settings.dense and _dense.gains_from_packing(linear, settings, device, is_quantized):
        input_order = None if stored.columns is None else stored.columns.argsort()
        _dense.pack_weight(
            linear, settings, device, reading.read_weight(stored, dtype), input_order
        )
    else:
        linear.weight = torch.nn.Parameter(reading.plain_parameter(stored, dtype).to(device, dtype))


def _fill_embedding(embedding: Any, piece: Piece, settings: Settings, device: torch.device) -> None:
    table: Any = piece.stored.read()
    if device.type != "cpu":
        widen_onto(embedding, table, device)
        return
    if settings.pack:  # Then nothing keeps the file mapped.
        table = QuantizedTensor(table.data.clone(), table.format, table.shape)
    keep_quantized(embedding, table)


def _placement_of(name: str, device: torch.device, residence: Residence | None) -> dict[str, Any]:
    if residence is None or residence.kind == "cpu":
        return {}
    return {"device": device, "cache_slots": (residence.slots or {}).get(name)}


def fill_layers(
    model: Any,
    held: dict[str, list[Piece]],
    settings: Settings,
    device: torch.device,
    residence: Residence | None,
) -> None:
    """`residence` is for a CUDA device."""
    by_module: dict[str, dict[str, list[Piece]]] = {name: {} for name in _experts.experts_in(model)}
    by_module |= {name: {} for name in _dense.dense_layers(model) if settings.dense}
    for parameter, pieces in held.items():
        name, _, own_name = parameter.rpartition(".")
        by_module.setdefault(name, {})[own_name] = pieces
    shared: set[Tensor] = _dense.shared_parameters(model)

    for name, own in tqdm(by_module.items(), desc="Packing layers"):
        module = model.get_submodule(name)
        with prefixed(name):
            if isinstance(module, torch.nn.Embedding):
                _fill_embedding(module, own["weight"][0], settings, device)
            elif not isinstance(module, torch.nn.Linear):
                _fill_experts(module, own, settings, _placement_of(name, device, residence))
            elif own:
                _fill_linear(module, own["weight"][0], settings, device)
            else:
                _dense.pack_parameter(module, settings, device, module.weight in shared)
        unmap_pages(plane for pieces in own.values() for p in pieces for plane in p.stored.planes)
    for head, embedding in model.all_tied_weights_keys.items():
        if head in held and held[head] is held.get(embedding):
            first, second = (model.get_submodule(n.rpartition(".")[0]) for n in (head, embedding))
            if is_packed(second):
                first._halmoe_ties, second._halmoe_ties = (second,), (first,)
    _dense.untie_packed_weights(model)
    guard(model)
