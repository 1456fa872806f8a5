"""What is measured: real models' shapes, and the ways that tokens are routed."""

from dataclasses import dataclass, replace

import torch


@dataclass(frozen=True)
class Model:
    title: str
    width: int
    hidden: int
    experts: int
    top_k: int


MODELS = {
    "qwen3": Model("Qwen3-30B-A3B", 2048, 768, 128, 8),
    "olmoe": Model("OLMoE", 2048, 1024, 64, 8),
    "gpt-oss": Model("gpt-oss-20b", 2880, 2880, 32, 4),
    "mixtral": Model("Mixtral-8x7B", 4096, 14336, 8, 2),
    "granite": Model("Granite 1B", 1024, 512, 32, 8),
}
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
