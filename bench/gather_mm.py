"""Times gather_mm beside PyTorch and MLX (if installed), and a plain matmul beside OpenBLAS."""

import importlib.util
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from timing import in_turns

import halmoe

WIDTH, HIDDEN, EXPERTS, TOP_K = 2048, 768, 128, 8


def draw(tokens: int) -> tuple[torch.Tensor, torch.Tensor]:
    ids, _ = halmoe.route(torch.randn(tokens, EXPERTS), TOP_K)
    return torch.randn(tokens, 1, 1, WIDTH), ids


def run_ours(w: torch.Tensor, x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return halmoe.gather_mm(x, w, rhs_indices=ids)


def run_torch(w: torch.Tensor, x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    order = ids.flatten().argsort()
    ends = ids.flatten().bincount(minlength=EXPERTS).cumsum(0, dtype=torch.int32)
    rows = torch._grouped_mm(x.view(-1, WIDTH).index_select(0, order // TOP_K), w, ends)
    return torch.empty_like(rows).index_copy_(0, order, rows).view(*ids.shape, 1, HIDDEN)


def run_mlx(mx: Any, w: Any, x: torch.Tensor, ids: torch.Tensor) -> Any:
    out = mx.gather_mm(mx.array(x.numpy()), w, rhs_indices=mx.array(ids.numpy()))
    mx.eval(out)
    return out


def resident_mib(field: str) -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def report_memory(w: torch.Tensor) -> None:
    """The first call, so that it pays for its workspace."""
    arguments = draw(512)
    halmoe.release_workspace()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident_mib("VmRSS")
    out = run_ours(w, *arguments)
    print(
        f"T = 512: peak memory grew by {resident_mib('VmHWM') - before:.1f} MiB, with a result of "
        f"{out.nbytes / 2**20:.1f} MiB and a workspace of "
        f"{halmoe.workspace_bytes() / 2**20:.1f} MiB"
    )


def report(title: str, times: dict[str, float]) -> None:
    cells = [f"{name} {ms:.2f} ms ({ms / times['halmoe']:.2f}x)" for name, ms in times.items()]
    print(f"{title}: {', '.join(cells)}")


def compare_gathered() -> None:
    w = torch.rand(EXPERTS, WIDTH, HIDDEN) - 0.5
    report_memory(w)
    rivals = {"halmoe": partial(run_ours, w), "PyTorch": partial(run_torch, w)}
    if importlib.util.find_spec("mlx"):
        mx = importlib.import_module("mlx.core")
        rivals["MLX"] = partial(run_mlx, mx, mx.array(w.numpy()))
    for tokens, rounds in ((1, 200), (512, 9)):
        arguments = draw(tokens)
        torch.testing.assert_close(
            run_ours(w, *arguments), run_torch(w, *arguments), rtol=0, atol=1e-3
        )
        report(f"T = {tokens}", in_turns(rivals, rounds, partial(draw, tokens)))


def compare_plain() -> None:
    if "OPENBLAS_CORETYPE" in os.environ:
        raise SystemExit("Unset OPENBLAS_CORETYPE, so that OpenBLAS picks its best kernel.")
    a, b, out = torch.randn(3, 2048, 2048).numpy()

    def rest() -> tuple[()]:
        time.sleep(0.2)  # Until the other library's threads have stopped spinning.
        return ()

    rivals = {
        "halmoe": partial(halmoe.gather_mm, a, b, out=out),
        "OpenBLAS (NumPy)": partial(a.dot, b, out=out),
    }
    report("2048^3", in_turns(rivals, 21, rest))


if __name__ == "__main__":
    compare_gathered()
    compare_plain()
