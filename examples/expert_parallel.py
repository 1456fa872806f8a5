"""Trains one MoE layer whose experts are sharded over the ranks.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/expert_parallel.py
"""

import torch
import torch.distributed as dist
import torch.nn.functional as F

import halmoe.torch as ht

WIDTH, HIDDEN, EXPERTS_PER_RANK, TOP_K = 32, 64, 4, 2


def train(steps: int) -> list[float]:
    """Teaches the layer to copy its input. Returns each step's loss, as a mean over the ranks."""
    ranks = dist.get_world_size()
    torch.manual_seed(0)  # Every rank has the same router,
    router = torch.nn.Linear(WIDTH, ranks * EXPERTS_PER_RANK, bias=False)
    torch.manual_seed(1 + dist.get_rank())  # but its own experts and tokens.
    gate_up = torch.nn.Parameter(torch.randn(EXPERTS_PER_RANK, 2 * HIDDEN, WIDTH) / WIDTH**0.5)
    down = torch.nn.Parameter(torch.randn(EXPERTS_PER_RANK, WIDTH, HIDDEN) / HIDDEN**0.5)
    optimizer = torch.optim.Adam([router.weight, gate_up, down], lr=1e-2)
    losses = []
    for _ in range(steps):
        x = torch.randn(256, WIDTH)
        expert_ids, weights = ht.route(router(x), TOP_K, renormalize=True)
        loss = F.mse_loss(ht.expert_parallel_moe(x, expert_ids, weights, gate_up, down), x) / ranks
        optimizer.zero_grad()
        loss.backward()
        # The experts' gradients already hold every rank's tokens; the router's do not.
        dist.all_reduce(router.weight.grad)
        optimizer.step()
        total = loss.detach()
        dist.all_reduce(total)
        losses.append(total.item())
    return losses


if __name__ == "__main__":
    dist.init_process_group("gloo")
    history = train(51)
    if dist.get_rank() == 0:
        for step in range(0, len(history), 10):
            print(f"step {step:3}  loss {history[step]:.4f}")
    dist.destroy_process_group()
