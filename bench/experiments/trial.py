"""Checks a kernel's variants inside a real operation, and times them in turns with the default."""

import math
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any

from comparison.calls import Case, flat, relative_error

#: A variant is given up once its first call has taken this many times the default's, and a second.
#: Autoschedulers are up to a hundred times slower on the whole matmuls.
PATIENCE = 200
FEWEST_ROUNDS, MOST_ROUNDS = 3, 25


@dataclass
class Outcome:
    #: What the switch is given: a variant's address, or task sizes. None is the default.
    choice: Any = None
    failure: str | None = None
    error: float = math.nan
    #: Each round's seconds in the kernel, and in the whole operation.
    rounds: list[tuple[float, float]] = field(default_factory=list)

    def medians(self) -> list[float]:
        return [statistics.median(seconds) for seconds in zip(*self.rounds, strict=True)]


class Trial:
    def __init__(self, work: Callable[[], tuple[Any, Case]]) -> None:
        """`work` gives the switch, whose `run` makes a call under a choice, and the call."""
        self.work = work
        self.switch, case = work()
        self.call = case.call
        self.expected = flat(case.reference())
        self.result, (in_kernel, self.seconds) = self.timed(None)
        self.usual = flat(self.result)
        self.default = Outcome(error=relative_error(self.usual, self.expected))
        if in_kernel == 0:
            self.default.failure = "not launched at this size"
        elif not self.default.error < 0.05:
            self.default.failure = f"wrong by {self.default.error:.1g}"

    def __reduce__(self) -> tuple[Any, ...]:
        """A child that is not forked draws the same work again."""
        return Trial, (self.work,)

    def timed(self, choice: Any) -> tuple[Any, tuple[float, float]]:
        start = time.perf_counter()
        result, in_kernel = self.switch.run(choice, self.call)
        return result, (in_kernel, time.perf_counter() - start)

    def send_errors(self, choose: Callable[[], Any], pipe: Connection, log: str) -> None:
        for stream in (1, 2):
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
        self.result[...] = math.nan  # The call may reuse it.
        pipe.send("started")
        result = flat(self.timed(choose())[0])
        pipe.send([relative_error(result, other) for other in (self.expected, self.usual)])

    def errors_of(self, choose: Callable[[], Any]) -> list[float] | str:
        """Or what went wrong. In a child process, since a variant may abort or never end."""
        ours, theirs = multiprocessing.Pipe()
        # CUDA does not survive a fork.
        context = multiprocessing.get_context("spawn" if hasattr(self.result, "cuda") else "fork")
        with tempfile.NamedTemporaryFile("w+") as log:
            child = context.Process(target=self.send_errors, args=(choose, theirs, log.name))
            child.start()
            theirs.close()
            try:
                ours.recv()
                limit = 1 + PATIENCE * self.seconds
                return ours.recv() if ours.poll(limit) else f"no result after {limit:.1f} s"
            except EOFError:
                found = re.search(r"Error: (.+)", log.read())
                return f"fails: {found[1]}" if found else "crashes"
            finally:
                child.kill()
                child.join()

    def check(self, choose: Callable[[], Any]) -> Outcome:
        errors = self.errors_of(choose)
        if isinstance(errors, str):
            return Outcome(failure=errors)
        error, difference = errors
        # Another order of summing may round differently, but no worse than the types do.
        tolerance = 2 * self.default.error + 1e-5
        if not (error <= tolerance and difference <= tolerance):
            return Outcome(failure=f"wrong by {max(error, difference):.1g}")
        return Outcome(choose(), error=error)

    def time_in_turns(
        self, outcomes: list[Outcome], budget_seconds: float, flush: Callable[[], object]
    ) -> None:
        running = [outcome for outcome in outcomes if not outcome.failure]
        self.call()  # After a fork, the first write to each page is slow.
        deadline = time.perf_counter() + budget_seconds
        for done in range(MOST_ROUNDS):
            if done >= FEWEST_ROUNDS and time.perf_counter() > deadline:
                break
            for outcome in running:
                flush()
                outcome.rounds.append(self.timed(outcome.choice)[1])
