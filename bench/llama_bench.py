"""Runs a stock llama-bench without and with the ggml back end, in turns.

Run: python3 bench/llama_bench.py path/to/llama-bench path/to/libggml-halmoe.so model.gguf
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Run:
    #: Tokens a second, for the prompt and then for decoding.
    speeds: list[float]
    anonymous_mib: float
    taken: str


def anonymous_mib(process: subprocess.Popen[bytes]) -> float:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def run_once(command: list[str], variables: dict[str, str]) -> Run:
    inherited = {name: value for name, value in os.environ.items() if name != "GGML_BACKEND_PATH"}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, env=inherited | variables, stdout=out, stderr=log)
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, anonymous_mib(process))
            time.sleep(0.1)
        out.seek(0)
        log.seek(0)
        messages = log.read()
        taken = re.search(r"^halmoe \S+ on .*", messages, re.MULTILINE)
        if process.returncode != 0:
            sys.exit(f"{messages[-3000:]}\nllama-bench ended with {process.returncode}")
        if variables and not taken:
            sys.exit(f"{messages[-3000:]}\nllama-bench ran without the back end")
        speeds = [statistics.median(test["samples_ts"]) for test in json.load(out)]
        return Run(speeds, peak, taken[0] if taken else "")


def speed_cell(runs: list[Run], stock: list[Run], test: int) -> str:
    """The median speed, and the median and range of its ratio to stock's in the same round."""
    ratios = [run.speeds[test] / base.speeds[test] for run, base in zip(runs, stock, strict=True)]
    speed = statistics.median(run.speeds[test] for run in runs)
    return f"{speed:.1f} | {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("llama_bench", "back_end", "model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--also", nargs="+", default=[], metavar="NAME=VALUE", help="more sides")
    parser.add_argument("--seconds", type=float, default=80, help="no round may pass this")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--prompt", type=int, default=512, help="tokens, or 0 for no test")
    parser.add_argument("--decode", type=int, default=64, help="likewise")
    parser.add_argument("--repetitions", type=int, default=2, help="within one run")
    arguments = parser.parse_args()

    command = [arguments.llama_bench, "-m", arguments.model, "-t", arguments.threads, "-v"]
    command += ["-p", arguments.prompt, "-n", arguments.decode, "-r", arguments.repetitions]
    command = [*map(str, command), "-o", "json"]
    loaded = {"GGML_BACKEND_PATH": str(arguments.back_end.resolve())}
    sides = {"stock": {}, "halmoe": loaded}
    sides |= {each: loaded | dict([each.split("=", 1)]) for each in arguments.also}

    runs: dict[str, list[Run]] = {name: [] for name in sides}
    start, rounds = time.monotonic(), 0
    while rounds == 0 or (time.monotonic() - start) * (1 + 1 / rounds) < arguments.seconds:
        for name in sides if rounds % 2 == 0 else reversed(sides):
            runs[name].append(run_once(command, sides[name]))
        rounds += 1

    print(f"{rounds} rounds on {arguments.threads} threads, in tokens a second\n")
    tests = ["Prompt"] * bool(arguments.prompt) + ["Decoding"] * bool(arguments.decode)
    print("| |", *(f"{test} | Over stock |" for test in tests), "Peak anonymous MiB |")
    print("|---" * (2 * len(tests) + 2) + "|")
    for name, own in runs.items():
        cells = [speed_cell(own, runs["stock"], test) for test in range(len(tests))]
        print(f"| {name} |", " | ".join(cells), f"| {max(run.anonymous_mib for run in own):.0f} |")
    print("", *(f"{name}: {own[0].taken}" for name, own in runs.items() if own[0].taken), sep="\n")


if __name__ == "__main__":
    main()
