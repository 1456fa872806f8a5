"""Runs the trials of bench/schedule.py, and prints their tables."""

import itertools
import math
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from comparison.calls import CacheFlusher, Calls, flat, relative_error
from comparison.models import MODELS
from comparison.pools import FLOATS, QUANTISED
from tables import markdown_rows, milliseconds
from timing import in_turns

from experiments import tasks
from experiments.build import Variant
from experiments.kernels import KERNELS, LINKABLE, symbol_of, work_of
from experiments.linkable import ORDERS, Linked, Products
from experiments.switch import load_variant
from experiments.trial import Outcome, Trial

LAYER_TOKENS = (1, 32, 512)
TURN_MILLISECONDS = 50


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def speed_of(outcome: Outcome, default: Outcome) -> float:
    return default.medians()[0] / outcome.medians()[0]


def cells_of(outcome: Outcome, default: Outcome) -> list[str]:
    """The time in the kernel, the speed, the operation's time, and the error."""
    if outcome.failure:
        return [outcome.failure.replace("|", "/"), "", "", ""]
    in_kernel, whole = (milliseconds(1e3 * seconds) for seconds in outcome.medians())
    return [in_kernel, f"{speed_of(outcome, default):#.3g}", whole, f"{outcome.error:.0e}"]


def checked(trial: Trial, variant: Variant) -> Outcome:
    if failure := variant.failure():
        return Outcome(failure=failure)
    return trial.check(partial(load_variant, variant.file("so"), symbol_of(variant.function)))


def schedules(variants: dict[str, list[Variant]], arguments: Namespace) -> list[str]:
    """Returns the schedules that failed. An autoscheduler may, unless it is to be exported."""
    flush = CacheFlusher()
    head = ["Kernel", "In", "Schedule", "Kernel, ms", "Speed", "Operation, ms", "Error"]
    print(markdown_rows([head]))
    failed = []
    for kernel, of_kernel in variants.items():
        use = KERNELS[kernel]
        trial = Trial(partial(work_of, of_kernel[0].function, arguments.model, arguments.tokens))
        outcomes = {"default": trial.default}
        if not trial.default.failure:
            outcomes |= {variant.schedule: checked(trial, variant) for variant in of_kernel}
        trial.time_in_turns(list(outcomes.values()), arguments.seconds, flush)
        title = [kernel, f"{use.operation}, T = {arguments.tokens or use.tokens}"]
        automatic = [variant.schedule for variant in of_kernel if variant.is_automatic]
        for name, outcome in outcomes.items():
            print_row(*title, name, *cells_of(outcome, trial.default))
            title = ["", ""]
            if outcome.failure and (arguments.export or name not in automatic):
                failed.append(f"{name} of {kernel}")
    return failed


def kind_of(arguments: Namespace, kinds: list[str]) -> str:
    if (kind := arguments.variant or "bf16") not in kinds:
        raise ValueError(f"--variant is {kind}, but must be one of {', '.join(kinds)}")
    return kind


def task_sizes(arguments: Namespace, picture: Path) -> None:
    choices = tasks.choices_of(arguments.schedules or tasks.USUAL_SWEEP)
    model, tokens = MODELS[arguments.model], arguments.tokens or 512
    kind = kind_of(arguments, [*FLOATS, *QUANTISED])
    case = getattr(Calls(model, kind, tokens), arguments.operation)()
    trial = Trial(lambda: (tasks.TaskSizes(), case))
    if trial.default.failure:
        raise SystemExit(f"The default is {trial.default.failure}")
    outcomes = [trial.check(choice.copy) for choice in choices]
    trial.time_in_turns([trial.default, *outcomes], arguments.seconds, CacheFlusher())

    print(markdown_rows([[*choices[0], "Time, ms", "Speed", "Error"]]))
    default = dict.fromkeys(choices[0], "default")
    for choice, outcome in zip([default, *choices], [trial.default, *outcomes], strict=True):
        time, speed, _, error = cells_of(outcome, trial.default)
        print_row(*map(str, choice.values()), time, speed, error)
    speeds = [(each.choice, speed_of(each, trial.default)) for each in outcomes if each.rounds]
    if speeds:
        tasks.plot(speeds, f"{arguments.operation}, {model.title}, {kind}, T = {tokens}", picture)
        print(f"\nThe plot is {picture}")


def beside_api(linked: Linked, seconds: float) -> list[str]:
    """Each side's time, and the speed. A turn is a run of calls, as a model makes them."""
    if not (error := relative_error(flat(linked()), flat(linked.api.call()))) < 1e-3:
        raise SystemExit(f"{linked.symbol} differs from the API's by {error:.1g}")
    sides = {"linkable": linked, "api": linked.api.call}
    once = sum(in_turns(sides, 1).values())
    calls = math.ceil(TURN_MILLISECONDS / once)

    def turn(side: Callable[[], object]) -> None:
        for _ in range(calls):
            linked.vary()
            side()

    rounds = max(3, round(1e3 * seconds / once / calls))
    ours, api = in_turns(
        {name: partial(turn, side) for name, side in sides.items()}, rounds
    ).values()
    return [milliseconds(ours / calls), milliseconds(api / calls), f"{api / ours:.2f}"]


def linkable(arguments: Namespace) -> None:
    """In a matmul every expert has the same rows, unless --tokens are routed at random."""
    model, kind = MODELS[arguments.model], kind_of(arguments, list(FLOATS))
    even = [rows * model.experts // model.top_k for rows in arguments.rows]
    head = ["Kernel", "Weights", "T", "Rows an expert", "Linkable, ms", "API, ms", "Speed"]
    print(markdown_rows([head]))
    for kernel in arguments.schedules or LINKABLE:
        if kernel not in LINKABLE:
            raise ValueError(f"the kernel is {kernel}, but must be one of {', '.join(LINKABLE)}")
        is_even = kernel != "moe" and not arguments.tokens
        batches = even if is_even else [arguments.tokens] if arguments.tokens else LAYER_TOKENS
        orders = ORDERS[:1] if kernel == "grouped_mm_wgrad" else ORDERS
        for order, tokens in itertools.product(orders, batches):
            linked = getattr(Products(model, kind, tokens, is_even, order), kernel)()
            rows = f"{tokens * model.top_k / model.experts:g}"
            print_row(kernel, order, str(tokens), rows, *beside_api(linked, arguments.seconds))
