"""The machine: its threads, its ceilings, and this process's memory."""

import importlib.metadata
import json
import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

import halmoe
from comparison import ggml


def use_threads(count: int | None) -> None:
    """Gives every side the same number: by default, all that this process may use."""
    torch.set_num_threads(count or len(os.sched_getaffinity(0)))
    if count:
        halmoe.set_num_threads(count)
    torch.set_num_threads(halmoe.get_num_threads())


def proc_fields(path: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in Path(path).read_text().splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def describe() -> dict[str, Any]:
    versions = {"halmoe": halmoe.__version__}
    for package in ("torch", "transformers", "numpy", "mlx", "llama-cpp-python"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    if ggml.library():
        versions["ggml"] = ggml.library().ggml_version().decode()
    return {
        "cpu": proc_fields("/proc/cpuinfo").get("model name", platform.machine()),
        "isa": halmoe.isa(),
        "threads": halmoe.get_num_threads(),
        "versions": versions,
    }


def ceilings_program() -> Path:
    """In the build tree that the Python module comes from."""
    return Path(halmoe.__file__).parents[2] / "bench" / "halmoe_ceilings"


def raise_ceilings(ceilings: dict[str, float], program: Path) -> None:
    """Measures them again, and keeps the higher of each: noise only ever lowers one."""
    environment = {**os.environ, "HALMOE_NUM_THREADS": str(halmoe.get_num_threads())}
    measured = json.loads(subprocess.check_output([program.absolute()], env=environment))
    ceilings.update({name: max(rate, ceilings.get(name, 0)) for name, rate in measured.items()})


@contextmanager
def peak_growth(record: dict[str, Any]) -> Iterator[None]:
    """Records how far the block raises resident memory, where the system can tell."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    except OSError:
        is_reset = False
    else:
        is_reset = True
    before = proc_fields("/proc/self/status")
    yield
    if is_reset:
        peak = proc_fields("/proc/self/status")["VmHWM"]
        record["peak_mib"] = (int(peak.split()[0]) - int(before["VmRSS"].split()[0])) / 1024
