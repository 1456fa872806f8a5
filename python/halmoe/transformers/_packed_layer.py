"""Packed experts whose weights can also be reached one by one, to adapt, merge and save them."""

from __future__ import annotations

from typing import Any

import halmoe
from halmoe.torch._lora import (
    is_for_a_card,
    kept_for_adapters,
    with_lent_weights,
    with_packed_weights,
)


class PackedLayer(halmoe.Experts):
    __slots__ = ("layer",)

    def __init__(self, **arguments: Any) -> None:
        if is_for_a_card(arguments):
            super().__init__(**arguments)
            arguments = with_lent_weights(arguments, self)
        else:
            arguments = with_packed_weights(arguments)
            super().__init__(**arguments)
        self.layer: Any = kept_for_adapters(arguments)

    def with_weights(self, weights: dict[str, Any]) -> PackedLayer:
        return PackedLayer(**self.layer | weights, batch_invariant=self.batch_invariant)
