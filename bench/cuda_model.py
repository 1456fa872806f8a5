"""A whole model on a GPU: its load, its memory, and the speed of a prompt and of decoding.

Run: scripts/python bench/cuda_model.py qwen3.gguf [--sides resident bfloat16 paged]

If the file is absent, it first writes random layers of Qwen3-30B-A3B in Q4_K_M there. "resident"
has all of the card. "paged" has what `--card` gives it. "bfloat16" is transformers' model of the
same shape, on halmoe's back end. Tokens are random, and the host waits for each, as a sampler must.
"""

import argparse
import contextlib
import functools
import gc
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from loading import memory
from on_gpu.timing import start
from random_gguf import write_model
from timing import in_turns
from transformers import AutoModelForCausalLM

import halmoe.transformers
from halmoe.transformers._loading.configuration import open_checkpoint
from halmoe.transformers._loading.files import Files

GIB = 2**30
#: Timed apart, because they compile and capture.
FIRST_STEPS = 4
#: The options of `generate`, for each way to decode.
WAYS: dict[str, dict[str, Any]] = {
    "eager": {"disable_compile": True},
    "default": {},
    "static": {"cache_implementation": "static"},
}


@contextlib.contextmanager
def host_memory_watched() -> Iterator[list[int]]:
    """Gives samples of how much more of the machine's memory is taken. Mapped pages are not."""
    available = functools.partial(memory, "MemAvailable", Path("/proc/meminfo"))
    before, samples, is_done = available(), [0], threading.Event()

    def watch() -> None:
        while not is_done.wait(0.05):
            samples.append(before - available())

    threading.Thread(target=watch).start()
    try:
        yield samples
    finally:
        is_done.set()


def load(path: Path) -> Any:
    size, free = path.stat().st_size, torch.cuda.mem_get_info()[0]
    with host_memory_watched() as taken:
        began = time.perf_counter()
        model = halmoe.transformers.from_pretrained(path, device_map="cuda")
        torch.cuda.synchronize()
        seconds = time.perf_counter() - began
    torch.cuda.empty_cache()
    print(
        f"  load: {size / 1e9:.1f} GB at {size / 1e9 / seconds:.2f} GB/s; the card holds "
        f"{(free - torch.cuda.mem_get_info()[0]) / size:.2f}x the file, and the host peaked at "
        f"{max(taken) / size:.2f}x"
    )
    return model


def bfloat16_model(path: Path) -> Any:
    config = open_checkpoint(Files(path.parent, {}), path.name, {}, {})[1]
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, experts_implementation="halmoe"
        )
    model.get_input_embeddings().weight.normal_(std=8)  # As in the file, to spread the routing.
    return model.eval()


def random_tokens(model: Any, count: int) -> torch.Tensor:
    return torch.randint(model.config.vocab_size, (1, count), device=model.device)


def time_prompt(model: Any, tokens: int) -> None:
    def read() -> None:
        if not model(random_tokens(model, tokens), logits_to_keep=1).logits.isfinite().all():
            raise SystemExit("the logits are not finite")

    print(f"  prompt of {tokens}: {1e3 * tokens / in_turns({'': read}, 3)['']:.0f} tokens/s")


def decoder(model: Any, how: str, tokens: int) -> Callable[[], str]:
    """Gives a run of `generate` that reports its speed. A first one has filled the caches."""
    options = {"max_new_tokens": FIRST_STEPS + tokens + 1, "eos_token_id": None, "do_sample": False}

    def run() -> str:
        marks = []

        def draw(sequence: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if sequence.shape[1] - 1 in (FIRST_STEPS, FIRST_STEPS + tokens):
                marks.append((halmoe.transformers.cache_counts(model), time.perf_counter()))
            return scores.uniform_()

        began = time.perf_counter()
        model.generate(random_tokens(model, 1), logits_processor=[draw], **options, **WAYS[how])
        (before, first), (after, last) = marks
        hits, misses = after.hits - before.hits, after.misses - before.misses
        rate = f", {hits / (hits + misses):.0%} hits" if hits + misses else ""
        return f"{tokens / (last - first):.1f} tokens/s{rate}, after {first - began:.2f} s"

    print(f"  decoding, {how}, at first: {run()}", flush=True)
    return run


def measure(side: str, arguments: argparse.Namespace) -> None:
    print(side, flush=True)
    share = arguments.card * GIB / torch.cuda.mem_get_info()[1] if side == "paged" else 1.0
    torch.cuda.set_per_process_memory_fraction(min(share, 1.0))
    model = (bfloat16_model if side == "bfloat16" else load)(arguments.path)
    time_prompt(model, arguments.prompt)
    for how in arguments.decoding:
        print(f"  decoding, {how}: {decoder(model, how, arguments.tokens)()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sides = ["resident", "bfloat16", "paged"]
    parser.add_argument("path", type=Path)
    parser.add_argument("--layers", type=int, default=48, help="of a file that has to be written")
    parser.add_argument("--sides", choices=sides, nargs="+", default=sides)
    parser.add_argument("--decoding", choices=WAYS, nargs="*", default=["default", "static"])
    parser.add_argument("--card", type=float, default=10, help="GiB, for the paged side")
    parser.add_argument("--prompt", type=int, default=4096)
    parser.add_argument("--tokens", type=int, default=128, help="to decode")
    arguments = parser.parse_args()
    start()
    if not arguments.path.exists():
        write_model(arguments.path, arguments.layers)
    for side in arguments.sides:
        measure(side, arguments)
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
