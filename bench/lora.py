"""A forward and backward pass of Qwen3-30B-A3B's experts in 4 bits, with and without LoRA."""

import argparse
import copy
import statistics
import time
from typing import Any

import peft
import torch
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

from halmoe.transformers import prepare


def with_lora(layer: Any, rank: int) -> Any:
    names = ["experts.gate_up_proj", "experts.down_proj"]
    config = peft.LoraConfig(r=rank, target_modules=[], target_parameters=names)
    return peft.get_peft_model(layer, config).base_model.model


def float_layer(dtype: torch.dtype, device: str) -> Any:
    config = Qwen3MoeConfig(experts_implementation="grouped_mm")
    with torch.device("meta"):
        experts = Qwen3MoeExperts(config)
    for name, like in list(experts.named_parameters()):
        matrix = (0.02 * torch.randn(like.shape[1:])).to(device, dtype)
        setattr(experts, name, torch.nn.Parameter(matrix.repeat(len(like), 1, 1), False))
    return torch.nn.ModuleDict({"experts": experts, "norm": torch.nn.RMSNorm(1, device=device)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dtype", default="bfloat16", help="of halmoe's activations")
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is shared")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    device, dtype = arguments.device, getattr(torch, arguments.dtype)

    frozen = prepare(float_layer(torch.bfloat16, device), "q4_0").to(dtype)
    sides = {"without adapters": (frozen, dtype)}
    sides["with adapters"] = with_lora(copy.deepcopy(frozen), arguments.rank), dtype
    if not arguments.no_peer:
        peer = with_lora(float_layer(torch.bfloat16, device), arguments.rank)
        sides["PEFT on bfloat16 experts"] = peer, torch.bfloat16
    x = torch.randn(arguments.tokens, 2048, device=device)
    weights, ids = torch.randn(arguments.tokens, 128, device=device).softmax(-1).topk(8)

    clock = time.process_time if arguments.cpu_time else time.perf_counter
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(1 + arguments.rounds):
        for name, (layer, own) in sides.items():
            rows, scores = (tensor.to(own, copy=True).requires_grad_() for tensor in (x, weights))
            layer.zero_grad()
            start = clock()
            layer["experts"](rows, ids, scores).backward(rows.detach())
            float(rows.grad[0, 0])  # It waits for the device.
            times[name].append(clock() - start)
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    for name, seconds in medians.items():
        print(f"{name}: {1e3 * seconds:.1f} ms, {seconds / medians['without adapters']:.2f}x")


if __name__ == "__main__":
    main()
