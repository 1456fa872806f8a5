"""Times the CUDA kernels beside their peers: `scripts/python bench/cuda_peers.py`.

Routing is timed as a share of the copy bandwidth, counting each input and output byte once. The
layer is Qwen3-30B-A3B's. Its share counts only the weights that a call touches.
"""

import argparse
import functools
import random
import statistics
import timeit
from collections.abc import Callable, Mapping
from typing import Any

import torch
import triton_layer
import triton_routing
from torch import Tensor
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import halmoe
import halmoe.transformers

WIDTH, HIDDEN, EXPERTS, TOP_K = 2048, 768, 128, 8
#: Calls in one timing. Each layer call has routing of its own, so weights come from memory.
CALLS = 32
ROUNDS = 15


def microseconds(rivals: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """For one call, where each rival makes CALLS of them.

    A card slows down under its power limit, so a rival's time depends on who ran before it. Each
    round therefore has an order of its own.
    """

    def finished(name: str) -> None:
        rivals[name]()
        torch.cuda.synchronize()

    times: dict[str, list[float]] = {name: [] for name in rivals}
    for seed in range(ROUNDS + 1):
        for name in random.Random(seed).sample(list(rivals), len(rivals)):
            times[name].append(timeit.timeit(functools.partial(finished, name), number=1))
    return {name: 1e6 * statistics.median(each[1:]) / CALLS for name, each in times.items()}


def repeated(call: Callable[..., Any], arguments: list[tuple[Any, ...]]) -> Callable[[], None]:
    def run() -> None:
        for given in arguments:
            call(*given)

    return run


def replayed(run: Callable[[], None]) -> Callable[[], None]:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    # A graph holds addresses alone, so `run` must keep its tensors alive.
    return lambda _alive=run: graph.replay()  # type: ignore[misc]


def random_rows(count: int) -> Tensor:
    return torch.randn(count, WIDTH, dtype=torch.bfloat16, device="cuda")


def random_routing(tokens: int) -> tuple[Tensor, Tensor]:
    weights, ids = torch.randn(tokens, EXPERTS, device="cuda").softmax(-1).topk(TOP_K)
    return ids, weights.bfloat16()


def require_close(name: str, result: Tensor, expected: Tensor) -> None:
    error = (result.flatten().float() - expected.flatten().float()).norm() / expected.float().norm()
    if not error < 0.02:
        raise SystemExit(f"{name} is {error:.3g} away from its peer")


def time_routing(tokens: int) -> None:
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
        times = microseconds({rival: repeated(call, [()] * CALLS) for rival, call in calls.items()})
        bandwidth = 2 * routed.nbytes / times.pop("copy")
        floor = (x.nbytes + routed.nbytes) / bandwidth
        columns = [f"{rival} {time:6.0f} ({floor / time:4.0%})" for rival, time in times.items()]
        print(f"  {name:14}", *columns, f"copy {bandwidth / 1e6:.2f} TB/s", sep="  ")


def experts_module(implementation: str) -> Qwen3MoeExperts:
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


def layer_rivals(module: Qwen3MoeExperts, batches: list[Any]) -> dict[str, Callable[[], None]]:
    """Graphs of the layer, each checked against transformers'."""
    rivals = {"transformers bf16": replayed(repeated(module, batches))}
    for name, dtype in (("bf16", torch.bfloat16), ("f16", torch.float16)):
        x, *matrices = (t.to(dtype) for t in (batches[0][0], module.gate_up_proj, module.down_proj))
        calls = [(x, ids, weights, *matrices) for _, ids, weights in batches]
        for rival, moe in (("halmoe", halmoe.moe), ("Triton", triton_layer.moe)):
            require_close(f"{rival}'s layer", moe(*calls[0]), module(*batches[0]))
            rivals[f"{rival} {name}"] = replayed(repeated(moe, calls))
    return rivals


def time_layer(token_counts: list[int]) -> None:
    module = experts_module("grouped_mm")
    source = random_rows(1 << 17)
    spare = torch.empty_like(source)
    # Eager, because a graph's copies run at two thirds of the speed.
    copies = repeated(spare.copy_, [(source,)] * CALLS)
    print(f"The layer at D {WIDTH}, H {HIDDEN}, E {EXPERTS}, k {TOP_K}, as a graph: microseconds")
    for tokens in token_counts:
        x = random_rows(tokens)
        batches = [(x, *random_routing(tokens)) for _ in range(CALLS)]
        times = microseconds(layer_rivals(module, batches) | {"copy": copies})
        bandwidth = 2 * source.nbytes / times.pop("copy")
        touched = sum(len(ids.unique()) for _, ids, _ in batches) / CALLS * 6 * WIDTH * HIDDEN
        columns = [
            f"{name} {time:.1f} ({touched / bandwidth / time:.0%})" for name, time in times.items()
        ]
        print(f"  T {tokens:5}", *columns, f"copy {bandwidth / 1e6:.2f} TB/s", sep="  ")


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
            {n: repeated(run, batches) for n, run in calls.items()}
        ).values()
        print(f"  T {tokens:5}  halmoe {ours:.0f}  grouped_mm {theirs:.0f}  {theirs / ours:.2f}x")


@torch.enable_grad()
def training_step(
    module: Qwen3MoeExperts, x: Tensor, ids: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    leaves = [x.detach().requires_grad_(), weights.detach().requires_grad_()]
    result = module(leaves[0], ids, leaves[1])
    return torch.autograd.grad(result, [*leaves, *module.parameters()], x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["routing", "layer", "eager", "training"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 8, 64, 512, 4096, 16384])
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("There is no CUDA device.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    torch.set_grad_enabled(False)
    if "routing" in arguments.only:
        time_routing(16384)
    if "layer" in arguments.only:
        time_layer(arguments.tokens)
    if "eager" in arguments.only:
        time_modules("A call", lambda module, *batch: [module(*batch)], arguments.tokens)
    if "training" in arguments.only:
        time_modules("A training step", training_step, [4096])


if __name__ == "__main__":
    main()
