"""Points to `from_pretrained` when the back end alone is asked to run a quantised checkpoint."""

from __future__ import annotations

import warnings
from typing import Any, NoReturn

from torch.nn.modules.module import register_module_module_registration_hook
from transformers.integrations.finegrained_fp8 import FP8ExpertsInterface

_ADVICE = "Load it with halmoe.transformers.from_pretrained, which keeps their bit width."


def _warn_while_building(parent: Any, name: str, module: Any) -> None:
    """Afterwards is too late: transformers forgets that a model it has widened was quantised."""
    config = getattr(module, "__dict__", {}).get("config") if name == "experts" else None
    is_ours = getattr(config, "_experts_implementation", None) == "halmoe"
    if is_ours and getattr(config, "quantization_config", None):
        warnings.warn(
            'halmoe: with experts_implementation="halmoe", transformers widens the experts of a '
            f"quantised checkpoint, or runs them itself. {_ADVICE}",
            stacklevel=1,  # One place, so that it is shown once and not for each layer.
        )


def _refuse_fp8(experts: Any, *unused: Any, **options: Any) -> NoReturn:
    raise ValueError(
        'halmoe: experts_implementation="halmoe" cannot run the experts of an FP8 checkpoint. '
        + _ADVICE
    )


def register() -> None:
    register_module_module_registration_hook(_warn_while_building)
    # On a device, transformers keeps FP8 experts in a class that has a registry of its own.
    FP8ExpertsInterface.register("halmoe", _refuse_fp8)
