"""What every kind of checkpoint is reduced to: tensors that are not read yet, and their places."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from halmoe.transformers._conversion import Weight


class Stored(NamedTuple):
    """One tensor of values, with whatever scales the file keeps beside it."""

    name: str
    shape: tuple[int, ...]
    #: Views of the mapped file, which `read` draws on.
    planes: tuple[Tensor, ...]
    read: Callable[[], Weight]
    #: Of each code, or None for floats.
    bits: int | None = 4
    #: Whether `read` gives GGUF's blocks, of which each row has its own.
    has_blocks: bool = False
    #: Whether experts are [E, N, K] even for a model that holds them as [E, K, N].
    has_k_last: bool = False
    #: The layout that `read` has to copy from. It is empty if `read` gives a view.
    copied_layout: str = ""
    #: The file's format, if halmoe lacks it, so that `read` gives floats.
    lacking_format: str = ""
    #: If set, the model's weight is `read()[:, columns]`.
    columns: Tensor | None = None

    @property
    def is_quantized(self) -> bool:
        return self.bits is not None


def plain(name: str, tensor: Tensor) -> Stored:
    return Stored(name, tuple(tensor.shape), (tensor,), lambda: tensor, bits=None)


class Piece(NamedTuple):
    """A stored tensor, and the part of a model's parameter or buffer that it fills."""

    stored: Stored
    parameter: str
    #: The name under which transformers would take the tensor.
    key: str
    #: 0 for the gate alone, and 1 for the up projection alone.
    half: int | None = None
    expert: int | None = None
    #: Whether it takes one of transformers' conversions to give the parameter's values.
    needs_transformers: bool = False


class Checkpoint(Protocol):
    #: What `dtype="auto"` means if the configuration does not say.
    dtype: torch.dtype
    #: Whether a parameter may be a view of the file, which then has to be mapped for writing.
    has_writable_views: bool
    has_vision_tower: bool
    #: Whether `dtype` only stands in, because the weights are quantised and name no float type.
    lacks_dtype: bool

    def pieces(self, model: Any) -> list[Piece]:
        """Places every tensor in a model on the meta device, and reports those left over."""


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more


def warn(message: str) -> None:
    warnings.warn(f"from_pretrained: {message}", stacklevel=2)
