"""Times each quantised format under precision="int8", in turns with bfloat16 weights and ggml.

Run: scripts/python bench/formats.py --formats q8_0 q4_k --tokens 1 32 512
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from comparison import UnavailableError, machine
from comparison.cases import draw_batch
from comparison.contest import OURS, Side
from comparison.ggml_layer import ggml_sides
from comparison.huge_pages import take_rows
from comparison.measure import FEWEST_ROUNDS, take_turn
from comparison.models import MODELS, Model
from comparison.pools import POOL_ROWS, QUANTISED
from comparison.weights import Matrices
from tables import markdown_rows, milliseconds

import halmoe

#: Formats whose scales lie apart, and the weights that share one.
APART = {"fp8": 128, "nvfp4": 16, "int4": 32}
HEAD = [
    *("Format", "T", "`Experts`, ms", "Over bfloat16", "Its bytes a second", "Over ggml"),
    *("`moe` over `Experts`", "Packed size", "Packing, GB/s"),
]


def with_scales_apart(kind: str, experts: int, rows: int, columns: int) -> halmoe.QuantizedTensor:
    """Random codes, none of them NaN."""
    row_bytes = columns if kind == "fp8" else columns // 2
    pool = torch.randint(256, (POOL_ROWS, row_bytes), dtype=torch.uint8)
    picks = torch.randint(POOL_ROWS, (experts, rows))
    codes = take_rows(pool & 0xF7 if kind == "fp8" else pool, picks)
    groups = math.ceil(columns / APART[kind])
    if kind == "fp8":
        scales = torch.full((experts, math.ceil(rows / 128), groups), 3e-4)
        return halmoe.QuantizedTensor.from_fp8(codes, scales, (128, 128))
    scales = torch.rand(experts, rows, groups) + 1
    if kind == "nvfp4":
        return halmoe.QuantizedTensor.from_nvfp4(codes, scales.to(torch.float8_e4m3fn), 5e-3)
    return halmoe.QuantizedTensor.from_int4(codes, (scales / 300).bfloat16())


def shapes_of(model: Model) -> list[tuple[int, int, int]]:
    return [
        (model.experts, 2 * model.hidden, model.width),
        (model.experts, model.width, model.hidden),
    ]


def side_of(name: str, layer: Callable[..., Any]) -> Side:
    return Side(OURS, name, lambda batch: partial(layer, batch.x, batch.ids, batch.weights))


def time_in_turns(
    sides: list[Side], model: Model, tokens: int, dtype: torch.dtype, seconds: float
) -> dict[str, list[float]]:
    """Each side's time in each round but the first."""
    batch = draw_batch(model, tokens, "uniform", dtype)
    batch = replace(batch, weights=batch.weights.float())
    times: dict[str, list[float]] = {side.name: [] for side in sides}
    end = time.perf_counter() + seconds
    while len(times["Experts"]) <= FEWEST_ROUNDS or time.perf_counter() < end:
        for place in torch.randperm(len(sides)).tolist():
            taken, _ = take_turn(sides[place], batch.relabelled(model.experts))
            times[sides[place].name].append(taken)
    return {name: rounds[1:] for name, rounds in times.items()}


def speed_over(times: dict[str, list[float]], name: str, other: str) -> float:
    return statistics.median(b / a for a, b in zip(times[name], times[other], strict=True))


def measure(kind: str, floats: halmoe.Experts, arguments: argparse.Namespace) -> list[list[str]]:
    model = MODELS[arguments.model]
    peers: list[Side] = []
    if kind in APART:
        weights = [with_scales_apart(kind, *shape) for shape in shapes_of(model)]
    else:
        matrices = [Matrices(*shape, kind) for shape in shapes_of(model)]
        weights = [each.for_halmoe() for each in matrices]
        peers = [] if arguments.no_ggml else ggml_sides(*matrices)
    stored = sum(each.nbytes for each in weights)
    start = time.perf_counter()
    experts = halmoe.Experts(*weights, precision="int8", batch_invariant=False)
    packing = [
        f"{experts.nbytes / stored:.2f}",
        f"{stored / (time.perf_counter() - start) / 1e9:.1f}",
    ]
    in_place = partial(halmoe.moe, gate_up=weights[0], down=weights[1], precision="int8")
    sides = [side_of("Experts", experts), side_of("moe", in_place), side_of("floats", floats)]
    dtype = torch.bfloat16 if halmoe.isa() == "amx" else torch.float32

    rows = []
    for tokens in arguments.tokens:
        times = time_in_turns(sides + peers, model, tokens, dtype, arguments.seconds)
        over = partial(speed_over, times, "Experts")
        rows.append(
            [
                *(f"`{kind}`", str(tokens)),
                milliseconds(1e3 * statistics.median(times["Experts"])),
                f"{over('floats'):.2f}",
                f"{over('floats') * stored / floats.nbytes:.0%}",
                f"{min(over(peer.name) for peer in peers):.2f}" if peers else "",
                f"{speed_over(times, 'moe', 'Experts'):.2f}",
                *packing,
            ]
        )
    return rows


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = [*QUANTISED, *APART]
    parser.add_argument("--formats", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--model", choices=MODELS, default="qwen3", help="whose shapes")
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 32, 512])
    parser.add_argument("--seconds", type=float, default=3, help="the time budget of each cell")
    parser.add_argument("--no-ggml", action="store_true", help="does not time ggml")
    arguments = parser.parse_args()
    machine.use_threads(None)
    shapes = shapes_of(MODELS[arguments.model])
    floats = halmoe.Experts(*(Matrices(*shape, "bf16").data for shape in shapes))
    print(f"{halmoe.isa()}, {halmoe.get_num_threads()} threads. A ratio is a median of speeds.\n")
    print(markdown_rows([HEAD]))
    for kind in arguments.formats:
        try:
            for row in measure(kind, floats, arguments):
                print(f"| {' | '.join(row)} |", flush=True)
        except UnavailableError as reason:
            print(f"| `{kind}` | {reason} |")


if __name__ == "__main__":
    main()
