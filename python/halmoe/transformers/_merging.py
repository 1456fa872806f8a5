"""Merges adapters into packed weights, in a format of the caller's choice."""

from __future__ import annotations

from typing import Any

from halmoe.transformers._errors import prefixed
from halmoe.transformers._settings import Quantize, formats_of


def merge_and_unload(model: Any, quantize: Quantize = None, **options: Any) -> Any:
    """Return `model.merge_and_unload(**options)`, for a `PeftModel` on packed weights.

    Each adapted weight is decoded, merged and rounded again, a matrix at a time. It takes the
    format that `quantize` gives its kind, as in `prepare`, and otherwise its own.
    """
    with prefixed("merge_and_unload"):
        formats = formats_of(quantize, dense=True)
    for module in model.modules():
        if hasattr(module, "_halmoe_formats"):
            module._halmoe_formats = formats
    return model.merge_and_unload(**options)
