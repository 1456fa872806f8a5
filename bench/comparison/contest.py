"""What an operation tells the harness about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from comparison.cases import Batch

OURS = "halmoe"
Call = Callable[[], Any]


@dataclass(frozen=True)
class Side:
    """One of a library's ways to do the operation."""

    library: str
    name: str
    #: Puts a batch in this side's own form, outside the timing, and returns the call to time.
    load: Callable[[Batch], Call]
    #: How long its threads spin after a call, unless they are the OpenMP team that the rest share.
    spin_seconds: float = 0
    takes_repeated_ids: bool = True
    #: It runs in another process, so its call returns (seconds, result).
    times_itself: bool = False


@dataclass(frozen=True)
class Contest:
    #: Ours come first.
    sides: list[Side]
    x_dtype: torch.dtype
    #: The result, or its first elements, in float64.
    reference: Callable[[Batch], torch.Tensor]
    #: The FLOPs and bytes that a call needs at the least.
    work: Callable[[Batch], tuple[int, int]]
    #: The relative error beyond which a side computes something else.
    tolerance: float
