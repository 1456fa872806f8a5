"""A pretrained model's perplexity on a short text, by the format of its experts.

Run: scripts/python bench/perplexity.py [--text /usr/share/common-licenses/GFDL-1.3]
"""

import argparse
import copy
from pathlib import Path
from typing import Any, get_args

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import halmoe.transformers
from halmoe._types import WrittenFormat

PRECISIONS = ("float32", "int8")


def tokens_of(arguments: argparse.Namespace) -> torch.Tensor:
    words = arguments.text.read_text().split()[arguments.skip :]
    ids = AutoTokenizer.from_pretrained(arguments.model)(" ".join(words), return_tensors="pt")
    return ids.input_ids[:, : arguments.tokens]


def prepared(model: Any, format: Any, precision: Any) -> Any:
    """A copy, which shares every weight that is not packed."""
    shared = copy.deepcopy(model, {id(weight): weight for weight in model.parameters()})
    return halmoe.transformers.prepare(shared, quantize=format, precision=precision)


def log_probabilities(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """Of every token of the vocabulary, at each position but the first."""
    return model(tokens).logits[0, :-1].float().log_softmax(-1)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--text", type=Path, default="/usr/share/common-licenses/GFDL-1.3")
    parser.add_argument("--skip", type=int, default=600, help="the words before the passage")
    parser.add_argument("--tokens", type=int, default=320)
    parser.add_argument("--formats", nargs="+", default=get_args(WrittenFormat))
    arguments = parser.parse_args()

    tokens = tokens_of(arguments)
    model = AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=torch.float32, experts_implementation="halmoe"
    )
    exact = log_probabilities(model, tokens)

    def scores(predicted: torch.Tensor) -> str:
        """On a short text the perplexity is noisy, and the divergence from `exact` less so."""
        perplexity = torch.nn.functional.nll_loss(predicted, tokens[0, 1:]).exp()
        divergence = (exact.exp() * (exact - predicted)).sum(-1).mean()
        return f"{perplexity:.2f} | {divergence:.4f}"

    headings = [f'{name} at `"{each}"`' for each in PRECISIONS for name in ("Perplexity", "KL")]
    print("| Experts |", " | ".join(headings), "|\n|---|---|---|---|---|")
    print(f"| As published | {scores(exact)} | | |", flush=True)
    for format in arguments.formats:
        cells = [scores(log_probabilities(prepared(model, format, p), tokens)) for p in PRECISIONS]
        print(f"| `{format}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
