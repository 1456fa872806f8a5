"""Fine-tunes a tiny transformers MoE model, with halmoe under its experts.

python examples/fine_tune.py
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, Qwen3MoeConfig

import halmoe.transformers  # noqa: F401

VOCABULARY = 64


def counting_batch(generator: torch.Generator) -> torch.Tensor:
    """Sequences that count on from a random start, in steps of 1 to 3."""
    start = torch.randint(VOCABULARY, (8, 1), generator=generator)
    step = torch.randint(1, 4, (8, 1), generator=generator)
    return (start + step * torch.arange(16)) % VOCABULARY


def fine_tune(experts_implementation: str, steps: int) -> list[float]:
    """Each step's loss. `from_pretrained` takes `experts_implementation` in the same way."""
    torch.manual_seed(0)
    config = Qwen3MoeConfig(
        vocab_size=VOCABULARY,
        hidden_size=64,
        moe_intermediate_size=32,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_experts=8,
        num_experts_per_tok=2,
        output_router_logits=True,  # Adds the balancing loss.
    )
    model = AutoModelForCausalLM.from_config(config, experts_implementation=experts_implementation)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=3e-3)
    generator = torch.Generator().manual_seed(0)
    losses = []
    for _ in range(steps):
        tokens = counting_batch(generator)
        loss = model(tokens, labels=tokens).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experts", default="halmoe", help="the back end, such as eager")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    for number, value in enumerate(fine_tune(arguments.experts, arguments.steps)):
        print(f"step {number:3}  loss {value:.4f}")
