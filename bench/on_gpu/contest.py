"""halmoe's layer beside the peers that are installed, on the same weights, under graph replay."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import halmoe
from on_gpu.layers import CHECKED_EXPERTS, MODELS, Layer
from on_gpu.timing import microseconds, repeated, replayed, require_close

PEERS = ["humming", "triton_kernels"]


def sides_for(layer: Layer, peers: list[str]) -> dict[str, Callable[..., Any]]:
    """Each takes the fields of a Batch."""
    ours: dict[str, Callable[..., Any]] = {
        "halmoe": layer.packed(batch_invariant=False),
        "invariant": layer.packed(),
    }
    if layer.format == "bf16":
        gate_up, down = layer.matrices
        ours["in place"] = functools.partial(
            halmoe.moe, gate_up=gate_up, down=down, **layer.options
        )
    sides = {name: lambda *batch, run=run: run(*batch[:3]) for name, run in ours.items()}
    for name in peers:
        peer = importlib.import_module(f"on_gpu.{name}_layer")
        if layer.format in peer.FORMATS:
            sides[name] = peer.make(layer)
    return sides


def time_sides(layer: Layer, sides: dict[str, Callable[..., Any]], tokens: int) -> dict[str, float]:
    (checked,) = layer.model.batches(tokens, 1, among=CHECKED_EXPERTS)
    expected = layer.expected(checked)
    for name, run in sides.items():
        rounds_to_fp8 = (name, layer.format) == ("humming", "fp8")
        require_close(
            f"{name} at T {tokens}", run(*checked), expected, 0.06 if rounds_to_fp8 else 0.01
        )
    batches = layer.model.batches(tokens, 32 if tokens <= 512 else 8)
    graphs = {name: replayed(repeated(run, batches)) for name, run in sides.items()}
    return microseconds(graphs, len(batches))


def time_layers(model: str, formats: list[str], token_counts: list[int], peers: list[str]) -> None:
    installed = [name for name in peers if importlib.util.find_spec(name)]
    for name in set(peers) - set(installed):
        print(f"{name} is not installed: see scripts/gpu-peers")
    print(f"The layer of {model}, as a graph: microseconds")
    int4_times, int4_bytes = {}, 0
    for format in filter(MODELS[model].fits, formats):
        layer = Layer(MODELS[model], format)
        sides = sides_for(layer, installed)
        for tokens in token_counts:
            times = time_sides(layer, sides, tokens)
            columns = [f"{name} {time:.1f}" for name, time in times.items()]
            if theirs := [times[name] for name in installed if name in times]:
                columns.append(f"speed {min(theirs) / times['halmoe']:.2f}x the faster peer's")
            if format == "int4":
                int4_times[tokens], int4_bytes = times["halmoe"], layer.nbytes
            elif int4_times:
                columns.append(
                    f"{times['halmoe'] / int4_times[tokens]:.2f}x int4's time"
                    f" for {layer.nbytes / int4_bytes:.2f}x its bytes"
                )
            print(f"  {format:7}T {tokens:5}", *columns, sep="  ", flush=True)
