"""Finds the parameter that each name of a checkpoint fills, by transformers' own rules."""

from __future__ import annotations

import re
from typing import Any

from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from halmoe.transformers._backend import parameter_names
from halmoe.transformers._experts import experts_in
from halmoe.transformers._loading.stored import Piece, Stored, plain

_STACK = [("MergeModulelist", 0)]
_STACK_GATE_AND_UP = [*_STACK, ("Concatenate", 1)]
#: Quantisers split a stack of experts into linear layers, under names of their own choice.
_OWN_MATRIX = re.compile(
    r"(?P<module>.+\.experts)\.((?P<before>\d+)\.)?(?P<part>[a-z_]+?|w[123])(_projs?)?"
    r"(\.(?P<after>\d+))?\.(?P<suffix>weight|bias)"
)
#: The weight of the experts module, by its position, and the half of it.
_PARTS = {"gate_up": (0, None), "gate": (0, 0), "up": (0, 1), "down": (1, None)}
_PARTS |= {"w1": _PARTS["gate"], "w3": _PARTS["up"], "w2": _PARTS["down"]}


def _split_off_piece(stored: Stored, key: str, name: str, modules: dict[str, Any]) -> Piece | None:
    """`name` is the key after transformers' renamings."""
    match = _OWN_MATRIX.fullmatch(name)
    if match is None or match["module"] not in modules or match["part"] not in _PARTS:
        return None
    experts, expert = modules[match["module"]], match["before"] or match["after"]
    position, half = _PARTS[match["part"]]
    names = parameter_names(experts)[2 if match["suffix"] == "bias" else 0 :]
    if expert is None or not names:
        return None
    half = None if half == 1 and not experts.has_gate else half
    parameter = f"{match['module']}.{names[position]}"
    return Piece(stored._replace(has_k_last=True), parameter, key, half, int(expert))


def _converted_piece(
    stored: Stored, parameter: str, key: str, converter: Any, pattern: str, like: Tensor
) -> Piece:
    """halmoe takes lists of matrices, so it can do without the conversions that only stack them."""
    steps = [(type(step).__name__, getattr(step, "dim", None)) for step in converter.operations]
    expert = re.search(r"experts\.(\d+)\.", key)
    sources = converter.source_patterns
    if expert and (steps, len(sources)) in ((_STACK, 1), (_STACK_GATE_AND_UP, 2)):
        half = sources.index(pattern) if len(sources) == 2 else None
        return Piece(stored, parameter, key, half, int(expert[1]))
    (step, *others) = converter.operations
    if not others and type(step).__name__ == "Transpose" and {step.dim0, step.dim1} == {1, 2}:
        if getattr(step, "check_dims", False) and stored.shape == tuple(like.shape):
            return Piece(stored, parameter, key)
        if getattr(step, "check_dims", False) and not stored.is_quantized and like.ndim == 3:
            return Piece(plain(stored.name, stored.planes[0].mT), parameter, key)
    return Piece(stored, parameter, key, needs_transformers=True)


def place(
    tensors: dict[str, Stored], model: Any, key_mapping: dict[str, str] | None
) -> tuple[list[Piece], list[str]]:
    """The pieces, and the names that have no place."""
    rules = get_model_conversion_mapping(model, key_mapping)
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    converter_of = {pattern: rule for rule in converters for pattern in rule.source_patterns}
    state, modules = model.state_dict(), experts_in(model)
    pieces, unused = [], []
    for key, stored in tensors.items():
        name, pattern = rename_source_key(
            key, renamings, converters, model.base_model_prefix, state
        )
        if name not in state and key in state:
            name, pattern = key, None
        if name not in state and (piece := _split_off_piece(stored, key, name, modules)):
            pieces.append(piece)
        elif name not in state:
            unused.append(key)
        elif pattern is None:
            pieces.append(Piece(stored, name, key))
        else:
            converter = converter_of[pattern]
            pieces.append(_converted_piece(stored, name, key, converter, pattern, state[name]))
    return pieces, unused
