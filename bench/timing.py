"""Times rivals in turns, so that a noisy machine slows them all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any


def in_turns(
    rivals: Mapping[str, Callable[..., Any]],
    rounds: int,
    draw: Callable[[], tuple[Any, ...]] = tuple,
) -> dict[str, float]:
    """Each rival's median milliseconds, after one round of warm-up.

    `draw` makes a call's arguments outside its timing. It is asked afresh for every call, so that
    no rival finds in cache what the one before it read.
    """
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, run in rivals.items():
            arguments = draw()
            start = time.perf_counter()
            run(*arguments)
            times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(values[1:]) for name, values in times.items()}
