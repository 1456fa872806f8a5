"""`from_pretrained`'s default on a quantised file, beside its other settings: speed and divergence.

Run: scripts/python bench/defaults.py granite-q4_k_m.gguf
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
    "The default": {},
    EXACT: {"precision": "float32"},
    "batch_invariant=True": {"batch_invariant": True},
    "dtype=torch.bfloat16": {"dtype": torch.bfloat16},
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--tokens", type=int, default=512, help="the length of the prompt")
    parser.add_argument("--text", type=Path, default="/usr/share/common-licenses/GFDL-1.3")
    arguments = parser.parse_args()

    file = arguments.file
    tokenizer = AutoTokenizer.from_pretrained(file.parent, gguf_file=file.name)
    passage = " ".join(arguments.text.read_text().split()[600:])
    tokens = tokenizer(passage, return_tensors="pt").input_ids[:, :320]
    load = partial(halmoe.transformers.from_pretrained, file)
    models = {name: load(**options) for name, options in SETTINGS.items()}
    decoding = in_turns({name: decoder(model) for name, model in models.items()}, 20)
    prompts = in_turns({n: partial(run_prompt, m, arguments.tokens) for n, m in models.items()}, 3)
    predicted = {name: log_probabilities(model, tokens) for name, model in models.items()}

    print(f"{halmoe.isa()}, {halmoe.get_num_threads()} threads\n")
    print("| Setting | One token, ms | Prompt, ms | KL |\n|---|---|---|---|")
    for name, own in predicted.items():
        divergence = (predicted[EXACT].exp() * (predicted[EXACT] - own)).sum(-1).mean()
        print(f"| {name} | {decoding[name]:.1f} | {prompts[name]:.0f} | {divergence:.4f} |")


if __name__ == "__main__":
    main()
