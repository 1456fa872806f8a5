"""Where packed weights are kept, which `PackedWeights` and `Experts` have in common."""

from __future__ import annotations

import re
from typing import NamedTuple

from halmoe._types import Device


class CacheCounts(NamedTuple):
    """How often a cache of experts has held the ones that calls picked.

    An expert counts once in a call, however many tokens pick it.
    """

    #: Experts that were on the device.
    hits: int
    #: Experts that were read from the host.
    misses: int


class Placed:
    """What is known of packed weights' place, which is fixed when they are packed."""

    __slots__ = ()
    _placement: tuple[bool, str, int | None]

    @property
    def batch_invariant(self) -> bool:
        """Whether a row's result has the same bits in any batch."""
        return self._placement[0]

    @property
    def device(self) -> str:
        """Where it runs: "cpu", or such as "cuda:0"."""
        return self._placement[1]

    @property
    def cache_slots(self) -> int | None:
        """How many experts the device holds at a time, if they are paged. It is at most E."""
        return self._placement[2]


def device_index(operation: str, device: Device | None) -> int | None:
    """The number of a CUDA device that exists, or -1 for the CPU."""
    if device is None:
        return None
    name = f"cuda:{device}" if type(device) is int else str(device)
    parts = re.fullmatch(r"(cpu|cuda)(?::([0-9]+))?", name)
    if parts is None:
        raise ValueError(
            f"{operation}: device is {device!r}, but must be 'cpu', 'cuda' or 'cuda:N'"
        )
    if parts[1] == "cpu":
        return -1
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError(f"{operation}: device is {name!r}, but PyTorch finds no CUDA device")
    current = torch.cuda.current_device()  # It also starts CUDA, whose stream the binding asks for.
    index = current if parts[2] is None else int(parts[2])
    if index >= (count := torch.cuda.device_count()):
        raise ValueError(f"{operation}: device is {name!r}, but PyTorch finds only {count}")
    return index


def named(is_invariant: bool, index: int, slots: int | None) -> tuple[bool, str, int | None]:
    """The extension's account of a placement, with a name for the device."""
    return is_invariant, "cpu" if index < 0 else f"cuda:{index}", slots
