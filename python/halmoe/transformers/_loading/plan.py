"""Checks a checkpoint against a model, and divides its tensors between halmoe and transformers.

halmoe holds back the large weights, to pack them a layer at a time. transformers loads the rest.
"""

from __future__ import annotations

import re
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from halmoe.torch._operator import aligned
from halmoe.transformers._backend import parameter_names
from halmoe.transformers._dense import dense_layers
from halmoe.transformers._embedding import can_stay_quantized
from halmoe.transformers._experts import experts_in
from halmoe.transformers._loading.planes import FLOATS
from halmoe.transformers._loading.stored import Piece, plain, some_of
from halmoe.transformers._settings import Settings


class Plan(NamedTuple):
    #: The pieces of each parameter that halmoe loads itself, in the order of their experts.
    held: dict[str, list[Piece]]
    passed_on: list[Piece]


def experts_by_weight(model: Any) -> dict[str, Any]:
    """The experts module of each of its two weights."""
    return {
        f"{name}.{weight}": experts
        for name, experts in experts_in(model).items()
        for weight in parameter_names(experts)[:2]
    }


def _check_piece(piece: Piece, like: Tensor, is_transposed: bool) -> None:
    stored, shape = piece.stored, list(like.shape)
    if piece.needs_transformers:
        return
    if is_transposed and stored.has_k_last:
        shape[-2:] = shape[-1], shape[-2]
    if piece.half is not None:
        shape[-1 if piece.parameter.endswith("bias") else -2] //= 2
    if piece.expert is not None:
        del shape[0]
    if not stored.is_quantized and stored.planes:
        dtype = stored.planes[0].dtype
        if like.is_floating_point() and dtype not in (*FLOATS, torch.float64):
            raise ValueError(f"{stored.name} is {dtype}, in no layout that halmoe reads")
    if list(stored.shape) != shape:
        raise ValueError(
            f"{stored.name} holds values of the shape {list(stored.shape)}, but the model's "
            f"configuration needs {shape}"
        )


def _check_complete(parameter: str, pieces: list[Piece], like: Tensor) -> None:
    """Each expert's matrices must be there once."""
    halves = [None] if pieces[0].half is None else [0, 1]
    experts: Any = [None] if pieces[0].expert is None else range(like.shape[0])
    absent = dict.fromkeys(product(experts, halves))
    for piece in pieces:
        if (piece.expert, piece.half) not in absent:
            raise ValueError(f"{piece.stored.name} is one tensor too many for {parameter}")
        del absent[piece.expert, piece.half]
    for expert, half in absent:
        part = {None: "matrix", 0: "gate", 1: "up projection"}[half]
        raise ValueError(f"the checkpoint lacks the {part} of expert {expert} for {parameter}")


def _check_presence(model: Any, pieces_of: dict[str, list[Piece]]) -> None:
    """transformers would report the same, but only after it had allocated what is missing."""
    if any(piece.needs_transformers for parts in pieces_of.values() for piece in parts):
        return  # One of its conversions may fill several parameters.
    excused = getattr(model, "_keys_to_ignore_on_load_missing", None) or ()
    ties = [set(pair) for pair in model.all_tied_weights_keys.items()]
    present = set(pieces_of).union(*(pair for pair in ties if pair & pieces_of.keys()))
    missing = [name for name in model.state_dict() if name not in present]
    if missing := [name for name in missing if not any(re.search(p, name) for p in excused)]:
        raise ValueError(f"the checkpoint lacks {some_of(missing)}")


def _joined_bias(parameter: str, pieces: list[Piece], experts: Any) -> Piece:
    """From one for each expert, or for each half of one."""
    halves = [
        torch.stack([aligned(piece.stored.read()) for piece in pieces if piece.half == half])
        for half in sorted({piece.half for piece in pieces})  # type: ignore[type-var]
    ]
    bias = torch.stack(halves, 1 if experts.is_concatenated else 2).flatten(1)
    return Piece(plain(parameter, bias), parameter, parameter)


def _quantized_embeddings(model: Any, pieces_of: dict[str, list[Piece]]) -> dict[str, list[Piece]]:
    """An embedding that can stay in its blocks, with any linear layer that is tied to it."""
    held: dict[str, list[Piece]] = {}
    linears = {f"{name}.weight" for name in dense_layers(model)}
    for name, module in model.named_modules():
        weight = f"{name}.weight"
        if can_stay_quantized(module) and weight in pieces_of:
            stored = pieces_of[weight][0].stored
            heads = [head for head, tie in model.all_tied_weights_keys.items() if tie == weight]
            if stored.has_blocks and all(
                head in linears and head not in pieces_of for head in heads
            ):
                held |= dict.fromkeys([weight, *heads], pieces_of[weight])
    return held


def plan_of(model: Any, pieces: list[Piece], settings: Settings) -> Plan:
    """`model` is on the meta device."""
    state, experts_of = model.state_dict(), experts_by_weight(model)
    pieces_of: dict[str, list[Piece]] = {}
    for piece in sorted(pieces, key=lambda piece: piece.expert or 0):
        is_transposed = piece.parameter in experts_of and experts_of[piece.parameter].is_transposed
        _check_piece(piece, state[piece.parameter], is_transposed)
        pieces_of.setdefault(piece.parameter, []).append(piece)

    linears = {f"{name}.weight" for name in dense_layers(model)}
    tied = {name for pair in model.all_tied_weights_keys.items() for name in pair}
    held = _quantized_embeddings(model, pieces_of) if settings.dense else {}
    for parameter, parts in pieces_of.items():
        if any(piece.needs_transformers for piece in parts):
            continue
        _check_complete(parameter, parts, state[parameter])
        if parameter.endswith("bias") and parts[0].expert is not None:
            experts = model.get_submodule(parameter.rpartition(".")[0])
            parts[:] = [_joined_bias(parameter, parts, experts)]
        is_dense = parameter in linears and (settings.dense or parts[0].stored.is_quantized)
        if (is_dense or parameter in experts_of) and parameter not in tied:
            held[parameter] = parts
    _check_presence(model, pieces_of)
    others = [piece for name, parts in pieces_of.items() if name not in held for piece in parts]
    return Plan(held, others)
