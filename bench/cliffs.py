"""Times shapes that are awkward for halmoe's kernels beside PyTorch, on one thread.

Run: scripts/python bench/cliffs.py

Each rival allocates its result. The exit status is 1 if halmoe takes over 1.5 times as long.
"""

import argparse
import functools
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import torch
from timing import in_turns
from torch import Tensor

import halmoe
import halmoe.torch as ht

LIMIT = 1.5
#: A title, halmoe's call and PyTorch's. Both return the same tensors.
Case = tuple[str, Callable[[], Any], Callable[[], Any]]


def route(tokens: int, experts: int, top_k: int) -> Case:
    logits = torch.randn(tokens, experts)
    return (
        f"route, T {tokens}, E {experts}, k {top_k}",
        lambda: halmoe.route(logits, top_k)[1],
        lambda: logits.softmax(-1).topk(top_k)[0],
    )


def route_gradient(tokens: int, experts: int, top_k: int) -> Case:
    logits, grad = torch.randn(tokens, experts, requires_grad=True), torch.randn(tokens, top_k)
    ids, ours = ht.route(logits, top_k)
    # With the same picks, since either may win a near tie. topk's gradient is this scatter.
    theirs = logits.softmax(-1).gather(1, ids.long())
    backward = functools.partial(torch.autograd.grad, inputs=logits, retain_graph=True)
    return (
        f"route's gradient, T {tokens}, E {experts}, k {top_k}",
        lambda: backward(ours, grad_outputs=grad),
        lambda: backward(theirs, grad_outputs=grad),
    )


def columns(side: int) -> Iterator[Case]:
    table, updates = torch.randn(2, side, side)
    picks = torch.randint(side, (side,))
    index, dims = picks[:, None], ((0,), (1,), (1,))
    yield (
        f"xla_gather, columns of {side} x {side}",
        lambda: halmoe.xla_gather(table, index, (side, 1), *dims),
        lambda: table.index_select(1, picks),
    )
    yield (
        f"xla_scatter, columns of {side} x {side}",
        lambda: halmoe.xla_scatter(table, index, updates, *dims, reduce_mode="sum"),
        lambda: table.index_add(1, picks, updates),
    )


def gather_mm(dtype: torch.dtype, tokens: int, top_k: int, experts: int, width: int) -> Case:
    x = torch.randn(tokens, width, dtype=dtype, requires_grad=True)
    w = torch.randn(experts, width, width, dtype=dtype, requires_grad=True)
    ids = torch.rand(tokens, experts).topk(top_k).indices
    grad = torch.randn(tokens, top_k, width, dtype=dtype)

    def by_expert() -> Tensor:
        out = x.new_zeros(tokens, top_k, width)
        for expert, matrix in enumerate(w.unbind()):
            token, slot = torch.where(ids == expert)
            out[token, slot] = x[token] @ matrix
        return out

    def with_gradients(out: Tensor) -> tuple[Tensor, ...]:
        return out, *torch.autograd.grad(out, (x, w), grad)

    return (
        f"gather_mm and its gradients, {str(dtype).removeprefix('torch.')}",
        lambda: with_gradients(ht.gather_mm(x[:, None, None], w, None, ids).squeeze(2)),
        lambda: with_gradients(by_expert()),
    )


def cases() -> Iterator[Case]:
    for shape in [(1, 256, 8), (1, 1024, 64), (1, 100_000, 64), (15, 256, 8), (16, 256, 8)]:
        yield route(*shape)
    for shape in [(4096, 256, 8), (4096, 1024, 64)]:
        yield route(*shape)
        yield route_gradient(*shape)
    yield from columns(2000)
    yield from columns(2048)
    for dtype in (torch.float64, torch.complex64):
        yield gather_mm(dtype, 512, 2, 8, 256)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    torch.manual_seed(0)
    torch.set_num_threads(1)
    print(f"{halmoe.isa()}, torch {torch.__version__}; microseconds, and halmoe's relative speed")
    worst = 0.0
    for title, ours, theirs in cases():
        torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=1e-3)
        # Enough calls in a turn for about five milliseconds.
        calls = max(int(5e-3 / timeit.timeit(theirs, number=1)), 1)
        sides = {"halmoe": ours, "torch": theirs}
        turns = {
            name: functools.partial(timeit.Timer(f).timeit, calls) for name, f in sides.items()
        }
        us = {name: 1e3 * ms / calls for name, ms in in_turns(turns, rounds).items()}
        worst = max(worst, ratio := us["halmoe"] / us["torch"])
        print(f"{title:44}{us['halmoe']:11.1f}{us['torch']:11.1f}{1 / ratio:7.2f}x", flush=True)
    if worst > LIMIT:
        raise SystemExit(f"halmoe took {worst:.2f} times as long as PyTorch")


if __name__ == "__main__":
    main()
