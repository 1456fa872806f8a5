"""Finds the parameter that each name of a checkpoint fills, by transformers' own rules."""

from __future__ import annotations

import re
from typing import Any

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

from halmoe.transformers._loading.stored import Piece, Stored

_STACK = [("MergeModulelist", 0)]
_STACK_GATE_AND_UP = [*_STACK, ("Concatenate", 1)]


def _converted_piece(
    stored: Stored, parameter: str, key: str, converter: Any, pattern: str
) -> Piece:
    """halmoe takes lists of matrices, so it can do without the conversions that only stack them."""
    steps = [(type(step).__name__, getattr(step, "dim", None)) for step in converter.operations]
    expert = re.search(r"experts\.(\d+)\.", key)
    sources = converter.source_patterns
    if expert and (steps, len(sources)) in ((_STACK, 1), (_STACK_GATE_AND_UP, 2)):
        half = sources.index(pattern) if len(sources) == 2 else None
        return Piece(stored, parameter, key, half, int(expert[1]))
    return Piece(stored, parameter, key, needs_transformers=True)


def place(
    tensors: dict[str, Stored], model: Any, key_mapping: dict[str, str] | None
) -> tuple[list[Piece], list[str]]:
    """The pieces, and the names that have no place."""
    rules = get_model_conversion_mapping(model, key_mapping)
    renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
    converter_of = {pattern: rule for rule in converters for pattern in rule.source_patterns}
    state = model.state_dict()
    pieces, unused = [], []
    for key, stored in tensors.items():
        name, pattern = rename_source_key(
            key, renamings, converters, model.base_model_prefix, state
        )
        if name not in state and key in state:
            name, pattern = key, None
        if name not in state:
            unused.append(key)
        elif pattern is None:
            pieces.append(Piece(stored, name, key))
        else:
            pieces.append(_converted_piece(stored, name, key, converter_of[pattern], pattern))
    return pieces, unused
