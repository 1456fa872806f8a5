"""Generates text with a pretrained MoE model whose experts run on halmoe.

With --check it runs in float32, and compares logits and greedy tokens with transformers' `eager`.
"""

import argparse
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import halmoe.transformers

TOLERANCE = 1e-4


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="What is a mixture of experts?")
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--tokens", type=int, default=48, help="the most tokens to generate")
    parser.add_argument("--prepare", action="store_true", help="pack the experts first")
    parser.add_argument("--check", action="store_true", help="compare with eager, in float32")
    return parser.parse_args()


def generate(model: Any, inputs: Any, tokens: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The greedy tokens, and the logits that chose each."""
    result = model.generate(
        **inputs,
        max_new_tokens=tokens,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result.sequences[0, inputs["input_ids"].shape[1] :], torch.cat(result.logits)


def main() -> None:
    arguments = parse_arguments()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(
        arguments.model,
        dtype=torch.float32 if arguments.check else "auto",
        experts_implementation="halmoe",
    )
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": arguments.prompt}]
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
    else:
        inputs = tokenizer(arguments.prompt, return_tensors="pt")

    if arguments.check:
        model.set_experts_implementation("eager")
        eager_tokens, eager_logits = generate(model, inputs, arguments.tokens)
        model.set_experts_implementation("halmoe")
    if arguments.prepare:
        halmoe.transformers.prepare(model)
    tokens, logits = generate(model, inputs, arguments.tokens)
    print(tokenizer.decode(tokens, skip_special_tokens=True))

    if arguments.check:
        if not torch.equal(tokens, eager_tokens):
            sys.exit(f"eager's greedy tokens differ: {tokenizer.decode(eager_tokens)}")
        error = (logits - eager_logits).norm() / eager_logits.norm()
        print(f"\nThe {len(tokens)} greedy tokens are eager's. The logits differ by {error:.1e}.")
        if not error <= TOLERANCE:
            sys.exit(f"That is more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
