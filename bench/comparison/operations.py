"""The operations other than the layer."""

import importlib.util
import os
from collections.abc import Collection
from functools import cache, partial
from typing import Any

import torch

import halmoe
from comparison import UnavailableError
from comparison.cases import Batch
from comparison.contest import OURS, Call, Contest, Side
from comparison.models import Model
from comparison.weights import FLOATS, Matrices

OPENBLAS_SPIN_SECONDS = 0.2


def float_type(kind: str) -> torch.dtype:
    if kind not in FLOATS:
        raise UnavailableError("only the layer takes quantised weights")
    return FLOATS[kind]


def chosen(sides: list[Side], peers: Collection[str]) -> list[Side]:
    return [side for side in sides if side.library in (OURS, *peers)]


def gather(model: Model, kind: str, peers: Collection[str]) -> Contest:
    """Rows into routed order, in an output made beforehand."""
    dtype = float_type(kind)

    @cache
    def output(side: str, rows: int) -> torch.Tensor:
        return torch.zeros(rows, model.width, dtype=dtype)

    def ours(batch: Batch) -> Call:
        plan = halmoe.plan(batch.ids, model.experts)
        return partial(halmoe.gather, batch.x, plan, out=output("ours", batch.ids.numel()))

    def tokens_of(batch: Batch) -> torch.Tensor:
        return batch.ids.flatten().argsort(stable=True) // model.top_k

    def theirs(batch: Batch) -> Call:
        tokens = tokens_of(batch)
        return partial(torch.index_select, batch.x, 0, tokens, out=output("theirs", len(tokens)))

    return Contest(
        chosen([Side(OURS, "gather", ours), Side("torch", "index_select", theirs)], peers),
        dtype,
        reference=lambda batch: batch.x[tokens_of(batch)].double(),
        work=lambda batch: (0, (1 + model.top_k) * batch.x.nbytes),
        tolerance=0,
    )


def sorted_grouped_mm(w: torch.Tensor, x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    order = ids.flatten().argsort()
    ends = ids.flatten().bincount(minlength=len(w)).cumsum(0, dtype=torch.int32)
    rows = torch._grouped_mm(x.index_select(0, order // ids.shape[1]), w, ends)
    return torch.empty_like(rows).index_copy_(0, order, rows)


def mlx_side(w: torch.Tensor) -> Side:
    mx = importlib.import_module("mlx.core")
    held = mx.array(w.numpy())

    def run(x: Any, ids: Any) -> Any:
        out = mx.gather_mm(x, held, rhs_indices=ids)
        mx.eval(out)
        return out

    def load(batch: Batch) -> Call:
        return partial(run, mx.array(batch.x[:, None, None].numpy()), mx.array(batch.ids.numpy()))

    return Side("mlx", "MLX", load, OPENBLAS_SPIN_SECONDS)


def gather_mm(model: Model, kind: str, peers: Collection[str]) -> Contest:
    """[T, 1, 1, D] by the [D, H] matrices of each token's experts."""
    dtype = float_type(kind)
    w = Matrices(model.experts, model.width, model.hidden, kind).data

    def ours(batch: Batch) -> Call:
        return partial(halmoe.gather_mm, batch.x[:, None, None], w, rhs_indices=batch.ids)

    def theirs(batch: Batch) -> Call:
        return partial(sorted_grouped_mm, w, batch.x, batch.ids)

    sides = [Side(OURS, "gather_mm", ours), Side("torch", "torch._grouped_mm", theirs)]
    if kind == "f32" and "mlx" in peers and importlib.util.find_spec("mlx"):
        sides.append(mlx_side(w))

    def reference(batch: Batch) -> torch.Tensor:
        batch = batch.start()
        out = torch.empty(*batch.ids.shape, model.hidden, dtype=torch.float64)
        for expert in batch.ids.unique():
            tokens, slots = torch.where(batch.ids == expert)
            out[tokens, slots] = batch.x[tokens].double() @ w[expert].double()
        return out

    def work(batch: Batch) -> tuple[int, int]:
        results = batch.ids.numel() * model.hidden
        weight_bytes = len(batch.ids.unique()) * w[0].nbytes
        return 2 * results * model.width, weight_bytes + batch.x.nbytes + results * dtype.itemsize

    return Contest(chosen(sides, peers), dtype, reference, work, 0.01 if kind != "f32" else 1e-4)


def matmul(model: Model, kind: str, peers: Collection[str]) -> Contest:
    """[T, D] by [D, D], with no routing, in an output made beforehand."""
    if kind != "f32":
        raise UnavailableError("OpenBLAS is timed at f32 alone")
    if "OPENBLAS_CORETYPE" in os.environ:
        raise UnavailableError("OPENBLAS_CORETYPE keeps OpenBLAS from picking its best kernel")
    w = torch.randn(model.width, model.width)

    def ours(batch: Batch) -> Call:
        return partial(halmoe.gather_mm, batch.x, w, out=torch.zeros_like(batch.x))

    def theirs(batch: Batch) -> Call:
        return partial(batch.x.numpy().dot, w.numpy(), out=torch.zeros_like(batch.x).numpy())

    sides = [
        Side(OURS, "gather_mm", ours),
        Side("openblas", "OpenBLAS (NumPy)", theirs, OPENBLAS_SPIN_SECONDS),
    ]
    return Contest(
        chosen(sides, peers),
        torch.float32,
        reference=lambda batch: batch.start().x.double() @ w.double(),
        work=lambda batch: (2 * len(batch.x) * w.numel(), w.nbytes + 2 * batch.x.nbytes),
        tolerance=1e-4,
    )
