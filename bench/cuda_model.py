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
from transformers import AutoModelForCausalLM, CompileConfig, StaticCache

import halmoe.transformers
from halmoe.transformers._loading.configuration import open_checkpoint
from halmoe.transformers._loading.files import Files

GIB = 2**30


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


def decoder(model: Any, how: str, length: int) -> Callable[[], int]:
    cache = StaticCache(config=model.config, max_cache_len=length)
    model(random_tokens(model, 8), past_key_values=cache)
    token, position = random_tokens(model, 1), torch.full((1, 1), 8, device=model.device)
    call = model.get_compiled_call(CompileConfig(fullgraph=True)) if how == "compiled" else model

    def step() -> torch.Tensor:
        token.random_(model.config.vocab_size)
        logits = call(input_ids=token, position_ids=position, past_key_values=cache).logits
        position.add_(1)
        return logits.argmax()

    for _ in range(4):
        step()
    if how != "graph":
        return lambda: int(step())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        best = step()

    def replay(_alive: Any = step) -> int:
        graph.replay()
        return int(best)

    return replay


def time_decoding(model: Any, how: str, tokens: int) -> None:
    began = time.perf_counter()
    step = decoder(model, how, 256 * (2 * tokens // 256 + 1))
    ready = time.perf_counter() - began
    for _ in range(tokens // 2):  # The cache of experts fills.
        step()
    before, began = halmoe.transformers.cache_counts(model), time.perf_counter()
    for _ in range(tokens):
        step()
    line = f"  decoding, {how}: {tokens / (time.perf_counter() - began):.1f} tokens/s"
    after = halmoe.transformers.cache_counts(model)
    hits, misses = after.hits - before.hits, after.misses - before.misses
    rate = f", {hits / (hits + misses):.0%} hits" if hits + misses else ""
    print(f"{line}{rate} (ready in {ready:.0f} s)", flush=True)


def measure(side: str, arguments: argparse.Namespace) -> None:
    print(side, flush=True)
    # What is left is then all that a card of that size would have, after CUDA's own needs.
    spare = torch.cuda.mem_get_info()[0] - int(arguments.card * GIB) if side == "paged" else 0
    ballast = torch.empty(max(spare, 0), dtype=torch.uint8, device="cuda")
    model = (bfloat16_model if side == "bfloat16" else load)(arguments.path)
    time_prompt(model, arguments.prompt)
    for how in arguments.decoding:
        time_decoding(model, how, arguments.tokens)
    del ballast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sides, ways = ["resident", "bfloat16", "paged"], ["eager", "graph", "compiled"]
    parser.add_argument("path", type=Path)
    parser.add_argument("--layers", type=int, default=48, help="of a file that has to be written")
    parser.add_argument("--sides", choices=sides, nargs="+", default=sides)
    parser.add_argument("--decoding", choices=ways, nargs="*", default=["compiled"])
    parser.add_argument("--card", type=float, default=10, help="free GiB, for the paged side")
    parser.add_argument("--prompt", type=int, default=4096)
    parser.add_argument("--tokens", type=int, default=96, help="to decode")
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
