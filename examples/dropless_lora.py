"""A dropless MoE layer in the manner of MegaBlocks, built from halmoe's single operators.

Its experts are frozen. The router and a LoRA adapter for each expert learn.

python examples/dropless_lora.py
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import halmoe.torch as ht


class AdaptedExperts(nn.Module):
    """One frozen matrix for each expert, plus a low-rank update that starts at zero."""

    def __init__(self, experts: int, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        frozen = torch.randn(experts, inputs, outputs) / inputs**0.5
        self.frozen = nn.Parameter(frozen, requires_grad=False)
        self.lora_a = nn.Parameter(torch.randn(experts, inputs, rank) / inputs**0.5)
        self.lora_b = nn.Parameter(torch.zeros(experts, rank, outputs))

    def forward(self, rows: Tensor, offsets: Tensor) -> Tensor:
        update = ht.grouped_mm(ht.grouped_mm(rows, self.lora_a, offsets), self.lora_b, offsets)
        return ht.grouped_mm(rows, self.frozen, offsets) + update


class DroplessLayer(nn.Module):
    def __init__(self, width: int, hidden: int, experts: int, top_k: int, rank: int) -> None:
        super().__init__()
        self.experts, self.top_k = experts, top_k
        self.router = nn.Linear(width, experts, bias=False)
        self.gate_up = AdaptedExperts(experts, width, 2 * hidden, rank)
        self.down = AdaptedExperts(experts, hidden, width, rank)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The result, and the balancing loss, which is 1 where the load is even."""
        logits = self.router(x)
        expert_ids, weights = ht.route(logits, self.top_k, renormalize=True)
        plan = ht.plan(expert_ids, self.experts)
        gate, up = self.gate_up(ht.gather(x, plan), plan.offsets).chunk(2, -1)
        out = ht.scatter(self.down(F.silu(gate) * up, plan.offsets), plan, weights=weights)
        load = plan.counts / expert_ids.numel()
        return out, self.experts * (load * logits.softmax(-1).mean(0)).sum()


def train(steps: int) -> list[tuple[float, float]]:
    """Teaches the layer a linear map. Returns each step's error and balancing loss."""
    torch.manual_seed(0)
    layer = DroplessLayer(width=32, hidden=64, experts=8, top_k=2, rank=8)
    target = torch.randn(32, 4) @ torch.randn(4, 32) / 16
    optimizer = torch.optim.Adam((p for p in layer.parameters() if p.requires_grad), lr=1e-2)
    history = []
    for _ in range(steps):
        x = torch.randn(256, 32)
        out, balance = layer(x)
        error = F.mse_loss(out, x @ target)
        optimizer.zero_grad()
        (error + 0.01 * balance).backward()
        optimizer.step()
        history.append((error.item(), balance.item()))
    return history


if __name__ == "__main__":
    for step, (error, balance) in list(enumerate(train(101)))[::10]:
        print(f"step {step:3}  error {error:.4f}  balancing loss {balance:.3f}")
