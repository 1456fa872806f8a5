"""Times the CUDA kernels beside their peers: `scripts/python bench/cuda_peers.py`.

The layer is timed in each format beside Humming and triton_kernels, where `scripts/gpu-peers` has
installed them. Routing is timed as a share of the copy bandwidth, counting each input and output
byte once. The other parts are at Qwen3-30B-A3B's shape.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import torch
from on_gpu.contest import PEERS, time_layers
from on_gpu.layers import FORMATS, MODELS
from on_gpu.timing import microseconds, repeated, require_close, start
from torch import Tensor

import halmoe

WIDTH, HIDDEN, EXPERTS, TOP_K = 2048, 768, 128, 8
#: Calls in one timing. Each layer call has routing of its own, so weights come from memory.
CALLS = 32


def random_rows(count: int) -> Tensor:
    return torch.randn(count, WIDTH, dtype=torch.bfloat16, device="cuda")


def random_routing(tokens: int) -> tuple[Tensor, Tensor]:
    weights, ids = torch.randn(tokens, EXPERTS, device="cuda").softmax(-1).topk(TOP_K)
    return ids, weights.bfloat16()


def time_routing(tokens: int) -> None:
    import triton_routing

    ids, weights = random_routing(tokens)
    plan = halmoe.plan(ids, EXPERTS)
    indices = plan.indices
    # The peers get the maps that suit them, made beforehand as a plan's are.
    token_of_row, rows = indices // TOP_K, indices.argsort().int().view(tokens, TOP_K)
    x = random_rows(tokens)
    routed = random_rows(tokens * TOP_K)
    spare = torch.empty_like(routed)
    cases = {
        "gather": (
            lambda: halmoe.gather(x, plan),
            lambda: triton_routing.gather(x, rows),
            lambda: x.index_select(0, token_of_row),
        ),
        "scatter": (
            lambda: halmoe.scatter(routed, plan, weights=weights),
            lambda: triton_routing.scatter(routed, rows, weights),
            lambda: (routed[rows] * weights[..., None]).sum(1),
        ),
        "scatter_wgrad": (
            lambda: halmoe.scatter_wgrad(routed, x, plan),
            lambda: triton_routing.scatter_wgrad(routed, x, rows),
            lambda: (routed[rows] * x[:, None]).sum(2, dtype=torch.float32),
        ),
    }
    print(f"Routing at T {tokens}, D {WIDTH}, k {TOP_K}: microseconds (share of copy bandwidth)")
    for name, (ours, tuned, eager) in cases.items():
        calls = {"halmoe": ours, "Triton": tuned, "eager": eager, "compiled": torch.compile(eager)}
        for rival, call in calls.items():
            require_close(f"{rival}'s {name}", call(), eager())
        calls["copy"] = lambda: spare.copy_(routed)
        times = microseconds(
            {rival: repeated(call, [()] * CALLS) for rival, call in calls.items()}, CALLS
        )
        bandwidth = 2 * routed.nbytes / times.pop("copy")
        floor = (x.nbytes + routed.nbytes) / bandwidth
        columns = [f"{rival} {time:6.0f} ({floor / time:4.0%})" for rival, time in times.items()]
        print(f"  {name:14}", *columns, f"copy {bandwidth / 1e6:.2f} TB/s", sep="  ")


def experts_module(implementation: str) -> torch.nn.Module:
    from transformers import Qwen3MoeConfig
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

    import halmoe.transformers  # noqa: F401

    config = Qwen3MoeConfig(
        hidden_size=WIDTH,
        moe_intermediate_size=HIDDEN,
        num_experts=EXPERTS,
        num_experts_per_tok=TOP_K,
    )
    config._experts_implementation = implementation
    with torch.device("cuda"):
        module = Qwen3MoeExperts(config).bfloat16()
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.detach().normal_(std=0.02)
    return module


def time_modules(title: str, call: Callable[..., Any], token_counts: list[int]) -> None:
    """`call(module, x, ids, weights)`, launched eagerly, under each of transformers' back ends."""
    calls = {
        name: functools.partial(call, experts_module(name)) for name in ("halmoe", "grouped_mm")
    }
    print(f"{title} of transformers' experts module, eager, in bfloat16: microseconds")
    for tokens in token_counts:
        x = random_rows(tokens)
        batches = [(x, *random_routing(tokens)) for _ in range(CALLS)]
        for results in zip(*(run(*batches[0]) for run in calls.values()), strict=True):
            require_close(title, *results)
        ours, theirs = microseconds(
            {n: repeated(run, batches) for n, run in calls.items()}, CALLS
        ).values()
        print(f"  T {tokens:5}  halmoe {ours:.0f}  grouped_mm {theirs:.0f}  {theirs / ours:.2f}x")


@torch.enable_grad()
def training_step(
    module: torch.nn.Module, x: Tensor, ids: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    leaves = [x.detach().requires_grad_(), weights.detach().requires_grad_()]
    result = module(leaves[0], ids, leaves[1])
    return torch.autograd.grad(result, [*leaves, *module.parameters()], x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["routing", "layer", "eager", "training"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 8, 64, 512, 4096])
    parser.add_argument("--models", choices=MODELS, nargs="+", default=list(MODELS))
    parser.add_argument("--formats", choices=FORMATS, nargs="+", default=FORMATS)
    parser.add_argument("--peers", choices=PEERS, nargs="*", default=PEERS)
    arguments = parser.parse_args()
    start()
    if "routing" in arguments.only:
        time_routing(16384)
    if "layer" in arguments.only:
        for model in arguments.models:
            time_layers(model, arguments.formats, arguments.tokens, arguments.peers)
    if "eager" in arguments.only:
        time_modules("A call", lambda module, *batch: [module(*batch)], arguments.tokens)
    if "training" in arguments.only:
        time_modules("A training step", training_step, [4096])


if __name__ == "__main__":
    main()
