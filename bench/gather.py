"""Times gather beside torch.index_select, both into a preallocated output."""

from functools import partial

import torch
from timing import in_turns

import halmoe

TOKENS, WIDTH, EXPERTS, TOP_K = 4096, 2048, 128, 8


def main() -> None:
    plan = halmoe.plan(halmoe.route(torch.randn(TOKENS, EXPERTS), TOP_K)[0], EXPERTS)
    token_of_row = plan.indices.long() // TOP_K
    for dtype in (torch.float32, torch.bfloat16):
        x = torch.randn(TOKENS, WIDTH).to(dtype)
        out = halmoe.gather(x, plan)
        if not torch.equal(out, x[token_of_row]):
            raise SystemExit("gather disagrees with indexing")
        rivals = {
            "gather": partial(halmoe.gather, x, plan, out=out),
            "index_select": partial(torch.index_select, x, 0, token_of_row, out=out),
        }
        ours, theirs = in_turns(rivals, 100).values()
        print(f"{dtype}: gather {ours:.2f} ms, index_select {theirs:.2f} ms, {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
