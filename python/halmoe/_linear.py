"""Packed weights, and the linear layer."""

from __future__ import annotations

from typing import Any, NoReturn, get_args

from halmoe import _native
from halmoe._keys import Key
from halmoe._placement import CacheCounts, Placed, device_index, named
from halmoe._quantized import QuantizedTensor
from halmoe._types import Array, Device, Precision, Weights
from halmoe._unpack import origin_of, unpack


class PackedWeights(_native.PackedWeights, Placed):  # type: ignore[misc]
    """A copy of `w` in the kernels' layout, at its own bit width.

    `w` is [N, K] or [E, N, K], float or quantised. No reference to it is kept. `linear`, `moe` and
    `Experts` take the result for any weight, and then have its `precision`.

    With `batch_invariant`, a row's result has the same bits whatever else is in the batch. Without
    it, each call takes the fastest path for its rows. `device` is where the copy lives and runs, by
    default where `w` is. With `cache_slots`, on CUDA, all experts stay in pinned host memory and
    the device holds that many at a time, which gives the same bits.
    """

    __module__ = "halmoe"

    def __init__(
        self,
        w: Weights,
        *,
        precision: Precision | None = None,
        batch_invariant: bool = True,
        device: Device | None = None,
        cache_slots: int | None = None,
    ) -> None:
        placement = (bool(batch_invariant), device_index("PackedWeights", device), cache_slots)
        super().__init__(w, precision, placement)
        self._placement = named(*_native.placement_of(self))
        shape, nbytes, position = _native.describe_packed(self)
        self._shape: tuple[int, ...] = shape
        self._nbytes: int = nbytes
        self._precision: Precision | None = None if position < 0 else get_args(Precision)[position]
        self._key, self._origin = Key(self), origin_of(w)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the weights that were packed."""
        return self._shape

    @property
    def nbytes(self) -> int:
        """The memory that the packed copy takes on its device."""
        return self._nbytes

    @property
    def precision(self) -> Precision | None:
        """The precision that they were packed with, if any was given."""
        return self._precision

    def cache_counts(self) -> CacheCounts:
        """The hits and misses since packing, or zeros without a cache. It waits for the stream."""
        return CacheCounts(*_native.cache_counts_of(self))

    def unpack(self) -> Array | QuantizedTensor:
        """Return exactly the values that were packed, in new memory on the host.

        Floats keep their dtype, and formats with scales apart their format. "q8_0" and "q4_0" come
        as "int8" and "int4", and "mxfp4" with its scales apart. GGUF's other formats, and ragged
        weights, come as float32.
        """
        return unpack(self, self._origin)

    def __repr__(self) -> str:
        return f"PackedWeights(shape={self._shape}, precision={self._precision!r})"

    def __copy__(self) -> PackedWeights:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> PackedWeights:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("PackedWeights: they live in memory only; save the originals instead")


def linear(
    x: Array,
    w: Weights,
    expert_ids: Array | None = None,
    *,
    bias: Array | None = None,
    precision: Precision | None = None,
    out: Array | None = None,
) -> Array:
    """Multiply `x` by the transpose of `w`, which is an array, quantised or packed.

    Without ids, `x` [..., K] by `w` [N, K], plus `bias` [N], gives [..., N]. With `expert_ids`
    [T, k], `x` [T, K] or [T, k, K] by `w` [E, N, K], plus `bias` [E, N], gives [T, k, N], and id -1
    gives zeros. The result has the dtype of `x`.

    `precision` is the narrowest type to which `x` may be rounded. By default it is that of packed
    weights, or else "bfloat16" for a bfloat16 `x`, or else "float32".
    """
    return _native.linear((x, w, expert_ids, bias, precision), out)
