"""How many of a real model's picks are on the card when their layer runs, and at what traffic.

It records the routing of a pretrained model on the CPU, and replays it a token at a time.

Run: scripts/python bench/hit_rates.py [--slots 8 12 16 24]
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

import halmoe.transformers
from halmoe.transformers._decoding.lookahead import guess, router_in
from halmoe.transformers._experts import experts_in

TEXTS = {"prose": Path("/usr/share/common-licenses/GFDL-1.3"), "code": Path(argparse.__file__)}
#: As in layouts/directory.h.
SCORE_CALLS, PICK_SCORE = 32, 1024
#: For each token, the experts that it picks.
Picks = list[list[int]]


def routing_of(model: Any, tokens: torch.Tensor) -> list[tuple[Picks, Picks]]:
    """For each layer, its picks and the guesses at them. The first has no guesses."""
    batches = []
    blocks = [model.get_submodule(name.rpartition(".")[0]) for name in experts_in(model)]
    hooks = [
        block.experts.register_forward_pre_hook(lambda _, batch: batches.append(batch))
        for block in blocks
    ]
    model(tokens, logits_to_keep=1)
    for hook in hooks:
        hook.remove()
    guesses = [[[]] * tokens.shape[1]] + [
        guess(router_in(block, block.experts._halmoe_packed), x, ids.shape[1]).tolist()
        for block, (x, ids, _) in zip(blocks[1:], batches, strict=False)
    ]
    return [(ids.tolist(), own) for (_, ids, _), own in zip(batches, guesses, strict=True)]


def fetches_of(picks: Picks, guesses: Picks, slots: int) -> tuple[int, int]:
    """Those made for guesses, and those that the layer waits for. It starts as the cache does."""
    held, scores, fetches = set(range(slots)), Counter[int](), [0, 0]
    for token in zip(map(set, guesses), map(set, picks), strict=True):
        for kind, wanted in enumerate(token):
            fetches[kind] += len(wanted - held)
            others = sorted(held - wanted, key=lambda expert: (scores[expert], expert))
            held = wanted | set(others[len(wanted - held) :])
        for expert in scores.keys() | wanted:
            scores[expert] += PICK_SCORE * (expert in wanted) - scores[expert] // SCORE_CALLS
    return fetches[0], fetches[1]


def shares_of(layers: list[tuple[Picks, Picks]], slots: int) -> str:
    count = sum(len(experts) for picks, _ in layers for experts in picks)
    misses = sum(fetches_of(picks, [[]] * len(picks), slots)[1] for picks, _ in layers)
    early, late = map(sum, zip(*(fetches_of(*layer, slots) for layer in layers), strict=True))
    return f"{1 - misses / count:.0%}, {1 - late / count:.0%}, {(early + late) / misses:.2f}x"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--slots", type=int, nargs="+", default=[8, 12, 16, 24])
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = halmoe.transformers.from_pretrained(arguments.model, dtype=torch.float32)
    print("Hits; picks that are there in time, with guesses; and what those make of the traffic")
    print("| Slots |", *(f"{slots} |" for slots in arguments.slots))
    print("|---|" + "---|" * len(arguments.slots))
    for name, path in TEXTS.items():
        # From the middle, past any title and imports.
        text = path.read_text()
        tokens = tokenizer(text[len(text) // 2 :][:20_000], return_tensors="pt").input_ids
        layers = routing_of(model, tokens[:, : arguments.tokens])
        print(f"| {name} |", *(f"{shares_of(layers, n)} |" for n in arguments.slots), flush=True)


if __name__ == "__main__":
    main()
