"""The options that `prepare` and `from_pretrained` share, checked once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias, get_args

from halmoe import QuantizedTensor
from halmoe._types import Precision, WrittenFormat

#: One format for every weight, or a format for any of "gate_up", "down" and "dense".
Quantize: TypeAlias = WrittenFormat | Mapping[str, WrittenFormat | None] | None

_KINDS = ("gate_up", "down", "dense")


class Settings(NamedTuple):
    #: The format to convert each kind of weight to. A kind that is absent stays as it is.
    formats: dict[str, WrittenFormat]
    precision: Precision | None
    dense: bool
    pack: bool
    batch_invariant: bool
    #: What a layer with quantised weights takes if `precision` is None.
    quantized_precision: Precision | None = None

    def precision_for(self, *weights: Any) -> Precision | None:
        """Of the layer that has these weights, or lists of them."""
        firsts = (weight[0] if isinstance(weight, list) else weight for weight in weights)
        is_quantized = any(isinstance(weight, QuantizedTensor) for weight in firsts)
        return self.precision or (self.quantized_precision if is_quantized else None)


def formats_of(quantize: Quantize, dense: bool) -> dict[str, WrittenFormat]:
    is_mapping = isinstance(quantize, Mapping)
    asked: Any = (
        quantize if is_mapping else dict.fromkeys(_KINDS if dense else _KINDS[:2], quantize)
    )
    choices = (None, *get_args(WrittenFormat))
    for kind, format in asked.items():
        if kind not in _KINDS:
            raise ValueError(f"quantize has the key {kind!r}, but its keys must be among {_KINDS}")
        if format not in choices:
            name = f"quantize[{kind!r}]" if is_mapping else "quantize"
            raise ValueError(f"{name} is {format!r}, but must be one of {choices}")
    if asked.get("dense") and not dense:
        raise ValueError("quantize has a format for 'dense', which needs dense=True")
    return {kind: format for kind, format in asked.items() if format is not None}


def checked_settings(
    quantize: Quantize,
    precision: Precision | None,
    *,
    dense: bool,
    batch_invariant: bool,
    pack: bool = True,
) -> Settings:
    formats = formats_of(quantize, dense)
    precisions = (None, *get_args(Precision))
    if precision not in precisions:
        raise ValueError(f"precision is {precision!r}, but must be one of {precisions}")
    return Settings(formats, precision, dense, pack, batch_invariant)
