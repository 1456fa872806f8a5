"""A model with its experts in host memory and the rest on a CUDA device, beside the CPU alone.

It writes a random checkpoint with gpt-oss-20b's widths, checks the logits, and prints the speed.

Run: scripts/python bench/offload.py [--layers 4]
"""

import argparse
import functools
import tempfile
from pathlib import Path
from typing import Any

import torch
from end_to_end import decoder, run_prompt
from random_checkpoint import write_gpt_oss
from timing import in_turns

from halmoe.transformers import from_pretrained


def logits(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """Of a prompt, and then of four tokens that are decoded one at a time."""
    tokens = tokens.to(model.device)
    steps = [model(tokens[:, :-4])]
    for token in tokens[:, -4:].split(1, 1):
        steps.append(model(token, past_key_values=steps[-1].past_key_values))
    return torch.cat([step.logits[0] for step in steps]).cpu().double()


def error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The median token's, because any rounding can send a single token to another expert."""
    return float(((actual - expected).norm(dim=-1) / expected.norm(dim=-1)).median())


def check_logits(folder: Path, device: str, models: dict[str, Any]) -> None:
    tokens = torch.randint(models["CPU"].config.vocab_size, (1, 36))
    exact, split = (
        logits(
            from_pretrained(folder, dtype="float32", device_map=where, expert_memory="cpu"), tokens
        )
        for where in ("cpu", device)
    )
    narrow = {name: error(logits(model, tokens), exact) for name, model in models.items()}
    print("error beside the CPU model in float32:")
    print(f"  split, float32  {error(split, exact):.1e}")
    for name, value in narrow.items():
        print(f"  {name + ', bfloat16':16}{value:.1e}")
    if not (error(split, exact) < 1e-4 and narrow["split"] <= 1.5 * narrow["CPU"]):
        raise SystemExit("the split model's logits are not the CPU model's")


def timed_step(model: Any, run: Any) -> Any:
    def step() -> None:
        run()
        if model.device.type == "cuda":
            torch.cuda.synchronize(model.device)

    return step


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=4, help="gpt-oss-20b has 24")
    parser.add_argument("--vocabulary", type=int, default=32000, help="gpt-oss-20b has 201088")
    parser.add_argument("--tokens", type=int, default=512, help="the length of the prompt")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_gpt_oss(folder, arguments.layers, arguments.vocabulary)
        models = {
            "CPU": from_pretrained(folder),
            "split": from_pretrained(folder, device_map=arguments.device, expert_memory="cpu"),
        }
        check_logits(folder, arguments.device, models)
        on_device = sum(weight.nbytes for weight in models["split"].parameters())
        on_host = models["split"].get_memory_footprint() - on_device
        print(
            f"split: {on_device / 2**20:.0f} MiB on the device, {on_host / 2**20:.0f} on the host"
        )

        prompt = functools.partial(run_prompt, count=arguments.tokens)
        for case, rounds, runs in (
            ("one token", 50, {name: decoder(model) for name, model in models.items()}),
            ("prompt", 3, {name: functools.partial(prompt, m) for name, m in models.items()}),
        ):
            times = in_turns({name: timed_step(models[name], runs[name]) for name in runs}, rounds)
            for name, time in times.items():
                print(f"{case:11}{name:7}{time:9.2f} ms {times['CPU'] / time:5.2f}x")


if __name__ == "__main__":
    main()
