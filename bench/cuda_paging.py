"""Times a paged layer beside its floor: `scripts/python bench/cuda_paging.py`.

The floor is the missed bytes over the link's bandwidth in the same run, plus the resident layer's
time. Routing is uniform, and the layer is replayed as a graph.
"""

import argparse

import torch
from on_gpu.layers import FORMATS, MODELS, Layer
from on_gpu.timing import microseconds, repeated, replayed, start

import halmoe


def measure(
    resident: halmoe.Experts, paged: halmoe.Experts, batches: list[tuple[torch.Tensor, ...]]
) -> tuple[float, float, float]:
    """The microseconds of a resident call and of a paged one, and the misses of the second."""
    if not torch.equal(paged(*batches[0]), resident(*batches[0])):
        raise SystemExit("the paged layer does not have the resident layer's bits")
    graphs = {"resident": repeated(resident, batches), "paged": repeated(paged, batches)}
    graphs = {name: replayed(run) for name, run in graphs.items()}
    times = microseconds(graphs, len(batches))
    before = paged.cache_counts().misses
    graphs["paged"]()
    return times["resident"], times["paged"], (paged.cache_counts().misses - before) / len(batches)


def link_bytes_per_microsecond() -> float:
    on_host = torch.empty(256 << 20, dtype=torch.uint8, pin_memory=True)
    on_card = torch.empty_like(on_host, device="cuda")
    times = microseconds({"copy": lambda: on_card.copy_(on_host, non_blocking=True)}, 1)
    return on_host.nbytes / times["copy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="qwen3")
    parser.add_argument("--format", choices=FORMATS, default="q4_k")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 4096])
    parser.add_argument("--share", type=float, default=0.25, help="of the experts in the cache")
    arguments = parser.parse_args()
    start()
    model = MODELS[arguments.model]
    layer, slots = Layer(model, arguments.format), round(arguments.share * model.experts)
    resident = layer.packed(batch_invariant=False)
    paged = layer.packed(batch_invariant=False, cache_slots=slots)
    link, expert_bytes = link_bytes_per_microsecond(), resident.nbytes / model.experts
    print(f"{slots} slots of {expert_bytes / 1e6:.2f} MB, over a link of {link / 1e3:.1f} GB/s")

    def batches(tokens: int, among: int | None = None) -> list[tuple[torch.Tensor, ...]]:
        return [batch[:3] for batch in model.batches(tokens, 64 if tokens <= 8 else 4, among)]

    for tokens in arguments.tokens:
        repeated(paged, batches(1))()  # Decoding fills the cache, and a prompt does not.
        alone, time, misses = measure(resident, paged, batches(tokens))
        floor = alone + misses * expert_bytes / link
        print(
            f"  T {tokens:5}  uniform  {time:7.1f} us, {misses:.1f} misses; resident {alone:.1f}; "
            f"floor {floor:.1f}: {floor / time:.0%} of its speed"
        )
        if slots < model.top_k:
            continue
        repeated(paged, batches(1, among=slots))()
        alone, time, misses = measure(resident, paged, batches(tokens, among=slots))
        print(
            f"  T {tokens:5}  all hit  {time:7.1f} us, {misses:.1f} misses; resident {alone:.1f}: "
            f"{time / alone:.2f}x its time"
        )


if __name__ == "__main__":
    main()
