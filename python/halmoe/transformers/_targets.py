"""Lets the names and patterns in an adapter's config find a packed model's weights."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from halmoe.transformers._frozen import PackedDense, widen
from halmoe.transformers._packed_experts import PackedExperts

#: A multimodal class keeps the text model one level deeper than a causal language model does.
_INTO_TEXT_MODEL = r"^model\.(?=layers\.|embed_tokens|norm)", "model.language_model."
_OUT_OF_TEXT_MODEL = r"^model\.language_model\.", "model."


def _is_multimodal(model: Any) -> bool:
    return hasattr(getattr(model, "model", None), "language_model")


def renamings(model: Any) -> tuple[tuple[str, str], tuple[str, str]]:
    """From the other class's names to this model's, and back."""
    pair = _INTO_TEXT_MODEL, _OUT_OF_TEXT_MODEL
    return pair if _is_multimodal(model) else pair[::-1]


def has_two_classes(model: Any) -> bool:
    config = getattr(model, "config", None)
    return config is not None and config.get_text_config().model_type.endswith("_text")


def rename_targets(config: Any, model: Any) -> None:
    """What was written for the model's other class gets the names that it means in this one."""
    names = [name for name, _ in model.named_modules()]
    names += [
        f"{name}.{own}"
        for name, module in model.named_modules()
        for own, _ in module.named_parameters(recurse=False)
    ]
    theirs = {name: re.sub(*renamings(model)[1], name) for name in names}

    def meant(pattern: str) -> list[str]:
        """Nothing, if the pattern can stay as it is."""
        matches = re.compile(pattern).fullmatch
        own = list(filter(matches, names))
        if own and (_is_multimodal(model) or "language_model" not in pattern):
            return []
        others = [name for name in names if matches(theirs[name]) and not matches(name)]
        return others and own + others

    for key in ("target_modules", "exclude_modules", "target_parameters", "modules_to_save"):
        if isinstance(given := getattr(config, key, None), str):
            setattr(config, key, set(meant(given)) or given)
        elif given:
            found = (meant(rf"(.*\.)?{re.escape(name)}") or [name] for name in given)
            setattr(config, key, type(given)(name for each in found for name in each))
    for key in ("rank_pattern", "alpha_pattern"):
        if given := getattr(config, key, None):
            renamed = {
                "|".join(map(re.escape, meant(rf"(.*\.)?({pattern})"))) or pattern: value
                for pattern, value in given.items()
            }
            setattr(config, key, renamed)


@contextlib.contextmanager
def with_own_targets(config: Any, model: Any) -> Iterator[None]:
    """While PEFT looks for its targets. It matches a pattern against the model's parameters."""
    if has_two_classes(model):
        rename_targets(config, model)
    is_pattern = isinstance(config.target_modules, str)
    experts = [m for m in model.modules() if is_pattern and isinstance(m, PackedExperts)]
    for module in experts:
        module._parameters.update({name: getattr(module, name) for name in module._halmoe_shapes})
    try:
        yield
    finally:
        for module in experts:
            for name in module._halmoe_shapes:
                module._parameters.pop(name, None)


@contextlib.contextmanager
def with_tied_head(config: Any, model: Any) -> Iterator[None]:
    """Packing unties a head, which an adapter that follows the tie must still reach."""
    tie = getattr(model, "_halmoe_head_tie", None)
    options = ("trainable_token_indices", "ensure_weight_tying")
    if tie is None or not any(getattr(config, option, None) for option in options):
        yield
        return
    if isinstance(embedding := model.get_input_embeddings(), PackedDense):
        widen(embedding)  # PEFT finds the tie from its parameter.
    others = model._tied_weights_keys
    model._tied_weights_keys, model.config.tie_word_embeddings = others | tie, True
    try:
        yield
    finally:
        model._tied_weights_keys, model.config.tie_word_embeddings = others, False
