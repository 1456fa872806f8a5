"""What a tiny call costs from Python, beside a tiny torch.matmul.

Run: scripts/python bench/tiny_call.py
"""

import functools
import timeit
from collections.abc import Callable
from typing import Any

import torch
from timing import in_turns

import halmoe

CALLS = 1000


def calls_on(convert: Callable[[torch.Tensor], Any]) -> dict[str, Callable[[], Any]]:
    """Four tokens of width 8, and two experts, which take two tokens each."""
    x, w = convert(torch.randn(4, 8)), convert(torch.randn(2, 8, 8))
    logits = convert(torch.eye(2).repeat(2, 1))
    gate_up, offsets = convert(torch.randn(2, 16, 8)), convert(torch.tensor([2, 4]))
    one_expert = convert(torch.tensor([1]))
    ids, weights = halmoe.route(logits, 1)
    plan, experts = halmoe.plan(ids, 2), halmoe.Experts(gate_up, w)
    return {
        "gather": lambda: halmoe.gather(x, plan),
        "scatter": lambda: halmoe.scatter(x, plan, weights=weights),
        "route": lambda: halmoe.route(logits, 1),
        "grouped_mm": lambda: halmoe.grouped_mm(x, w, offsets),
        "gather_mm": lambda: halmoe.gather_mm(x, w, None, one_expert),
        "moe": lambda: halmoe.moe(x, ids, weights, gate_up, w),
        "Experts": lambda: experts(x, ids, weights),
    }


def main() -> None:
    a, b = torch.randn(4, 8), torch.randn(8, 8)
    calls = {"torch.matmul": lambda: torch.matmul(a, b)}
    for kind, convert in {"PyTorch": torch.clone, "NumPy": torch.Tensor.numpy}.items():
        calls |= {f"{name}, {kind}": call for name, call in calls_on(convert).items()}
    batches = {name: functools.partial(timeit.Timer(c).timeit, CALLS) for name, c in calls.items()}
    times = in_turns(batches, rounds=30)
    for name, time in times.items():
        print(f"{name:22}{1e3 * time / CALLS:6.2f} us {times['torch.matmul'] / time:5.2f}x")


if __name__ == "__main__":
    main()
