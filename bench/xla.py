"""Times xla_scatter and xla_gather beside jitted JAX and PyTorch, on the CPU.

Needs `pip install jax torch`. Every rival allocates its result, and has its inputs in its own
kind of array beforehand. Indices are uniform, and int32.
"""

import argparse
import os
from collections.abc import Callable
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
import torch
from timing import in_turns

import halmoe

Rivals = dict[str, Callable[[], Any]]

#: Index vectors, and the shape of the table that they point into.
CASES = {"rows": (500_000, (100_000, 128)), "scalars": (10_000_000, (1_000_000,))}


def jitted(function: Callable[..., Any], *arrays: np.ndarray) -> Callable[[], Any]:
    compiled = jax.jit(function)
    held = [jax.numpy.array(array) for array in arrays]
    return lambda: compiled(*held).block_until_ready()


def scatter_add(table: np.ndarray, index: np.ndarray, updates: np.ndarray) -> Rivals:
    dims = (tuple(range(1, table.ndim)), (0,), (0,))
    numbers = jax.lax.ScatterDimensionNumbers(*dims)
    dst, ids, src = map(torch.from_numpy, (table, index[:, 0], updates))
    return {
        "halmoe": lambda: halmoe.xla_scatter(table, index, updates, *dims, reduce_mode="sum"),
        "jax": jitted(lambda *a: jax.lax.scatter_add(*a, numbers), table, index, updates),
        "torch": lambda: dst.clone().index_add_(0, ids, src),
    }


def gather(table: np.ndarray, index: np.ndarray) -> Rivals:
    dims = (tuple(range(1, table.ndim)), (0,), (0,))
    sizes = (1, *table.shape[1:])
    numbers = jax.lax.GatherDimensionNumbers(*dims)
    src, ids = map(torch.from_numpy, (table, index[:, 0]))
    return {
        "halmoe": lambda: halmoe.xla_gather(table, index, sizes, *dims),
        "jax": jitted(lambda *a: jax.lax.gather(*a, numbers, sizes, mode="clip"), table, index),
        "torch": lambda: src.index_select(0, ids),
    }


def report(title: str, rivals: Rivals, rounds: int) -> None:
    ours = rivals["halmoe"]()
    for peer in ("jax", "torch"):
        if not np.allclose(ours, np.asarray(rivals[peer]()), atol=1e-4):
            raise SystemExit(f"{title}: halmoe and {peer} disagree")
    ms = in_turns(rivals, rounds)
    peers = (f"{p} {ms[p]:6.1f} ms ({ms[p] / ms['halmoe']:.2f}x)" for p in ("jax", "torch"))
    print(f"{title:20} halmoe {ms['halmoe']:6.1f} ms", *peers, sep="   ", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    print(
        f"{halmoe.isa()}, {halmoe.get_num_threads()} threads, "
        f"jax {jax.__version__}, torch {torch.__version__}"
    )
    random = np.random.default_rng(0)
    for name, (vectors, shape) in CASES.items():
        table = random.random(shape, np.float32)
        index = random.integers(shape[0], size=(vectors, 1), dtype=np.int32)
        updates = random.random((vectors, *shape[1:]), np.float32)
        report(f"scatter-add {name}", scatter_add(table, index, updates), rounds)
        report(f"gather {name}", gather(table, index), rounds)


if __name__ == "__main__":
    main()
