"""One rank of test_expert_parallel.py: python expert_parallel_rank.py STORE RANK RANKS."""

import sys
from datetime import timedelta

import pytest
import reference
import torch
import torch.distributed as dist
from gradient_checks import assert_near, example

import halmoe.torch as ht

BY_TOKEN = ("x", "weights", "addend")
LOCAL_EXPERTS = 2


class Case:
    """A whole layer and batch, the same on every rank, and this rank's share."""

    def __init__(self, tokens, group=None, experts_used=None, dtype=torch.float32):
        torch.manual_seed(0)
        self.group, self.rank = group, dist.get_rank(group)
        total, experts = sum(tokens), LOCAL_EXPERTS * len(tokens)
        first = sum(tokens[: self.rank])
        self.tokens = slice(first, first + tokens[self.rank])
        self.ids = torch.randint(-1, experts_used or experts, (total, 3))
        shapes = {"x": (total, 16), "weights": (total, 3), "addend": (total, 16)}
        shapes |= {"gate_up": (experts, 24, 16), "down": (experts, 16, 12)}
        shapes |= {"gate_up_bias": (experts, 24), "down_bias": (experts, 16)}
        self.whole = {name: torch.randn(shape).to(dtype) for name, shape in shapes.items()}
        self.grad = torch.randn(total, 16).to(dtype)
        self.tolerance = 2 * reference.TOLERANCE[dtype]

    def share(self, name, tensor):
        return tensor[self.tokens] if name in BY_TOKEN else tensor.split(LOCAL_EXPERTS)[self.rank]

    def arguments(self):
        local = {name: self.share(name, tensor).clone() for name, tensor in self.whole.items()}
        return local | {"expert_ids": self.ids[self.tokens], "group": self.group}

    def check(self, wanted=None):
        wanted = list(self.whole) if wanted is None else wanted
        whole = {name: tensor.double().requires_grad_() for name, tensor in self.whole.items()}
        expected = reference.moe(ids=self.ids, activation="gelu", **whole)
        expected.backward(self.grad.double())
        local = self.arguments()
        for name in wanted:
            local[name].requires_grad_()
        out = ht.expert_parallel_moe(activation="gelu", **local)
        assert_near(out, expected[self.tokens], self.tolerance)
        out.backward(self.grad[self.tokens])
        for name in wanted:
            assert_near(local[name].grad, self.share(name, whole[name].grad), self.tolerance, name)


def check_results(rank, ranks):
    uneven = [7, 12, 5][:ranks]
    Case(uneven).check()
    Case(uneven, dtype=torch.bfloat16).check()
    Case([0, *uneven[1:]]).check()  # Rank 0 sends nothing.
    Case(uneven, experts_used=LOCAL_EXPERTS).check()  # Rank 0 alone receives.
    Case([*uneven[:-1], 0], experts_used=LOCAL_EXPERTS).check()  # The last rank does neither.
    Case([0] * ranks).check()
    for name in ("x", "weights", "down"):
        Case(uneven).check([name] if rank == 1 else [])
    assert not ht.expert_parallel_moe(**Case(uneven).arguments()).requires_grad
    last_two = dist.new_group([ranks - 2, ranks - 1])
    if rank >= ranks - 2:
        Case([4, 6], last_two).check()


def check_errors(rank, ranks):
    case = Case([4] * ranks)
    good = case.arguments()
    one_expert = {name: good[name][:1] for name in case.whole if name not in BY_TOKEN}
    too_high = torch.full((4, 3), LOCAL_EXPERTS * ranks)
    for kind, text, change in [
        (IndexError, r"expert_ids\[0, 0\] is", {"expert_ids": too_high}),
        (TypeError, "expert_ids is float32", {"expert_ids": torch.zeros(4, 3)}),
        (TypeError, "x is a NoneType", {"x": None}),
        (ValueError, "weights has shape", {"weights": torch.ones(4, 2)}),
        (ValueError, "activation is 'tanh'", {"activation": "tanh"}),
    ]:
        message = text if rank == 1 else "rank 1 refused"
        with pytest.raises(kind, match=f"^expert_parallel_moe: {message}"):
            ht.expert_parallel_moe(**good | (change if rank == 1 else {}))
    for kind, text, change in [
        (TypeError, "dtype of x is torch.float16 on rank 1", {"x": good["x"].half()}),
        (ValueError, "experts is 1 on rank 1", one_expert | {"expert_ids": too_high * 0}),
    ]:
        with pytest.raises(kind, match=text):
            ht.expert_parallel_moe(**good | (change if rank == 1 else {}))
    out = ht.expert_parallel_moe(**good | {"x": good["x"].requires_grad_()})
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(out.sum(), good["x"], create_graph=True)
    case.check()


if __name__ == "__main__":
    store, rank, ranks = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), ranks, rank)
    check_results(rank, ranks)
    check_errors(rank, ranks)
    losses = example("expert_parallel")["train"](20)
    assert losses[-1] < 0.8 * losses[0]
    dist.destroy_process_group()
