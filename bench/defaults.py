"""`from_pretrained`'s default on a quantised file, beside its other settings: speed and divergence.

Run: scripts/python bench/defaults.py granite-q4_k_m.gguf [--text FILE]
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import torch
from end_to_end import decoder, run_prompt
from perplexity import log_probabilities
from timing import in_turns
from transformers import AutoTokenizer

import halmoe.transformers

EXACT = 'precision="float32"'
SETTINGS: dict[str, dict[str, Any]] = {
    EXACT: {"precision": "float32"},
    'precision="bfloat16"': {"precision": "bfloat16"},
    "batch_invariant=True": {"batch_invariant": True},
    "dtype=torch.bfloat16": {"dtype": torch.bfloat16},
    'dtype=torch.float32, precision="int8"': {"dtype": torch.float32, "precision": "int8"},
}


def load_settings(file: Path) -> dict[str, Any]:
    """Without the setting that names the default's own dtype."""
    load = partial(halmoe.transformers.from_pretrained, file)
    default = load()
    others = {
        n: options for n, options in SETTINGS.items() if options.get("dtype") != default.dtype
    }
    return {"The default": default} | {name: load(**options) for name, options in others.items()}


def print_speeds(models: dict[str, Any], tokens: int, rounds: int) -> None:
    decoding = in_turns({name: decoder(model) for name, model in models.items()}, 8 * rounds)
    prompts = in_turns({n: partial(run_prompt, m, tokens) for n, m in models.items()}, rounds)
    print(f"{halmoe.isa()}, {halmoe.get_num_threads()} threads, in tokens a second\n")
    print("| Setting | Prompt | Decoding |\n|---|---|---|")
    for name in models:
        print(f"| {name} | {1e3 * tokens / prompts[name]:.0f} | {1e3 / decoding[name]:.1f} |")


def print_divergences(models: dict[str, Any], file: Path, text: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(file.parent, gguf_file=file.name)
    passage = " ".join(text.read_text().split()[600:])
    tokens = tokenizer(passage, return_tensors="pt").input_ids[:, :320]
    predicted = {name: log_probabilities(model, tokens) for name, model in models.items()}
    print("\n| Setting | KL |\n|---|---|")
    for name, own in predicted.items():
        divergence = (predicted[EXACT].exp() * (predicted[EXACT] - own)).sum(-1).mean()
        print(f"| {name} | {divergence:.4f} |")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a GGUF file, or a checkpoint's folder")
    parser.add_argument("--tokens", type=int, default=512, help="the length of the prompt")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--text", type=Path, help="for the divergence, which needs a tokenizer")
    arguments = parser.parse_args()

    models = load_settings(arguments.file)
    print_speeds(models, arguments.tokens, arguments.rounds)
    if arguments.text:
        print_divergences(models, arguments.file, arguments.text)


if __name__ == "__main__":
    main()
