"""vLLM's CPU layer as a peer. If it needs another PyTorch, it has a process of its own."""

import os
import pickle
import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path
from typing import Any

import torch

from comparison.cases import Batch
from comparison.contest import Call, Side
from comparison.vllm_worker import Layer
from comparison.weights import Matrices

#: vLLM takes widths that are multiples of this.
GRANULE = 32


class Worker:
    def __init__(self, python: str, *pools: tuple[torch.Tensor, torch.Tensor]) -> None:
        self._process = subprocess.Popen(
            [python, "-m", "comparison.vllm_worker"],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        weakref.finalize(self, self._process.communicate)
        if obstacle := self(torch.get_num_threads(), *pools):
            raise ImportError(obstacle)

    def __call__(self, *request: Any) -> Any:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        pickle.dump(request, requests)
        requests.flush()
        return pickle.load(replies)


def vllm_sides(gate_up: Matrices, down: Matrices) -> list[Side]:
    if down.kind != "bf16" or any(width % GRANULE for width in down.shape[1:]):
        return []
    python = os.environ.get("HALMOE_VLLM_PYTHON")
    pools = gate_up.as_pool(), down.as_pool()
    try:
        layer = Worker(python, *pools) if python else Layer(*pools)
    except (ImportError, OSError) as obstacle:
        print(f"  no vllm: {obstacle}", file=sys.stderr)
        return []

    def load(batch: Batch) -> Call:
        return partial(layer, batch.x, batch.weights.float(), batch.ids.int())

    return [Side("vllm", "vllm", load, spin_seconds=0.1 if python else 0, times_itself=True)]
