"""Builds kernels under other schedules, checks them, and times them in turns with the default.

scripts/schedule scatter by_row                     a named schedule
scripts/schedule grouped_mm mine --new              starts one, as a copy of the default
scripts/schedule grouped_mm Adams2019:beam_size=1   an autoscheduler, with a parameter
scripts/schedule tasks row_block=64,128,256         the wrapper's task sizes
scripts/schedule linkable                           the linkable layer and matmuls beside the API's
"""

import argparse
import os
import re
from pathlib import Path

from comparison.calls import OPERATIONS
from comparison.models import MODELS
from experiments import device, reports
from experiments.build import (
    AUTOSCHEDULERS,
    DEVICE_AUTOSCHEDULERS,
    SEARCH_SECONDS,
    Variant,
    build_all,
    cmake,
)
from experiments.kernels import KERNELS, LINKABLE, ON_DEVICE, function_of, symbol_of
from experiments.recipe import NAMED, start_schedule

import halmoe

TREE = Path(halmoe.__file__).parents[3]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("kernels", help=f"tasks, linkable, all, or some with commas between: {', '.join(KERNELS)}")
    add("schedules", nargs="*", help="NAME or NAME:parameter=value,...; by default, all there are")
    add("--new", action="store_true", help="write the named schedules as copies of the default")
    add("--plugin", action="append", default=[], type=plugin_path, help="an autoscheduler's .so")
    add("--export", type=callers_path, help="a folder for the library and header, if they pass")
    add("--search-seconds", type=int, default=SEARCH_SECONDS, help="an autoscheduler's time")
    add("--variant", help="of the kernel, as generators/CMakeLists.txt lists them, such as f32")
    add("--model", choices=MODELS, default="qwen3", help="for the work and for the estimates")
    add("--tokens", type=int, default=0, help="likewise; by default, each kernel's own")
    add("--seconds", type=float, default=1, help="the time budget of each kernel and size")
    add("--only", choices=["build", "time"], help="one half of the job, to time on an idle machine")
    add("--operation", choices=OPERATIONS, default="experts", metavar="NAME", help="for tasks")
    add(
        "--rows",
        type=int,
        nargs="+",
        default=[2, 32, 128],
        help="of each expert, for linkable",
    )
    return parser


def callers_path(text: str) -> Path:
    """The script has moved to the checkout's root, and the path is from where it was called."""
    return Path(os.environ.get("HALMOE_CALLED_FROM", ""), text).absolute()


def plugin_path(text: str) -> Path:
    if not (path := callers_path(text)).is_file():
        raise argparse.ArgumentTypeError(f"{path} does not exist")
    return path


def kernels_of(text: str, will_run: bool) -> list[str]:
    if text == "all":
        lacks_device = will_run and not device.is_available()
        return [name for name in KERNELS if not (lacks_device and name in ON_DEVICE)]
    for kernel in text.split(","):
        if kernel not in KERNELS:
            raise ValueError(f"the kernel is {kernel}, but must be one of {', '.join(KERNELS)}")
    return text.split(",")


def variants_of(kernel: str, arguments: argparse.Namespace) -> list[Variant]:
    named = sorted(path.stem for path in (NAMED / kernel).glob("*.h"))
    known = [*named, *(DEVICE_AUTOSCHEDULERS if kernel in ON_DEVICE else AUTOSCHEDULERS)]
    function = function_of(kernel, arguments.variant or KERNELS[kernel].variant)
    variants = []
    for schedule in dict.fromkeys(arguments.schedules or known):
        form = re.fullmatch(r"([^:;,=]+)(:\w+=[^,;]+(,\w+=[^,;]+)*)?", schedule)
        if not form:
            raise ValueError(f"a schedule is NAME or NAME:parameter=value,..., not {schedule}")
        if form[1] not in known and not arguments.plugin:
            raise ValueError(f"{kernel} has no schedule {form[1]}, only {', '.join(known)}")
        variants.append(Variant(TREE, function, schedule, is_automatic=form[1] not in named))
    return variants


def build_shipped_kernels(arguments: argparse.Namespace) -> None:
    if arguments.only != "time":
        cmake("--build", TREE, "--target", "halmoe_linkable")


def try_schedules(arguments: argparse.Namespace) -> None:
    will_run = not arguments.new and arguments.only != "build"
    kernels = kernels_of(arguments.kernels, will_run)
    if arguments.new:
        if not arguments.schedules:
            raise ValueError("--new needs a name for the schedule")
        for kernel in kernels:
            for name in arguments.schedules:
                print(start_schedule(kernel, name))
        return
    variants = {kernel: variants_of(kernel, arguments) for kernel in kernels}
    if will_run and set(kernels) & set(ON_DEVICE) and not device.is_available():
        raise ValueError("timing a CUDA kernel needs a device and PyTorch; `--only build` does not")
    if arguments.export and (len(arguments.schedules) != 1 or not will_run):
        raise ValueError("--export takes one schedule, and must check it")
    if set(kernels) & set(LINKABLE):
        build_shipped_kernels(arguments)
    every = [variant for of_kernel in variants.values() for variant in of_kernel]
    if arguments.only != "time":
        sizes = arguments.model, arguments.tokens
        build_all(TREE, every, *sizes, arguments.plugin, arguments.search_seconds)
    if will_run and (failed := reports.schedules(variants, arguments)):
        raise SystemExit(f"Failed: {', '.join(failed)}")
    for variant in every if arguments.export else []:
        variant.export(symbol_of(variant.function), arguments.export)


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    if arguments.tokens < 0 or min(arguments.search_seconds, *arguments.rows) < 1:
        parser.error("--tokens, --rows and --search-seconds must be positive")
    try:
        if arguments.kernels == "tasks":
            reports.task_sizes(arguments, TREE / "bench" / "experiments" / "tasks.png")
        elif arguments.kernels == "linkable":
            build_shipped_kernels(arguments)
            reports.linkable(arguments)
        else:
            try_schedules(arguments)
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
