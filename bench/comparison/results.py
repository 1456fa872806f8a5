"""A run's JSON, and the figures that follow from it."""

import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from comparison.contest import OURS
from comparison.measure import FEWEST_ROUNDS

Cell = dict[str, Any]
KEY = ("operation", "weights", "routing", "model", "tokens")


def merged(cells: Iterable[Cell]) -> list[Cell]:
    """A later cell replaces the same one whole, so a ratio always comes from one run."""
    return list({tuple(cell[part] for part in KEY): cell for cell in cells}.values())


def load(path: Path) -> list[Cell]:
    return json.loads(path.read_text())


def median_of_rounds(values: Iterable[float]) -> float:
    """Without the first, cold round, if there are enough others."""
    rounds = list(values)
    return statistics.median(rounds[1:] if len(rounds) > FEWEST_ROUNDS else rounds)


def summarise(cell: Cell) -> None:
    """Adds the medians to a cell that has its rounds and ceilings."""
    ceilings = cell["ceilings"]
    rate = ceilings["flops_per_second"]
    if cell["weights"] == "bf16":
        rate = ceilings.get("bfloat16_flops_per_second", rate)
    roofline = [
        max(flops / rate, size / ceilings["bytes_per_second"]) for flops, size in cell["work"]
    ]
    cell["roofline_ms"] = 1e3 * median_of_rounds(roofline)
    for side in cell["sides"].values():
        side["ms"] = 1e3 * median_of_rounds(side["seconds"])
        # A side that was dropped has the first round alone.
        rounds = zip(roofline, side["seconds"], strict=False)
        side["roofline_share"] = median_of_rounds(least / taken for least, taken in rounds)


def speedups(cell: Cell) -> dict[str, float]:
    """For each peer, the time of its fastest path over that of our first entry."""
    ours, *others = cell["sides"].values()
    best: dict[str, float] = {}
    for side in others:
        if side["library"] != OURS:
            ratio = side["ms"] / ours["ms"]
            best[side["library"]] = min(ratio, best.get(side["library"], ratio))
    return best


def grouped(cells: Iterable[Cell], *parts: str) -> dict[tuple[Any, ...], list[Cell]]:
    groups: dict[tuple[Any, ...], list[Cell]] = {}
    for cell in cells:
        groups.setdefault(tuple(cell[part] for part in parts), []).append(cell)
    return groups


def rows_of(cells: Iterable[Cell]) -> list[Cell]:
    models = grouped(cells, "model").values()
    return [cell for model in models for cell in sorted(model, key=lambda cell: cell["tokens"])]
