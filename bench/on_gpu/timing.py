"""Times rivals on a GPU in shuffled turns, once each has been checked."""

import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor


def start() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("There is no CUDA device.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    torch.set_grad_enabled(False)


def microseconds(
    rivals: Mapping[str, Callable[[], Any]], calls: int, rounds: int = 12
) -> dict[str, float]:
    """For one call, where each rival makes `calls` of them. A first round warms up.

    A card slows down under its power limit, so a rival's time depends on who ran before it. Each
    round therefore has an order of its own.
    """
    times: dict[str, list[float]] = {name: [] for name in rivals}
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for seed in range(rounds + 1):
        for name in random.Random(seed).sample(list(rivals), len(rivals)):
            begin.record()
            rivals[name]()
            end.record()
            end.synchronize()
            times[name].append(begin.elapsed_time(end))
    return {name: 1e3 * statistics.median(each[1:]) / calls for name, each in times.items()}


def repeated(call: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> Callable[[], None]:
    def run() -> None:
        for given in arguments:
            call(*given)

    return run


def replayed(run: Callable[[], None]) -> Callable[[], None]:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    # A graph holds addresses alone, so `run` must keep its tensors alive.
    return lambda _alive=run: graph.replay()  # type: ignore[misc]


def require_close(name: str, result: Tensor, expected: Tensor, bound: float = 0.02) -> None:
    error = (result.flatten().float() - expected.flatten().float()).norm() / expected.float().norm()
    if not error < bound:
        raise SystemExit(f"{name} is {error:.3g} away from the right result")
