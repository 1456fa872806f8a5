"""The routing kernels in Triton, as peers: one pass each, in token order, and autotuned.

`rows` [T, k] holds each assignment's routed row. Widths must be multiples of 2048.
"""

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_tuned = triton.autotune(
    [
        triton.Config({"BLOCK": block}, num_warps=warps)
        for block, warps in ((512, 1), (512, 2), (1024, 2), (1024, 4), (2048, 4), (2048, 8))
    ],
    key=["D"],
)


@_tuned
@triton.jit
def _gather(
    x: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0) // (D // BLOCK)
    columns = tl.program_id(0) % (D // BLOCK) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + token * D + columns)
    for slot in tl.static_range(K):
        tl.store(out + tl.load(rows + token * K + slot).to(tl.int64) * D + columns, values)


@_tuned
@triton.jit
def _scatter(
    routed: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0) // (D // BLOCK)
    columns = tl.program_id(0) % (D // BLOCK) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for slot in tl.static_range(K):
        row = tl.load(rows + token * K + slot).to(tl.int64)
        weight = tl.load(weights + token * K + slot).to(tl.float32)
        total += weight * tl.load(routed + row * D + columns).to(tl.float32)
    tl.store(out + token * D + columns, total)


@_tuned
@triton.jit
def _scatter_wgrad(
    routed: tl.tensor,
    grad: tl.tensor,
    rows: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    K: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token = tl.program_id(0)
    slots = token * K + tl.arange(0, K)
    starts = tl.load(rows + slots).to(tl.int64)[:, None] * D
    total = tl.zeros([K], tl.float32)
    for first in tl.static_range(0, D, BLOCK):
        columns = first + tl.arange(0, BLOCK)[None, :]
        gradient = tl.load(grad + token * D + columns).to(tl.float32)
        total += tl.sum(tl.load(routed + starts + columns).to(tl.float32) * gradient, axis=1)
    tl.store(out + slots, total)


def _blocks_of(tokens: Tensor) -> Callable[[dict[str, Any]], tuple[int]]:
    return lambda config: (tokens.numel() // config["BLOCK"],)


def gather(x: Tensor, rows: Tensor) -> Tensor:
    out = x.new_empty(rows.numel(), x.shape[1])
    _gather[_blocks_of(x)](x, rows, out, x.shape[1], rows.shape[1])
    return out


def scatter(routed: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    out = routed.new_empty(len(rows), routed.shape[1])
    _scatter[_blocks_of(out)](routed, rows, weights, out, routed.shape[1], rows.shape[1])
    return out


def scatter_wgrad(routed: Tensor, grad: Tensor, rows: Tensor) -> Tensor:
    out = routed.new_empty(rows.numel(), dtype=torch.float32)
    _scatter_wgrad[(len(rows),)](routed, grad, rows, out, routed.shape[1], rows.shape[1])
    return out
