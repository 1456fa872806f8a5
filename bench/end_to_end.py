"""A pretrained model end to end: halmoe beside transformers' default experts implementation.

Run: scripts/python bench/end_to_end.py {decode,prompt,memory} [--dtype float32]
"""

import argparse
import copy
import functools
import multiprocessing
import resource
from collections.abc import Callable
from typing import Any

import torch
from timing import in_turns
from transformers import AutoModelForCausalLM

import halmoe.transformers

SIDES = ("default", "halmoe", "halmoe, prepared")
DECODE_CONTEXT = 32


def load(arguments: argparse.Namespace, side: str) -> Any:
    model = AutoModelForCausalLM.from_pretrained(
        arguments.model,
        dtype=getattr(torch, arguments.dtype),
        experts_implementation=None if side == "default" else "halmoe",
    )
    return halmoe.transformers.prepare(model) if side == "halmoe, prepared" else model


def load_sides(arguments: argparse.Namespace) -> dict[str, Any]:
    """The three models share every weight that is not packed."""
    default = load(arguments, "default")
    in_place, packed = (
        copy.deepcopy(default, {id(weight): weight for weight in default.parameters()})
        for _ in range(2)
    )
    in_place.set_experts_implementation("halmoe")
    return dict(zip(SIDES, (default, in_place, halmoe.transformers.prepare(packed)), strict=True))


def random_tokens(model: Any, count: int) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, (1, count), device=model.device)


def run_prompt(model: Any, count: int) -> Any:
    return model(random_tokens(model, count), logits_to_keep=1).past_key_values


def decoder(model: Any) -> Callable[[], Any]:
    cache = run_prompt(model, DECODE_CONTEXT)
    return lambda: model(random_tokens(model, 1), past_key_values=cache)


@torch.no_grad()
def peak_mebibytes(arguments: argparse.Namespace, side: str) -> float:
    """The resident peak of a process that loads, reads a prompt and decodes."""
    model = load(arguments, side)
    cache = run_prompt(model, arguments.tokens)
    for _ in range(4):
        model(random_tokens(model, 1), past_key_values=cache)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["decode", "prompt", "memory"])
    parser.add_argument("--dtype", choices=["bfloat16", "float32"], default="bfloat16")
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--tokens", type=int, default=512, help="the length of the prompt")
    parser.add_argument("--rounds", type=int)
    arguments = parser.parse_args()

    if arguments.measure == "memory":
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
            peaks = {side: fresh.apply(peak_mebibytes, (arguments, side)) for side in SIDES}
        for side, peak in peaks.items():
            print(f"{side:18}{peak:8.0f} MiB {peak / peaks['default'] - 1:+7.1%}")
        return

    models = load_sides(arguments).items()
    if arguments.measure == "decode":
        times = in_turns({side: decoder(model) for side, model in models}, arguments.rounds or 30)
    else:
        prompts = {side: functools.partial(run_prompt, m, arguments.tokens) for side, m in models}
        times = in_turns(prompts, arguments.rounds or 3)
    for side, time in times.items():
        print(f"{side:18}{time:8.1f} ms {times['default'] / time:5.2f}x")


if __name__ == "__main__":
    main()
