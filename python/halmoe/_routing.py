"""Choosing experts, and moving rows between token order and routed order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from halmoe import _native
from halmoe._types import Array, GroupRanking, Scoring


class Plan:
    """Assignments sorted by expert, as `plan` makes them. Its arrays are int32."""

    __module__ = "halmoe"  # A pickle names the class, and must not name this private module.
    __slots__ = ("_sorted",)

    def __init__(self, _sorted: Any) -> None:
        self._sorted = _sorted

    @property
    def indices(self) -> Array:
        """Each routed row's assignment, or -1 for a padding row: [R]."""
        return self._sorted.indices()

    @property
    def counts(self) -> Array:
        """The assignments that each expert was asked for, before any drop: [E]."""
        return self._sorted.counts()

    @property
    def offsets(self) -> Array:
        """The end of each expert's rows, padding included: [E]."""
        return self._sorted.offsets()

    @property
    def num_tokens(self) -> int:
        """T, the number of tokens."""
        return self._sorted.num_tokens()

    @property
    def top_k(self) -> int:
        """k, the experts of each token. It is 1 for a plan of flat ids."""
        return self._sorted.top_k()

    @property
    def num_experts(self) -> int:
        """E, the number of experts."""
        return self._sorted.num_experts()

    @property
    def num_rows(self) -> int:
        """R, the number of routed rows, padding included."""
        return self._sorted.num_rows()

    def __repr__(self) -> str:
        return (
            f"Plan(num_tokens={self.num_tokens}, top_k={self.top_k}, "
            f"num_experts={self.num_experts}, num_rows={self.num_rows})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        arrays = (self.indices, self.counts, self.offsets, tuple(self._sorted.shape()))
        return Plan, (None,), arrays

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        # Python's own form for slots, (None, values), is what older pickles hold.
        self._sorted = state[1]["_sorted"] if state[0] is None else _SortedArrays(*state)


class _SortedArrays:
    """A plan held as arrays, which a graph compiler can follow. It stands in for the native one."""

    def __init__(self, indices: Array, counts: Array, offsets: Array, shape: Sequence[int]) -> None:
        self._indices, self._counts, self._offsets = indices, counts, offsets
        self._shape = shape  # Of the expert ids.

    def indices(self) -> Array:
        return self._indices

    def counts(self) -> Array:
        return self._counts

    def offsets(self) -> Array:
        return self._offsets

    def shape(self) -> Sequence[int]:
        return self._shape

    def num_tokens(self) -> int:
        return self._shape[0] if len(self._shape) == 1 else math.prod(self._shape[:-1])

    def top_k(self) -> int:
        return 1 if len(self._shape) == 1 else self._shape[-1]

    def num_experts(self) -> int:
        return self._counts.shape[0]

    def num_rows(self) -> int:
        return self._indices.shape[0]


def _as_indices(operation: str, plan: Plan, top_k: int | None) -> tuple[Array, int, int]:
    """A plan's indices, k and T."""
    if top_k is None or top_k == plan.top_k:
        return plan.indices, plan.top_k, plan.num_tokens
    if len(plan._sorted.shape()) > 1:
        raise ValueError(f"{operation}: top_k is {top_k}, but the plan was made for {plan.top_k}")
    if top_k < 1 or plan.num_tokens % top_k != 0:
        raise ValueError(
            f"{operation}: top_k is {top_k}, but must divide the {plan.num_tokens} assignments"
        )
    return plan.indices, top_k, plan.num_tokens // top_k


def _unwrap(operation: str, routing: Plan | Array, top_k: int | None) -> tuple[Any, ...]:
    if not isinstance(routing, Plan):
        return routing, top_k, None
    if isinstance(routing._sorted, _SortedArrays):
        return *_as_indices(operation, routing, top_k), routing._sorted.shape()
    return routing._sorted, top_k, None


def route(
    logits: Array,
    top_k: int,
    *,
    scoring: Scoring = "softmax",
    renormalize: bool = False,
    bias: Array | None = None,
    groups: int | None = None,
    top_groups: int | None = None,
    group_ranking: GroupRanking = "top2_sum",
    scale: float = 1.0,
) -> tuple[Array, Array]:
    """Pick each token's `top_k` experts from `logits` [T, E], best first.

    Returns int32 ids and float32 weights, both [T, k]. `scoring` turns logits into scores, and
    experts are picked by score plus `bias` [E]. The weights are the scores alone, divided by their
    sum if `renormalize`, times `scale`.

    With `groups`, experts form that many equal runs, and only the `top_groups` best are eligible.
    A run ranks by the sum of its two best biased scores, or by its best one if `group_ranking` is
    "max". Ties go to the lower id; NaN ranks last.
    """
    return _native.route(
        logits, top_k, scoring, bool(renormalize), bias, groups, top_groups, scale, group_ranking
    )


def plan(
    expert_ids: Array, num_experts: int, *, pad_to: int = 1, capacity: int | None = None
) -> Plan:
    """Sort the assignments `expert_ids` ([T, k], or flat) by expert, stably. -1 means no expert.

    `pad_to` rounds each expert's rows up to a multiple. `capacity` gives each expert exactly that
    many rows, and drops its later assignments.
    """
    return Plan(_native.plan(expert_ids, num_experts, pad_to, capacity))


def gather(
    x: Array,
    routing: Plan | Array,
    top_k: int | None = None,
    *,
    weights: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Copy the tokens `x` [T, D] into routed order, giving [R, D].

    `out[i] = x[indices[i] // k]`, times its weight. Padding rows are zero. `routing` is a Plan, or
    a permutation of [0, L) with `top_k`. `weights` is [L] or [T, k], by assignment.
    """
    return _native.gather(x, _unwrap("gather", routing, top_k), weights, out)


def scatter(
    routed: Array,
    routing: Plan | Array,
    top_k: int | None = None,
    *,
    weights: Array | None = None,
    out: Array | None = None,
) -> Array:
    """Sum the rows of `routed` [R, D] back into token order, giving [T, D].

    Each token gets the weighted sum of its rows, in slot order. The other arguments are those of
    `gather`. A dropped or unrouted assignment adds nothing.
    """
    return _native.scatter(routed, _unwrap("scatter", routing, top_k), weights, out)


def scatter_wgrad(
    routed: Array,
    grad: Array,
    routing: Plan | Array,
    top_k: int | None = None,
    *,
    out: Array | None = None,
) -> Array:
    """The gradient of `scatter`'s weights, as float32 [L], from `routed` [R, D] and `grad` [T, D].

    `out[indices[i]] = dot(routed[i], grad[indices[i] // k])`, and 0 for an assignment with no row.
    """
    return _native.scatter_wgrad(routed, grad, _unwrap("scatter_wgrad", routing, top_k), out)
