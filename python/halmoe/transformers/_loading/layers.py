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
from halmoe.transformers._embedding import keep_quantized
from halmoe.transformers._errors import prefixed
from halmoe.transformers._guards import guard
from halmoe.transformers._loading import reading
from halmoe.transformers._loading.stored import Piece
from halmoe.transformers._mapped import unmap_pages
from halmoe.transformers._settings import Settings


def _fill_experts(experts: Any, held: dict[str, list[Piece]], settings: Settings) -> None:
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
    _experts.pack_weights([experts], settings, gate, down, *up)


def _fill_linear(linear: Any, piece: Piece, settings: Settings, device: torch.device) -> None:
    stored, dtype = piece.stored, linear.weight.dtype
    if settings.dense:
        input_order = None if stored.columns is None else stored.columns.argsort()
        _dense.pack_weight(linear, settings, reading.read_weight(stored, dtype), input_order)
    else:
        linear.weight = torch.nn.Parameter(reading.plain_parameter(stored, dtype).to(device, dtype))


def _fill_embedding(embedding: Any, piece: Piece, settings: Settings) -> None:
    table: Any = piece.stored.read()
    if settings.pack:  # Then nothing keeps the file mapped.
        table = QuantizedTensor(table.data.clone(), table.format, table.shape)
    keep_quantized(embedding, table)


def fill_layers(
    model: Any, held: dict[str, list[Piece]], settings: Settings, device: torch.device
) -> None:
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
                _fill_embedding(module, own["weight"][0], settings)
            elif not isinstance(module, torch.nn.Linear):
                _fill_experts(module, own, settings)
            elif own:
                _fill_linear(module, own["weight"][0], settings, device)
            else:
                _dense.pack_parameter(module, settings, module.weight in shared)
        unmap_pages(plane for pieces in own.values() for p in pieces for plane in p.stored.planes)
    for head, embedding in model.all_tied_weights_keys.items():
        if head in held and held[head] is held.get(embedding):
            first, second = (model.get_submodule(n.rpartition(".")[0]) for n in (head, embedding))
            first._halmoe_ties, second._halmoe_ties = (second,), (first,)
    _dense.untie_packed_weights(model)
    guard(model)
