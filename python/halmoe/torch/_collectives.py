"""The two exchanges of expert parallelism, both on `all_to_all_single`."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


def exchange_lists(lists: list[list[int]], group: Any, like: Any) -> list[list[int]]:
    """Sends list r to rank r, and returns the list from each rank. All have one length."""
    # A rank whose input is on the wrong device must still get its word through.
    backends = dist.get_backend_config(group)
    is_served = isinstance(like, Tensor) and f"{like.device.type}:" in backends
    device = like.device if is_served else torch.device(backends.split(":")[0])
    sent = torch.tensor(lists, dtype=torch.int64, device=device)
    received = torch.empty_like(sent)
    dist.all_to_all_single(received, sent, group=group)
    return received.tolist()


class ExchangeRows(torch.autograd.Function):
    """Sends each rank its run of the rows of several matrices.

    They share one autograd node, so every rank runs the backward exchanges in one order. A matrix
    whose flag in `returns_gradient` is set takes part in them even on a rank that has no use for
    its gradient: `anchor`, which then requires one, keeps the node in that rank's graph.
    """

    @staticmethod
    def forward(
        ctx: Any,
        group: Any,
        sent: list[int],
        received: list[int],
        returns_gradient: tuple[bool, ...],
        anchor: Tensor | None,
        *matrices: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.way_back = (group, received, sent)
        ctx.returns_gradient = returns_gradient
        results = tuple(_exchange(matrix, group, sent, received) for matrix in matrices)
        flagged = zip(results, returns_gradient, strict=True)
        ctx.mark_non_differentiable(*(result for result, flag in flagged if not flag))
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("expert_parallel_moe: there is no second derivative")
        flagged = zip(grads, ctx.returns_gradient, strict=True)
        returned = [_exchange(grad, *ctx.way_back) if flag else None for grad, flag in flagged]
        return *[None] * 5, *returned


def _exchange(rows: Tensor, group: Any, sent: list[int], received: list[int]) -> Tensor:
    result = rows.new_empty(sum(received), rows.shape[1])
    dist.all_to_all_single(result, rows.contiguous(), received, sent, group=group)
    return result
