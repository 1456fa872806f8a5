"""Decides from sizes alone whether a model's experts are on the card, paged, or on the CPU."""

from __future__ import annotations

import operator
import re
from typing import Any, Literal, NamedTuple, TypeAlias

#: Bytes, or such as "6GiB" or "7.5GB". None takes what is free, and "cpu" runs them on the host.
ExpertMemory: TypeAlias = int | str | None

#: Left free for the attention cache, activations and workspace. A small card leaves a quarter.
RESERVE = 2 * 2**30
#: Pinned memory cannot be swapped, so taking all that is available would stall the machine.
_PINNED_SHARE = 0.9
_UNITS = {"": 1, "MB": 10**6, "GB": 10**9, "MiB": 2**20, "GiB": 2**30}


class LayerSize(NamedTuple):
    experts: int
    nbytes: int


class Needs(NamedTuple):
    """The bytes that a model takes on a card."""

    layers: dict[str, LayerSize]
    #: Of everything but the experts.
    others: int


class Room(NamedTuple):
    """The bytes that are free."""

    card: int
    host: int


class Residence(NamedTuple):
    kind: Literal["resident", "paged", "cpu", "too large"]
    #: What goes where, and why.
    account: str
    #: For each layer, if they are paged.
    slots: dict[str, int] | None = None


def size_in_words(nbytes: float) -> str:
    unit = "GiB" if nbytes >= _UNITS["GiB"] else "MiB"
    return f"{nbytes / _UNITS[unit]:.2f} {unit}"


def checked_expert_memory(given: Any) -> int | Literal["cpu"] | None:
    if given is None or given == "cpu":
        return given
    if isinstance(given, str):
        size = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(MB|GB|MiB|GiB)|([0-9]+)", given)
        if size is not None:
            return int(size[3]) if size[3] else int(float(size[1]) * _UNITS[size[2]])
    elif hasattr(given, "__index__") and not isinstance(given, bool) and given >= 0:
        return operator.index(given)
    raise ValueError(
        f"expert_memory is {given!r}, but must be a whole number of bytes, a size such as '6GiB', "
        "'cpu' or None"
    )


def _slots_within(budget: int, layers: dict[str, LayerSize]) -> dict[str, int]:
    """Every layer gets the same share, since real routing repeats in all of them."""
    total = sum(layer.nbytes for layer in layers.values())
    slots = {name: layer.experts * budget // total for name, layer in layers.items()}
    spare = budget - sum(slots[name] * nbytes / count for name, (count, nbytes) in layers.items())
    for name, (count, nbytes) in layers.items():
        if nbytes / count <= spare:
            slots[name] += 1
            spare -= nbytes / count
    return slots


def residence_for(needs: Needs, room: Room, asked: int | Literal["cpu"] | None) -> Residence:
    """`asked` is `expert_memory`. More than the card has left is taken for None."""
    total = sum(layer.nbytes for layer in needs.layers.values())
    experts = f"{size_in_words(total)} of experts"
    others = f"{size_in_words(needs.others)} of other weights"
    left = room.card - needs.others
    if left < 0:
        account = f"the card has {size_in_words(room.card)} free, which is too little for {others}"
        return Residence("too large", f"{account}, even without {experts}")
    on_cpu = f"{experts} run on the CPU, and {others} are on the card"
    if asked == "cpu":
        return Residence("cpu", on_cpu)

    by_default = max(left - min(RESERVE, room.card // 4), 0)
    budget = by_default if asked is None or asked > left else asked
    if total <= budget:
        return Residence("resident", f"{experts} and {others} are on the card")
    if total > _PINNED_SHARE * room.host:
        return Residence(
            "cpu",
            f"{on_cpu}, because the card has room for {size_in_words(budget)} of experts, and the "
            f"host can pin only {size_in_words(_PINNED_SHARE * room.host)}",
        )
    slots = _slots_within(budget, needs.layers)
    share = sum(slots.values()) / sum(layer.experts for layer in needs.layers.values())
    return Residence(
        "paged",
        f"{experts} are paged from pinned host memory, and the card holds {share:.0%} of them, in "
        f"{size_in_words(budget)}, beside {others}",
        slots,
    )
