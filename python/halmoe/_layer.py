"""The fused expert layer."""

from __future__ import annotations

from typing import Any, NoReturn

from halmoe import _native
from halmoe._keys import Key
from halmoe._placement import CacheCounts, Placed, device_index, named
from halmoe._types import Activation, Array, Device, Gating, Precision, Weights


def moe(
    x: Array,
    expert_ids: Array,
    weights: Array,
    gate_up: Weights,
    down: Weights,
    *,
    up: Weights | None = None,
    gate_up_bias: Array | None = None,
    down_bias: Array | None = None,
    gating: Gating = "concat",
    activation: Activation = "silu",
    alpha: float | None = None,
    limit: float | None = None,
    precision: Precision | None = None,
    addend: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Run the expert layer, and read its weights in place.

    `expert_ids` and `weights` are [T, k]. With e = `expert_ids[t, j]`, and id -1 skipped:

        out[t] = addend[t] + sum_j weights[t, j] * (
            down[e] @ act(gate_up[e] @ x[t] + gate_up_bias[e]) + down_bias[e])

    `x` is [T, D], `gate_up` [E, 2H, D] and `down` [E, D, H]; any weight may be a list of E
    matrices, quantised or packed. With `up` [E, H, D], `gate_up` is the gate alone. The biases are
    [E, 2H] and [E, D]. `addend` [T, D], such as a shared expert's output, joins the sum before that
    is rounded.

    With f the `activation`, `act` is `f(gate) * up`. `gating` says whether the rows of gate and up
    are concatenated or interleaved. With "none" there are H rows, and `act` is f. `limit` first
    cuts gate to at most `limit`, and up to within it. "gpt_oss" is
    `(up + 1) * gate * sigmoid(alpha * gate)`, with `alpha` 1.702 and `limit` 7 unless given.

    `precision` is the narrowest type to which activations may be rounded before a product. By
    default it is that of packed weights, or else "bfloat16" for a bfloat16 `x`, or else "float32".
    """
    options = (gating, activation, alpha, limit, precision)
    return _native.moe(
        (gate_up, down, up, gate_up_bias, down_bias, *options),
        (x, expert_ids, weights, addend, out),
        None,
        (),
    )


class Experts(Placed):
    """`moe` on weights in the kernels' layout, at their own bit width.

    It shares those that are PackedWeights. It packs a copy of the others, and keeps no reference to
    them. The last three arguments are those of `PackedWeights`, and the others those of `moe`.
    """

    __slots__ = (
        "__weakref__",
        "_key",
        "_packed",
        "_placement",
        "_projected_width",
    )

    def __init__(
        self,
        gate_up: Weights,
        down: Weights,
        *,
        up: Weights | None = None,
        gate_up_bias: Array | None = None,
        down_bias: Array | None = None,
        gating: Gating = "concat",
        activation: Activation = "silu",
        alpha: float | None = None,
        limit: float | None = None,
        precision: Precision | None = None,
        batch_invariant: bool = True,
        device: Device | None = None,
        cache_slots: int | None = None,
    ) -> None:
        options = (gating, activation, alpha, limit, precision)
        self._packed = _native.Experts.pack(
            (gate_up, down, up, gate_up_bias, down_bias, *options),
            (bool(batch_invariant), device_index("Experts", device), cache_slots),
        )
        self._placement = named(*self._packed.placement())
        self._projected_width = self.expert_width * (1 if gating == "none" else 2)
        self._key = Key(self)

    def __call__(
        self,
        x: Array,
        expert_ids: Array,
        weights: Array,
        *,
        addend: Array | None = None,
        out: Array | None = None,
    ) -> Array:
        """Run the layer on `x` [T, D], giving [T, D]. The arguments are those of `moe`."""
        return self._packed.run((x, expert_ids, weights, addend, out), None)

    @property
    def num_experts(self) -> int:
        """E, the number of experts."""
        return self._packed.num_experts()

    @property
    def model_width(self) -> int:
        """D, the width of a token."""
        return self._packed.model_width()

    @property
    def expert_width(self) -> int:
        """H, the width between an expert's two matmuls."""
        return self._packed.expert_width()

    @property
    def nbytes(self) -> int:
        """The memory that the packed weights and biases take on their device, shared or not."""
        return self._packed.nbytes()

    def cache_counts(self) -> CacheCounts:
        """The hits and misses since packing, or zeros without a cache. It waits for the stream."""
        return CacheCounts(*self._packed.cache_counts())

    def __repr__(self) -> str:
        return (
            f"Experts(num_experts={self.num_experts}, model_width={self.model_width}, "
            f"expert_width={self.expert_width})"
        )

    def __copy__(self) -> Experts:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Experts:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("Experts: packed weights live in memory only; save the originals instead")
