"""What is measured: batches, and the ways that their tokens are routed."""

from dataclasses import dataclass, replace

import torch

from comparison.models import Model

TOKENS = (1, 4, 32, 512, 2048)
ROUTINGS = ("uniform", "skewed", "hot")


@dataclass(frozen=True)
class Batch:
    x: torch.Tensor
    ids: torch.Tensor
    weights: torch.Tensor

    def relabelled(self, experts: int) -> "Batch":
        """The same work on other experts, so that no call finds the last one's weights in cache."""
        return replace(self, ids=torch.randperm(experts, dtype=torch.int32)[self.ids])

    def start(self) -> "Batch":
        """As many tokens as a float64 reference gets through quickly."""
        return Batch(self.x[:64], self.ids[:64], self.weights[:64])


def draw_ids(model: Model, tokens: int, routing: str) -> torch.Tensor:
    """Skewed routing follows Zipf's law. Hot routing gives half of each token's slots to one."""
    popularity = torch.ones(model.experts)
    if routing == "skewed":
        popularity /= torch.arange(1, model.experts + 1)
    if routing == "hot":
        popularity[0] = 0
    ids = torch.multinomial(popularity.expand(tokens, -1), model.top_k).int()
    if routing == "hot":
        ids[:, : model.top_k // 2] = 0
    return ids


def draw_batch(model: Model, tokens: int, routing: str, dtype: torch.dtype) -> Batch:
    x = torch.randn(tokens, model.width).to(dtype)
    weights = torch.randn(tokens, model.top_k).softmax(-1).to(dtype)
    return Batch(x, draw_ids(model, tokens, routing), weights)
