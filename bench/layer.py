"""Times the reference layer beside transformers' experts, in turns."""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timing import in_turns
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import halmoe

WIDTH, HIDDEN, EXPERTS, TOP_K = 2048, 768, 128, 8
Batch = dict[torch.dtype, tuple[torch.Tensor, torch.Tensor, torch.Tensor]]


def random_experts() -> Any:
    config = Qwen3MoeConfig(hidden_size=WIDTH, moe_intermediate_size=HIDDEN, num_experts=EXPERTS)
    experts = Qwen3MoeExperts(config).bfloat16()
    for weight in experts.parameters():
        weight.uniform_(-0.04, 0.04)
    return experts


def draw(tokens: int) -> tuple[Batch]:
    """Fresh routing, so that weights come from memory as they do in a model."""
    x = torch.randn(tokens, WIDTH).bfloat16()
    ids, weights = halmoe.route(torch.randn(tokens, EXPERTS), TOP_K, renormalize=True)
    dtypes = torch.bfloat16, torch.float32
    return ({dtype: (x.to(dtype), ids.long(), weights.bfloat16().to(dtype)) for dtype in dtypes},)


def run_theirs(experts: Any, implementation: str, batch: Batch) -> torch.Tensor:
    experts.config._experts_implementation = implementation
    return experts(*batch[experts.down_proj.dtype])


def make_rivals() -> dict[str, Callable[[Batch], torch.Tensor]]:
    half = random_experts()
    weights = half.gate_up_proj, half.down_proj
    packed = halmoe.Experts(*weights)
    rivals: dict[str, Callable[[Batch], torch.Tensor]] = {
        "Experts": lambda batch: packed(*batch[torch.bfloat16]),
        "moe": lambda batch: halmoe.moe(*batch[torch.bfloat16], *weights),
    }
    for name, experts in {"bfloat16": half, "float32": copy.deepcopy(half).float()}.items():
        for implementation in ("eager", "grouped_mm"):
            rivals[f"{implementation} {name}"] = partial(run_theirs, experts, implementation)
    return rivals


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 32, 512])
    rivals = make_rivals()
    print(f"{halmoe.get_num_threads()} threads, {halmoe.isa()}; median milliseconds")
    for tokens in parser.parse_args().tokens:
        (batch,) = draw(tokens)
        expected = rivals["eager float32"](batch)
        for name, run in rivals.items():
            if (run(batch) - expected).norm() > 0.02 * expected.norm():
                raise SystemExit(f"{name} disagrees with eager float32")
        times = in_turns(rivals, 5 + 200 // tokens, partial(draw, tokens))
        print(f"\nT = {tokens}")
        for name, time in times.items():
            print(f"  {name:22} {time:9.2f}  {time / times['Experts']:5.2f}x Experts")


if __name__ == "__main__":
    main()
