"""Times the CUDA kernels beside their peers, in bfloat16: `scripts/python bench/cuda_peers.py`.

Routing is timed as a share of the copy bandwidth, counting each input and output byte once. The
layer is Qwen3-30B-A3B's, through transformers' experts module, launched eagerly and as a graph.
"""

import argparse
import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
import triton_routing
from timing import in_turns
from torch import Tensor
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import halmoe
import halmoe.transformers

WIDTH, HIDDEN, EXPERTS, TOP_K = 2048, 768, 128, 8
#: Calls in one timing. Each layer call has routing of its own, so weights come from memory.
CALLS = 64


def microseconds(rivals: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """For one call, where each rival makes CALLS of them."""

    def finished(run: Callable[[], Any]) -> None:
        run()
        torch.cuda.synchronize()

    waiting = {name: functools.partial(finished, run) for name, run in rivals.items()}
    return {name: 1e3 * time / CALLS for name, time in in_turns(waiting, rounds=7).items()}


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
    return graph.replay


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
        parameter.normal_(std=0.02)
    return module


def time_layer(token_counts: list[int]) -> None:
    modules = {name: experts_module(name) for name in ("halmoe", "grouped_mm")}
    print(f"The layer at D {WIDTH}, H {HIDDEN}, E {EXPERTS}, k {TOP_K}: microseconds")
    for tokens in token_counts:
        x = random_rows(tokens)
        batches = [(x, *random_routing(tokens)) for _ in range(CALLS)]
        require_close("the layer", *(module(*batches[0]) for module in modules.values()))
        eager = {name: repeated(module, batches) for name, module in modules.items()}
        columns = []
        for mode, rivals in (
            ("eager", eager),
            ("graph", {n: replayed(r) for n, r in eager.items()}),
        ):
            ours, theirs = microseconds(rivals).values()
            columns.append(
                f"{mode}: halmoe {ours:6.0f}  grouped_mm {theirs:6.0f}  {theirs / ours:4.2f}x"
            )
        used = sum(len(ids.unique()) for _, ids, _ in batches) / CALLS
        print(
            f"  T {tokens:5}",
            *columns,
            f"weights {used * 6 * WIDTH * HIDDEN / 1e6:.0f} MB",
            sep="   ",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["routing", "layer"])
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 8, 4096], help="of the layer")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("There is no CUDA device.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    torch.set_grad_enabled(False)
    if arguments.only != "layer":
        time_routing(16384)
    if arguments.only != "routing":
        time_layer(arguments.tokens)


if __name__ == "__main__":
    main()
