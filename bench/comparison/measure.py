"""Checks and times the sides of a contest in turns, one cell of the table at a time."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

import halmoe
from comparison.cases import Batch, draw_batch, draw_ids
from comparison.contest import OURS, Contest, Side
from comparison.machine import peak_growth
from comparison.models import Model
from comparison.vllm_worker import wake_threads

#: A cell overruns its budget up to OVERRUN times to get FEWEST_ROUNDS.
FEWEST_ROUNDS, OVERRUN = 3, 10
MOST_ROUNDS = 300
#: A slow call that takes this many times its own library's best path has lost. With fewer rows for
#: each expert it may yet win at more tokens, as float32 does once memory is no longer the limit.
LOST_FACTOR, SLOW_SECONDS, DECISIVE_ROWS = 2, 0.25, 8


def take_turn(side: Side, batch: Batch) -> tuple[float, Any]:
    call = side.load(batch)
    time.sleep(side.spin_seconds)
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    if side.spin_seconds:
        time.sleep(side.spin_seconds)
        wake_threads()
    return result if side.times_itself else (seconds, result)


def flat(result: Any) -> torch.Tensor:
    tensor = result if isinstance(result, torch.Tensor) else torch.from_numpy(np.array(result))
    return tensor.flatten().to(torch.float32, copy=True)


def relative_error(result: torch.Tensor, expected: torch.Tensor) -> float:
    return float((result[: len(expected)] - expected).norm() / expected.norm())


@dataclass
class Series:
    """The cells of one contest and routing, to be measured from the fewest tokens to the most."""

    contest: Contest
    model: Model
    routing: str
    budget_seconds: float
    #: Why each side that no longer runs does not.
    dropped: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for side in self.contest.sides:
            if self.routing == "hot" and self.model.top_k > 2 and not side.takes_repeated_ids:
                self.dropped[side.name] = "cannot take a token that names an expert twice"

    def running(self) -> list[Side]:
        return [side for side in self.contest.sides if side.name not in self.dropped]

    def check(self, batch: Batch) -> dict[str, dict[str, Any]]:
        """Each side's first call, held against the reference and, whole, against ours."""
        expected = self.contest.reference(batch).flatten()
        records: dict[str, dict[str, Any]] = {}
        ours = None
        for side in self.running():
            record = records[side.name] = {"library": side.library}
            halmoe.release_workspace()
            with peak_growth(record):
                seconds, result = take_turn(side, batch)
            if side.times_itself:
                record.pop("peak_mib", None)
            result = flat(result)
            ours = result if ours is None else ours
            record.update(seconds=[seconds], error=relative_error(result, expected))
            for other, error in (
                ("the reference", record["error"]),
                (OURS, relative_error(result, ours)),
            ):
                if not error <= self.contest.tolerance:
                    raise SystemExit(f"{side.name} differs from {other} by {error:.2g}")
        return records

    def drop_losers(self, records: dict[str, dict[str, Any]], tokens: int) -> None:
        if tokens * self.model.top_k < DECISIVE_ROWS * self.model.experts:
            return
        first = {side: records[side.name]["seconds"][0] for side in self.running()}
        for side, seconds in first.items():
            best = min(taken for other, taken in first.items() if other.library == side.library)
            if side.library != OURS and seconds > max(SLOW_SECONDS, LOST_FACTOR * best):
                self.dropped[side.name] = (
                    f"dropped once it took over {LOST_FACTOR} times as long as another path of "
                    f"{side.library}"
                )

    def wants_round(self, rounds: int, seconds: float) -> bool:
        if rounds < FEWEST_ROUNDS:
            return seconds * (rounds + 1) / rounds < OVERRUN * self.budget_seconds
        return seconds < self.budget_seconds and rounds < MOST_ROUNDS

    def measure(self, tokens: int) -> dict[str, Any]:
        """In a round every side does the same work, on experts picked afresh for each call."""
        absent = dict(self.dropped)
        batch = draw_batch(self.model, tokens, self.routing, self.contest.x_dtype)
        records = self.check(batch)
        self.drop_losers(records, tokens)
        sides = self.running()
        work = [self.contest.work(batch)]
        first_round = sum(records[side.name]["seconds"][0] for side in sides)
        start = time.perf_counter() - first_round
        while self.wants_round(len(work), time.perf_counter() - start):
            batch = replace(batch, ids=draw_ids(self.model, tokens, self.routing))
            work.append(self.contest.work(batch))
            for place in torch.randperm(len(sides)).tolist():
                seconds, _ = take_turn(sides[place], batch.relabelled(self.model.experts))
                records[sides[place].name]["seconds"].append(seconds)
        return {"sides": records, "absent": absent, "work": work}
