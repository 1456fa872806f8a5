"""Merges adapters into packed weights, in a format of the caller's choice."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

import halmoe
from halmoe._types import WrittenFormat
from halmoe._unpack import origin_of
from halmoe.torch._lora import ScaledLora
from halmoe.transformers._conversion import format_of, matrices_of, nearest_written, widened
from halmoe.transformers._errors import prefixed
from halmoe.transformers._packed_layer import WeightOnCard
from halmoe.transformers._settings import Quantize, formats_of


def _rounded(matrices: list[Any], sums: Iterable[Tensor], own: Any, asked: Any) -> list[Any]:
    """`sums` are the new values of `matrices`, which had the format `own`."""
    format, results = nearest_written(asked or own, matrices[0].shape[-1]), []
    if format is not None:
        message = f"halmoe: merging rounds the weights, from {own or 'floats'} to {format}"
        warnings.warn(message, stacklevel=1)
    for matrix, values in zip(matrices, sums, strict=True):
        if not values.isfinite().all():
            raise ValueError("halmoe: the merged weights would not be finite")
        dtype = matrix.dtype if isinstance(matrix, Tensor) else torch.float32
        results.append(values.to(dtype) if format is None else halmoe.quantize(values, format))
    return results


def merged_weight(weight: Any, deltas: Iterable[Tensor], asked: WrittenFormat | None) -> Any:
    """`weight` plus a delta for each of its matrices, in the same form or as a list of them."""
    matrices = matrices_of(weight)
    pairs = zip(matrices, deltas, strict=True)
    sums = (widened(matrix, torch.float32) + delta.float().cpu() for matrix, delta in pairs)
    results = _rounded(matrices, sums, format_of(weight), asked)
    result = results[0] if len(getattr(weight, "shape", ())) == 2 else results
    if not isinstance(weight, halmoe.PackedWeights):
        return result
    options = {key: getattr(weight, key) for key in ("precision", "batch_invariant", "device")}
    return halmoe.PackedWeights(result, **options)


def _on_host(weight: WeightOnCard) -> Any:
    """Exactly, but for those of GGUF's formats that come back as floats."""
    matrices, origin = matrices_of(weight), origin_of(weight)
    if origin.format and origin.group_size is None and isinstance(matrices[0], Tensor):
        return _rounded(matrices, matrices, origin.format, None)
    return matrices


def merged_experts(
    experts: Any, loras: Mapping[str, ScaledLora], formats: Mapping[str, WrittenFormat]
) -> Any:
    """What takes the place of a module's packed experts."""
    layer, weights = experts._halmoe_layer, {}
    for part, lora in experts.by_weight(loras).items():
        a, b = lora.folded()
        format = formats.get("down" if part == "down" else "gate_up")
        weights[part] = merged_weight(layer[part], map(torch.mm, b.float(), a.float()), format)
    for part, weight in layer.items():
        if isinstance(weight, WeightOnCard) and part not in weights:
            weights[part] = _on_host(weight)
    return experts._halmoe_packed.with_weights(weights)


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
