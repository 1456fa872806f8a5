"""The shapes of real models' layers."""

from dataclasses import dataclass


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
