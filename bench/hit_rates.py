"""How many of a real model's picks a cache of experts serves, if it drops the least recently used.

It records the routing of a pretrained model on the CPU, and replays it a token at a time.

Run: scripts/python bench/hit_rates.py [--slots 8 12 16 24]
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

import halmoe.transformers
from halmoe.transformers._experts import experts_in

TEXTS = {"prose": Path("/usr/share/common-licenses/GFDL-1.3"), "code": Path(argparse.__file__)}


def routing_of(model: Any, tokens: torch.Tensor) -> list[list[list[int]]]:
    """For each layer and each token, the experts that it picks."""
    layers = []
    hooks = [
        experts.register_forward_pre_hook(lambda _, batch: layers.append(batch[1].tolist()))
        for experts in experts_in(model).values()
    ]
    model(tokens, logits_to_keep=1)
    for hook in hooks:
        hook.remove()
    return layers


def hits_of(picks: list[list[int]], slots: int) -> int:
    """The cache starts empty. A token's picks are all looked up before any is fetched."""
    held: list[int] = []
    hits = 0
    for experts in picks:
        hits += len(set(experts) & set(held))
        held = [*experts, *(expert for expert in held if expert not in experts)][:slots]
    return hits


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--slots", type=int, nargs="+", default=[8, 12, 16, 24])
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = halmoe.transformers.from_pretrained(arguments.model, dtype=torch.float32)
    print("| Slots |", *(f"{slots} |" for slots in arguments.slots))
    print("|---|" + "---|" * len(arguments.slots))
    for name, path in TEXTS.items():
        # From the middle, past any title and imports.
        text = path.read_text()
        tokens = tokenizer(text[len(text) // 2 :][:20_000], return_tensors="pt").input_ids
        layers = routing_of(model, tokens[:, : arguments.tokens])
        picks = sum(len(experts) for layer in layers for experts in layer)
        rates = [sum(hits_of(layer, n) for layer in layers) / picks for n in arguments.slots]
        print(f"| {name} |", *(f"{rate:.0%} |" for rate in rates), flush=True)


if __name__ == "__main__":
    main()
