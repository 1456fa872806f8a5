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

import torch
from comparison.calls import Case
from comparison.measure import flat, relative_error

from experiments.build import Variant
from experiments.switch import Switch, load_variant

#: A variant is given up once its first call has taken this many times the default's, and a second.
PATIENCE = 20
FEWEST_ROUNDS, MOST_ROUNDS = 3, 25


@dataclass
class Outcome:
    address: int | None = None
    failure: str | None = None
    error: float = math.nan
    #: Each round's seconds in the kernel, and in the whole operation.
    rounds: list[tuple[float, float]] = field(default_factory=list)

    def medians(self) -> list[float]:
        return [statistics.median(seconds) for seconds in zip(*self.rounds, strict=True)]


class Trial:
    def __init__(self, function: str, case: Case) -> None:
        self.switch, self.call = Switch.of(function), case.call
        self.expected = flat(case.reference())
        self.result, (in_kernel, self.seconds) = self.timed(None)
        self.usual = flat(self.result)
        self.default = Outcome(error=relative_error(self.usual, self.expected))
        if in_kernel == 0:
            self.default.failure = "not launched at this size"
        elif not self.default.error < 0.05:
            self.default.failure = f"wrong by {self.default.error:.1g}"

    def timed(self, address: int | None) -> tuple[torch.Tensor, tuple[float, float]]:
        start = time.perf_counter()
        result, in_kernel = self.switch.run(address, self.call)
        return result, (in_kernel, time.perf_counter() - start)

    def send_errors(self, address: int | None, pipe: Connection, log: int) -> None:
        for stream in (1, 2):
            os.dup2(log, stream)
        torch.set_num_threads(1)  # OpenMP's team does not survive a fork.
        self.result.fill_(math.nan)  # The call may reuse it.
        pipe.send("started")
        result = flat(self.timed(address)[0])
        pipe.send([relative_error(result, other) for other in (self.expected, self.usual)])

    def errors_of(self, address: int | None) -> list[float] | str:
        """Or what went wrong. In a child process, since a variant may abort or never end."""
        ours, theirs = multiprocessing.Pipe()
        with tempfile.TemporaryFile("w+") as log:
            fork = multiprocessing.get_context("fork")
            child = fork.Process(target=self.send_errors, args=(address, theirs, log.fileno()))
            child.start()
            theirs.close()
            try:
                ours.recv()
                limit = 1 + PATIENCE * self.seconds
                return ours.recv() if ours.poll(limit) else f"no result after {limit:.1f} s"
            except EOFError:
                log.seek(0)
                found = re.search(r"Error: (.+)", log.read())
                return f"fails an assertion: {found[1]}" if found else "crashes"
            finally:
                child.kill()
                child.join()

    def check(self, variant: Variant) -> Outcome:
        if failure := variant.failure():
            return Outcome(failure=failure)
        address = load_variant(variant.file("so"))
        errors = self.errors_of(address)
        if isinstance(errors, str):
            return Outcome(failure=errors)
        error, difference = errors
        # Another order of summing may round differently, but no worse than the types do.
        tolerance = 2 * self.default.error + 1e-5
        if not (error <= tolerance and difference <= tolerance):
            return Outcome(failure=f"wrong by {max(error, difference):.1g}")
        return Outcome(address, error=error)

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
                outcome.rounds.append(self.timed(outcome.address)[1])
