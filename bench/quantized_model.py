"""A model that `from_pretrained` has quantised, beside plain transformers, in one run.

Run: scripts/python bench/quantized_model.py [--quantize q8_0] [--precision int8]
"""

import argparse
import functools
import time
from typing import Any

import torch
from end_to_end import decoder, run_prompt
from timing import in_turns
from transformers import AutoModelForCausalLM

import halmoe.transformers


def faster_at_prompts(models: dict[str, Any], tokens: int) -> str:
    """One try of each, since on some CPUs the slower dtype takes most of a minute."""
    seconds = {}
    for name, model in models.items():
        start = time.perf_counter()
        run_prompt(model, tokens)
        seconds[name] = time.perf_counter() - start
        print(f"prompt, one try  {name:24}{1e3 * seconds[name]:9.1f} ms")
    return min(seconds, key=seconds.__getitem__)


def report(case: str, times: dict[str, float]) -> None:
    """The first is the baseline."""
    baseline = next(iter(times.values()))
    for name, milliseconds in times.items():
        print(f"{case:17}{name:24}{milliseconds:9.1f} ms {baseline / milliseconds:5.2f}x")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--quantize", default="q8_0")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--dtype", default="float32", help="of halmoe's model")
    parser.add_argument("--tokens", type=int, default=512, help="the length of the prompt")
    arguments = parser.parse_args()

    ours = halmoe.transformers.from_pretrained(
        arguments.model,
        quantize=arguments.quantize,
        precision=arguments.precision,
        dtype=arguments.dtype,
    )
    plain = {
        f"transformers, {dtype}": AutoModelForCausalLM.from_pretrained(arguments.model, dtype=dtype)
        for dtype in ("bfloat16", "float32")
    }
    models = plain | {"halmoe": ours}
    report("one token", in_turns({name: decoder(model) for name, model in models.items()}, 30))
    names = (faster_at_prompts(plain, arguments.tokens), "halmoe")
    prompts = {
        name: functools.partial(run_prompt, models[name], arguments.tokens) for name in names
    }
    report("prompt", in_turns(prompts, 3))


if __name__ == "__main__":
    main()
