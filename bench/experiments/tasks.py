"""Sweeps the sizes by which the wrapper cuts a matmul into tasks."""

import ctypes
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from experiments.switch import module

#: The fields of `Blocking` in cpu/matmul/engine/blocking.h, in the order of task_sizes.cpp.
SIZES = (
    "row_block",
    "sum_bytes",
    "strip_bytes",
    "tasks_per_thread",
    "large_task_rows",
    "smallest_task",
    "fetch_rows",
)
USUAL_SWEEP = ["row_block=32,64,128,256,512", "tasks_per_thread=2,16,64"]
Choice = dict[str, int]


class TaskSizes:
    def run(self, choice: Choice | None, call: Callable[[], Any]) -> tuple[Any, float]:
        chosen = (ctypes.c_int64 * len(SIZES)).in_dll(module(), "halmoe_chosen_sizes")
        chosen[:] = [(choice or {}).get(size, 0) for size in SIZES]
        start = time.perf_counter()
        result = call()
        return result, time.perf_counter() - start


def choices_of(sweeps: list[str]) -> list[Choice]:
    """Every combination of words such as `row_block=64,128`."""
    values = {}
    for sweep in sweeps:
        size, _, listed = sweep.partition("=")
        if size not in SIZES:
            raise SystemExit(f"the size is {size}, but must be one of {', '.join(SIZES)}")
        if not all(text.isdecimal() and 0 < int(text) < 2**31 for text in listed.split(",")):
            raise SystemExit(f"{size} takes positive integers with commas between, not '{listed}'")
        values[size] = sorted({int(text) for text in listed.split(",")})
    return [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]


def plot(speeds: list[tuple[Choice, float]], title: str, path: Path) -> None:
    """The first size runs along the axis, and each combination of the others is a line."""
    from matplotlib.figure import Figure  # Slow to import, and needed here alone.

    lines: dict[str, dict[int, float]] = {}
    for choice, speed in speeds:
        (along, value), *others = choice.items()
        lines.setdefault(", ".join(f"{size} = {n}" for size, n in others), {})[value] = speed
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.add_subplot()
    axes.axhline(1, color="grey", linestyle="--", label="default")
    for label, line in lines.items():
        axes.plot(list(line), list(line.values()), "o-", label=label)
    axes.set(xscale="log", xlabel=along, ylabel="Speed, relative to the default", title=title)
    ticks = sorted({value for line in lines.values() for value in line})
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)
