"""Times halmoe beside each installed peer, in turns, and writes JSON, a Markdown table and a plot.

Run: scripts/compare --models qwen3 --tokens 1 32 512
"""

import argparse
import importlib.util
import itertools
import json
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from comparison import UnavailableError, machine, operations, results
from comparison.cases import ROUTINGS, TOKENS
from comparison.layer import layer
from comparison.measure import Series
from comparison.models import MODELS
from comparison.pools import FLOATS, QUANTISED
from comparison.results import Cell
from comparison.table import markdown, time_of

OPERATIONS = {
    "layer": layer,
    "gather": operations.gather,
    "gather_mm": operations.gather_mm,
    "matmul": operations.matmul,
}
PEERS = ("transformers", "ggml", "vllm", "torch", "mlx", "openblas")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--operations", nargs="+", choices=OPERATIONS, default=["layer"], help="what to time")
    add("--models", nargs="+", choices=MODELS, default=list(MODELS), help="whose shapes")
    add("--tokens", nargs="+", type=positive, default=TOKENS, help="batch sizes")
    add("--weights", nargs="+", choices=[*FLOATS, *QUANTISED], default=["bf16"], help="their type")
    add("--routing", nargs="+", choices=ROUTINGS, default=["uniform"], help="hot: one takes half")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="give none for halmoe alone")
    add("--seconds", type=float, default=3, help="the time budget of each cell")
    add("--threads", type=positive, help="for every side, if not all that may be used")
    add("--out", type=Path, default="build/comparison", help="writes OUT.json, .md and .png")
    add(
        "--merge", nargs="+", type=Path, metavar="JSON", help="reports earlier runs, timing nothing"
    )
    add("--ceilings", type=Path, default=machine.ceilings_program(), help="measures the ceilings")
    arguments = parser.parse_args()
    for path in arguments.merge or [arguments.ceilings]:
        if not path.is_file():
            parser.error(f"{path} does not exist")
    return arguments


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def measure_cells(arguments: argparse.Namespace) -> Iterator[Cell]:
    machine.use_threads(arguments.threads)
    # Every cell holds the one dictionary, which ends as the best that the run saw.
    ceilings: dict[str, float] = {}
    command = shlex.join(["scripts/compare", *sys.argv[1:]])
    run = {"command": command, "machine": machine.describe(), "ceilings": ceilings}
    groups = list(itertools.product(arguments.operations, arguments.weights, arguments.models))
    for number, (operation, kind, name) in enumerate(groups, 1):
        model = MODELS[name]
        note(f"[{number}/{len(groups)}] {operation}, {kind}, {model.title}")
        try:
            contest = OPERATIONS[operation](model, kind, arguments.peers)
        except UnavailableError as reason:
            note(f"  skipped: {reason}")
            continue
        machine.raise_ceilings(ceilings, arguments.ceilings)
        for routing in arguments.routing:
            series = Series(contest, model, routing, arguments.seconds)
            for tokens in sorted(arguments.tokens):
                key = zip(results.KEY, (operation, kind, routing, model.title, tokens), strict=True)
                yield {**dict(key), **run, **series.measure(tokens)}
        del contest, series  # Two models' weights may not fit together.
    machine.raise_ceilings(ceilings, arguments.ceilings)


def write(cells: list[Cell], out: Path) -> None:
    for cell in cells:
        results.summarise(cell)
    out.parent.mkdir(parents=True, exist_ok=True)
    Path(f"{out}.json").write_text(json.dumps(cells))
    Path(f"{out}.md").write_text(markdown(cells))


@torch.inference_mode()
def main() -> None:
    arguments = parse_arguments()
    cells: list[Cell] = []
    if arguments.merge:
        cells = results.merged(cell for path in arguments.merge for cell in results.load(path))
    else:
        for cell in measure_cells(arguments):
            cells.append(cell)
            write(cells, arguments.out)  # So that a run cut short keeps what it had.
            times = ", ".join(f"{name} {time_of(cell, name)}" for name in cell["sides"])
            note(f"  {cell['routing']}, T = {cell['tokens']}, ms: {times}")
    if not cells:
        raise SystemExit("Nothing could be measured.")
    write(cells, arguments.out)
    print(markdown(cells))
    if importlib.util.find_spec("matplotlib"):
        importlib.import_module("comparison.plot").plot(cells, Path(f"{arguments.out}.png"))
    else:
        note("No plot: matplotlib is not installed.")


if __name__ == "__main__":
    main()
