"""vLLM's CPU layer, which needs PyTorch and vLLM alone, and so can have a process of its own.

There, requests and replies are pickles on standard input and output.
"""

import importlib.util
import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any

import torch

from comparison import huge_pages


def load_operators() -> Any:
    """From vLLM's extension alone, since importing the package starts far more."""
    spec = importlib.util.find_spec("vllm")
    if spec is None or not spec.submodule_search_locations:
        raise ImportError(f"{sys.executable} has no vllm")
    if not torch.cpu._init_amx():
        raise ImportError("this CPU has no AMX")
    torch.ops.load_library(Path(next(iter(spec.submodule_search_locations)), "_C.abi3.so"))
    return torch.ops._C


def packed(operators: Any, pool: torch.Tensor, picks: torch.Tensor) -> torch.Tensor:
    weights = huge_pages.take_rows(pool, picks)
    result = huge_pages.empty(weights.shape, weights.dtype)
    operators.prepack_moe_weight(weights, result, "amx")
    return result


class Layer:
    def __init__(self, *pools: tuple[torch.Tensor, torch.Tensor]) -> None:
        self._operators = load_operators()
        self._weights = [packed(self._operators, *pool) for pool in pools]

    def __call__(self, x: torch.Tensor, *routing: torch.Tensor) -> tuple[float, torch.Tensor]:
        """Its seconds and its result, for routing weights and ids."""
        out = torch.zeros_like(x)
        start = time.perf_counter()
        self._operators.cpu_fused_moe(
            out, x, *self._weights, None, None, *routing, False, "silu", "amx"
        )
        return time.perf_counter() - start, out


def wake_threads() -> None:
    """OpenMP's threads fall asleep during another process's turn, as they would not in a model."""
    torch.ones(torch.get_num_threads() << 16).sum()


def main() -> None:
    # Whatever a library prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def reply(value: Any) -> None:
        pickle.dump(value, replies)
        replies.flush()

    threads, *pools = pickle.load(sys.stdin.buffer)
    torch.set_num_threads(threads)
    try:
        layer = Layer(*pools)
    except (ImportError, OSError) as error:
        return reply(str(error))
    reply(None)
    while sys.stdin.buffer.peek(1):
        batch = pickle.load(sys.stdin.buffer)
        wake_threads()
        reply(layer(*batch))


if __name__ == "__main__":
    main()
