"""Starts a named schedule as a copy of a kernel's default."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
NAMED = ROOT / "schedules" / "named"
#: The kernels whose default schedule has another name than they do.
DEFAULTS = {
    "moe": "layer",
    "grouped_mm": "grouped",
    "gather_mm": "grouped",
    "grouped_mm_wgrad": "grouped_wgrad",
    "convert": "copy",
    "matmul_stored": "matmul_blocks",
    "matmul_stored_int8": "matmul_blocks_int8",
    "xla_move": "move_runs",
    "xla_move_rare": "move_runs",
    "xla_add_scalars": "add_scalars",
    "xla_complex_product": "runs_in_order",
}
#: The functions that hold most of these defaults' loops, and so are copied with them.
CALLED = dict.fromkeys(["grouped", "layer"], ("grouped_matmul", "grouped_dots"))
TEMPLATE = """\
// A schedule for {kernel}, which began as a copy of {device}::{default}.
#pragma once

#include "{header}"

namespace halmoe::schedules::named {{

using namespace {device};

{called}inline void schedule{rest}
}}  // namespace halmoe::schedules::named
"""


def default_of(kernel: str) -> tuple[str, str]:
    """The namespace and the name of the function that schedules it."""
    if kernel.startswith("cuda_"):
        return "cuda", kernel.removeprefix("cuda_")
    return "cpu", DEFAULTS.get(kernel, kernel)


def source_of(device: str, function: str) -> tuple[Path, str]:
    """Its header, and its text after its name."""
    for path in sorted((ROOT / "schedules" / device).rglob("*.h")):
        pattern = rf"^inline void {function}(\(.*?^}}\n)"
        if found := re.search(pattern, path.read_text(), re.M | re.S):
            return path.relative_to(ROOT), found[1]
    raise SystemExit(f"schedules/{device} has no function {function}")


def copy_of_default(kernel: str) -> str:
    device, default = default_of(kernel)
    header, rest = source_of(device, default)
    called = "".join(
        f"inline void {name}{source_of(device, name)[1]}\n" for name in CALLED.get(default, ())
    )
    return TEMPLATE.format(
        kernel=kernel, device=device, default=default, header=header, called=called, rest=rest
    )


def start_schedule(kernel: str, name: str) -> Path:
    path = NAMED / kernel / f"{name}.h"
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise SystemExit(f"a schedule's name is letters, digits and _, not {name}")
    if path.exists():
        raise SystemExit(f"{path} exists already")
    text = copy_of_default(kernel)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path
