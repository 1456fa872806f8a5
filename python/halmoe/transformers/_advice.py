"""Speaks up when the back end alone is asked to run a model whose experts it will not run."""

from __future__ import annotations

import warnings
from typing import Any, NoReturn

from torch.nn.modules.module import register_module_module_registration_hook
from transformers.integrations.finegrained_fp8 import FP8ExpertsInterface

_ADVICE = "Load it with halmoe.transformers.from_pretrained, which keeps their bit width."


def _warn_while_building(parent: Any, name: str, child: Any) -> None:
    """Afterwards is too late: transformers forgets that a model it has widened was quantised."""
    config = vars(parent).get("config")
    if child is None or getattr(config, "_experts_implementation", None) != "halmoe":
        return
    found = [part for path, part in child.named_modules() if path.endswith(".experts")]
    if not found:
        return
    if not any(hasattr(experts, "has_gate") for experts in found):
        message = (
            f'experts_implementation="halmoe" has no effect on {type(found[0]).__name__}, which '
            "does not use transformers' experts interface."
        )
    elif getattr(config, "quantization_config", None):
        message = (
            'with experts_implementation="halmoe", transformers widens the experts of a '
            f"quantised checkpoint, or runs them itself. {_ADVICE}"
        )
    else:
        return
    warnings.warn(f"halmoe: {message}", stacklevel=1)  # One place, so that it is shown once.


def _refuse_fp8(experts: Any, *unused: Any, **options: Any) -> NoReturn:
    raise ValueError(
        'halmoe: experts_implementation="halmoe" cannot run the experts of an FP8 checkpoint. '
        + _ADVICE
    )


def register() -> None:
    register_module_module_registration_hook(_warn_while_building)
    # On a device, transformers keeps FP8 experts in a class that has a registry of its own.
    FP8ExpertsInterface.register("halmoe", _refuse_fp8)
