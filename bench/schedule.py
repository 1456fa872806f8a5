"""Builds kernels under other schedules, checks them, and times them in turns with the default.

Run: scripts/schedule scatter by_row
"""

import argparse
from pathlib import Path

from comparison import machine
from comparison.calls import CacheFlusher
from comparison.cases import MODELS
from comparison.table import markdown_rows, milliseconds
from experiments.build import AUTOSCHEDULERS, Variant, build_all
from experiments.kernels import KERNELS, case_of, function_of
from experiments.trial import Outcome, Trial

import halmoe

NAMED = Path(__file__).parents[1] / "schedules" / "named"
HEAD = ["Kernel", "In", "Schedule", "Kernel, ms", "Ratio to default", "Operation, ms", "Error"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("kernels", help=f"all, or some of these with commas between: {', '.join(KERNELS)}")
    add("schedules", nargs="*", help="named ones or autoschedulers; by default, all of both")
    add("--variant", help="of the kernel, as generators/CMakeLists.txt lists them")
    add("--model", choices=MODELS, default="qwen3", help="for the work and for the estimates")
    add("--tokens", type=int, default=0, help="likewise; by default, each kernel's own")
    add("--seconds", type=float, default=1, help="the time budget of each kernel and size")
    add("--only", choices=["build", "time"], help="one half of the job, to time on an idle machine")
    arguments = parser.parse_args()
    arguments.kernels = (
        list(KERNELS) if arguments.kernels == "all" else arguments.kernels.split(",")
    )
    if arguments.tokens < 0:
        parser.error("--tokens must be positive")
    for kernel in arguments.kernels:
        if kernel not in KERNELS:
            parser.error(f"the kernel is {kernel}, but must be one of {', '.join(KERNELS)}")
        for name in set(arguments.schedules) - set(schedules_of(kernel)):
            parser.error(f"{kernel} has no schedule {name}, only {', '.join(schedules_of(kernel))}")
    return arguments


def schedules_of(kernel: str) -> list[str]:
    return [*sorted(path.stem for path in (NAMED / kernel).glob("*.h")), *AUTOSCHEDULERS]


def cells_of(outcome: Outcome, default: Outcome) -> list[str]:
    if outcome.failure:
        return [outcome.failure.replace("|", "/"), "", "", ""]
    in_kernel, whole = outcome.medians()
    ratio = f"{in_kernel / default.medians()[0]:.2f}"
    return [milliseconds(1e3 * in_kernel), ratio, milliseconds(1e3 * whole), f"{outcome.error:.0e}"]


def report(variants: dict[str, list[Variant]], arguments: argparse.Namespace) -> list[str]:
    """Prints the table, and returns the written schedules that failed."""
    machine.use_threads(None)
    flush = CacheFlusher()
    print(markdown_rows([HEAD]))
    failed = []
    for kernel, of_kernel in variants.items():
        function, use = of_kernel[0].function, KERNELS[kernel]
        trial = Trial(function, case_of(function, arguments.model, arguments.tokens))
        outcomes = {"default": trial.default}
        if not trial.default.failure:
            outcomes |= {variant.schedule: trial.check(variant) for variant in of_kernel}
        trial.time_in_turns(list(outcomes.values()), arguments.seconds, flush)
        title = [kernel, f"{use.operation}, T = {arguments.tokens or use.tokens}"]
        for name, outcome in outcomes.items():
            row = [*title, name, *cells_of(outcome, trial.default)]
            print(f"| {' | '.join(row)} |", flush=True)
            title = ["", ""]
            if outcome.failure and name not in AUTOSCHEDULERS:
                failed.append(f"{name} of {kernel}")
    return failed


def main() -> None:
    arguments = parse_arguments()
    tree = Path(halmoe.__file__).parents[3]
    variants = {
        kernel: [
            Variant(tree, function_of(kernel, arguments.variant or KERNELS[kernel].variant), name)
            for name in dict.fromkeys(arguments.schedules or schedules_of(kernel))
        ]
        for kernel in arguments.kernels
    }
    if arguments.only != "time":
        every = [variant for of_kernel in variants.values() for variant in of_kernel]
        build_all(tree, every, arguments.model, arguments.tokens)
    if arguments.only != "build" and (failed := report(variants, arguments)):
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
