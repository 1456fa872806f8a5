"""Packed experts whose weights can also be reached one by one, to merge and save them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import halmoe
from halmoe._placement import device_index
from halmoe._unpack import origin_of, unpack
from halmoe.torch._lora import ADAPTED

_PACKING = ("precision", "batch_invariant", "device", "cache_slots")


class WeightOnCard:
    """One of those that made a layer on a card.

    A card packs a layer whole, to give it one cache, and may pair the rows of gate and up.
    """

    def __init__(self, matrix: Any, given: Any, *parities: int | None) -> None:
        self._matrix, self._origin, self._parities = matrix, origin_of(given), parities

    def unpack(self) -> Any:
        parts: Any = [unpack(self._matrix, self._origin, parity) for parity in self._parities]
        first, *others = parts
        if not others:
            return first
        if isinstance(first, Tensor):
            return torch.cat(parts, 1)
        planes = zip(*((part.data, part.scales, part.zeros) for part in parts), strict=True)
        codes, scales, zeros = (None if pair[0] is None else torch.cat(pair, 1) for pair in planes)
        return first._from_planes(
            first.format, codes, scales, zeros, first.global_scale, first.scale_block
        )


def _weights_on_card(experts: halmoe.Experts, layer: dict[str, Any]) -> dict[str, WeightOnCard]:
    matrices, is_paired = experts._packed.lend_weights()
    names = [name for name in ADAPTED if layer.get(name) is not None]
    parities: dict[str, tuple[int, ...]] = {}
    if is_paired:
        parities = {"gate_up": (0,), "up": (1,)} if "up" in names else {"gate_up": (0, 1)}
    places = {"gate_up": matrices[0], "up": matrices[-2], "down": matrices[-1]}
    return {n: WeightOnCard(places[n], layer[n], *parities.get(n, [None])) for n in names}


def _is_for_a_card(layer: dict[str, Any]) -> bool:
    if layer.get("device") is not None:
        return device_index("Experts", layer["device"]) != -1
    return str(getattr(layer["gate_up"], "device", "")).startswith("cuda")


def _weights_on_host(layer: dict[str, Any]) -> dict[str, halmoe.PackedWeights]:
    """Each is packed by itself, and `Experts` then shares them."""
    options = {key: layer[key] for key in _PACKING if layer.get(key) is not None}
    given = {name: layer[name] for name in ADAPTED if layer.get(name) is not None}
    return {
        name: w if isinstance(w, halmoe.PackedWeights) else halmoe.PackedWeights(w, **options)
        for name, w in given.items()
    }


class PackedLayer(halmoe.Experts):
    __slots__ = ("layer",)

    def __init__(self, **arguments: Any) -> None:
        if _is_for_a_card(arguments):
            super().__init__(**arguments)
            arguments |= _weights_on_card(self, arguments)
        else:
            arguments |= _weights_on_host(arguments)
            super().__init__(**arguments)
        #: The arguments of `moe`. The biases are copies, on the host.
        self.layer = {
            key: value.to("cpu", copy=True) if isinstance(value, Tensor) else value
            for key, value in arguments.items()
            if key == "precision" or key not in _PACKING
        }

    def with_weights(self, weights: dict[str, Any]) -> PackedLayer:
        """On a card, all the weights must be given, on the host."""
        placement = {"device": self.device, "cache_slots": self.cache_slots}
        return PackedLayer(
            **self.layer | weights, **placement, batch_invariant=self.batch_invariant
        )
