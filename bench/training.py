"""Times the layer's forward plus backward pass against transformers' grouped_mm.

scripts/python bench/training.py
"""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from timing import in_turns
from torch import Tensor
from transformers import Qwen3MoeConfig
from transformers.integrations.moe import grouped_mm_experts_forward
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import halmoe.torch

Forward = Callable[[Qwen3MoeExperts, Tensor, Tensor, Tensor], Tensor]
DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}


def halmoe_forward(experts: Qwen3MoeExperts, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    return halmoe.torch.moe(x, ids, weights, experts.gate_up_proj, experts.down_proj)


class Case:
    """One layer and batch. Everything in it that can have a gradient needs one."""

    def __init__(self, sizes: argparse.Namespace, dtype: torch.dtype) -> None:
        torch.manual_seed(0)
        config = Qwen3MoeConfig(
            hidden_size=sizes.width, moe_intermediate_size=sizes.hidden, num_experts=sizes.experts
        )
        self.experts = Qwen3MoeExperts(config).to(dtype).requires_grad_(not sizes.frozen)
        for parameter in self.experts.parameters():
            torch.nn.init.normal_(parameter, std=0.02)
        self.x = torch.randn(sizes.tokens, sizes.width).to(dtype).requires_grad_()
        self.grad = torch.randn_like(self.x)
        weights, self.ids = torch.randn(sizes.tokens, sizes.experts).softmax(-1).topk(sizes.top_k)
        self.weights = weights.to(dtype).requires_grad_()

    def step(self, forward: Forward) -> tuple[Tensor, ...]:
        out = forward(self.experts, self.x, self.ids, self.weights)
        leaves = [t for t in (self.x, self.weights, *self.experts.parameters()) if t.requires_grad]
        for leaf in leaves:
            leaf.grad = None
        out.backward(self.grad)
        return tuple(leaf.grad for leaf in leaves)

    def saved_bytes(self, forward: Forward) -> int:
        """Of all that autograd keeps, but for the parameters."""
        sizes: dict[int, int] = {}

        def record(tensor: Tensor) -> Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(record, lambda tensor: tensor):
            forward(self.experts, self.x, self.ids, self.weights)
        for parameter in self.experts.parameters():
            sizes.pop(parameter.untyped_storage().data_ptr(), None)
        return sum(sizes.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"width": 1024, "hidden": 512, "experts": 32, "top-k": 8, "tokens": 512, "rounds": 7}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--frozen", action="store_true", help="the experts need no gradient")
    parser.add_argument(
        "--peer-dtypes",
        nargs="+",
        choices=DTYPES,
        default=list(DTYPES),
        help="PyTorch's bfloat16 backward pass is very slow on CPUs without bfloat16 arithmetic",
    )
    sizes = parser.parse_args()

    cases = {name: Case(sizes, dtype) for name, dtype in DTYPES.items()}
    single = cases["float32"]
    for ours, theirs in zip(
        single.step(halmoe_forward), single.step(grouped_mm_experts_forward), strict=True
    ):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm(), "the gradients differ"

    sides = {f"halmoe {name}": (case, halmoe_forward) for name, case in cases.items()}
    sides |= {f"grouped_mm {n}": (cases[n], grouped_mm_experts_forward) for n in sizes.peer_dtypes}
    times = in_turns({n: partial(case.step, f) for n, (case, f) in sides.items()}, sizes.rounds)
    fastest_peer = min(time for name, time in times.items() if name.startswith("grouped_mm"))
    print(f"{halmoe.isa()}, {halmoe.get_num_threads()} threads, torch {torch.__version__}")
    print(f"{'':20} {'ms':>9} {'speed-up':>9} {'saved MiB':>10}")
    for name, (case, forward) in sides.items():
        saved = case.saved_bytes(forward) / 2**20
        print(f"{name:20} {times[name]:9.1f} {fastest_peer / times[name]:9.2f} {saved:10.1f}")


if __name__ == "__main__":
    main()
