"""The fused SwiGLU layer in Triton, as a peer: a sort, two grouped matmuls and a sum.

The first matmul gathers its rows and activates them, and the second weights them. Each is autotuned
for the number of rows. Widths must be multiples of 256, and the number of experts a power of two.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

#: Rows, columns, depth, warps and stages.
_FOR_FEW_ROWS = [
    (16, 64, 128, 4, 4),
    (16, 128, 128, 4, 3),
    (64, 128, 64, 4, 4),
    (32, 128, 128, 4, 3),
]
_FOR_MANY_ROWS = [
    (128, 128, 64, 4, 3),
    (128, 128, 64, 8, 3),
    (128, 256, 64, 8, 3),
    (128, 256, 64, 8, 4),
    (64, 256, 64, 4, 4),
]


def _suited(configs: list[Any], arguments: dict[str, Any], **constants: Any) -> list[Any]:
    has_few = arguments["rows"] <= 64 * constants["E"]
    return configs[: len(_FOR_FEW_ROWS)] if has_few else configs[len(_FOR_FEW_ROWS) :]


@triton.jit
def _sort(
    ids: tl.tensor, order: tl.tensor, counts: tl.tensor, rows: int, BLOCK: tl.constexpr
) -> None:
    """A program lists one expert's assignments, in its own row of `order`."""
    expert = tl.program_id(0)
    count = 0
    for first in range(0, rows, BLOCK):
        assignments = first + tl.arange(0, BLOCK)
        is_own = tl.load(ids + assignments, assignments < rows, -1) == expert
        places = count + tl.cumsum(is_own.to(tl.int32), 0) - 1
        tl.store(order + expert * rows + places, assignments, is_own)
        count += tl.sum(is_own.to(tl.int32))
    tl.store(counts + expert, count)


@triton.autotune(
    [
        triton.Config({"BM": rows, "BN": columns, "BK": depth}, num_warps=warps, num_stages=stages)
        for rows, columns, depth, warps, stages in _FOR_FEW_ROWS + _FOR_MANY_ROWS
    ],
    key=["rows", "GATED"],
    prune_configs_by={"early_config_prune": _suited},
    cache_results=True,
)
@triton.jit(do_not_specialize=["rows"])
def _project(
    x: tl.tensor,
    w: tl.tensor,
    weights: tl.tensor,
    order: tl.tensor,
    counts: tl.tensor,
    out: tl.tensor,
    rows: int,
    E: tl.constexpr,
    K: tl.constexpr,
    N: tl.constexpr,
    USES: tl.constexpr,
    GATED: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    tile, strip = tl.program_id(0) // (N // BN), tl.program_id(0) % (N // BN)
    tiles = tl.cdiv(tl.load(counts + tl.arange(0, E)), BM)
    is_earlier = tl.cumsum(tiles, 0) <= tile
    expert = tl.sum(is_earlier.to(tl.int32))
    if expert >= E:
        return
    places = (tile - tl.sum(tl.where(is_earlier, tiles, 0))) * BM + tl.arange(0, BM)
    is_real = places < tl.load(counts + expert)
    assignments = tl.load(order + expert * rows + places, is_real, 0)

    columns, depths = strip * BN + tl.arange(0, BN), tl.arange(0, BK)
    # Each column of the gate lies beside its column of up, so one product makes both.
    sources = columns // 2 + columns % 2 * (N // 2) if GATED else columns
    left = x + (assignments // USES)[:, None] * K + depths[None, :]
    right = w + expert.to(tl.int64) * N * K + sources[None, :] * K + depths[:, None]
    total = tl.zeros((BM, BN), tl.float32)
    for depth in range(0, K, BK):
        total = tl.dot(tl.load(left + depth, is_real[:, None], 0.0), tl.load(right + depth), total)

    if GATED:
        gate, up = tl.split(tl.reshape(total, (BM, BN // 2, 2)))
        hidden = out + assignments[:, None] * (N // 2) + strip * (BN // 2) + tl.arange(0, BN // 2)
        tl.store(hidden, gate * tl.sigmoid(gate) * up, is_real[:, None])
    else:
        total *= tl.load(weights + assignments).to(tl.float32)[:, None]
        tl.store(out + assignments[:, None] * N + columns, total, is_real[:, None])


@triton.jit
def _sum(
    routed: tl.tensor, out: tl.tensor, D: tl.constexpr, K: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    token, columns = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for slot in tl.static_range(K):
        total += tl.load(routed + (token * K + slot) * D + columns, columns < D).to(tl.float32)
    tl.store(out + token * D + columns, total, columns < D)


def moe(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    (tokens, top_k), (experts, width, hidden) = ids.shape, down.shape
    rows = tokens * top_k
    order = torch.empty(experts, rows, dtype=torch.int32, device=x.device)
    counts = order.new_empty(experts)
    _sort[(experts,)](ids, order, counts, rows, BLOCK=512 if rows <= 512 else 4096, num_warps=8)

    def project(source: Tensor, w: Tensor, is_gated: bool) -> Tensor:
        columns, depth = w.shape[1:]
        out = x.new_empty(rows, hidden if is_gated else width)

        def grid(sizes: dict[str, int]) -> tuple[int]:
            return ((rows // sizes["BM"] + min(experts, rows)) * (columns // sizes["BN"]),)

        sizes = {"E": experts, "K": depth, "N": columns, "USES": top_k if is_gated else 1}
        _project[grid](source, w, weights, order, counts, out, rows, GATED=is_gated, **sizes)
        return out

    routed = project(project(x, gate_up, True), down, False)
    out = torch.empty_like(x)
    _sum[(triton.cdiv(width, 1024), tokens)](routed, out, width, top_k, BLOCK=1024)
    return out
