"""`halmoe llama-cpp`."""

from __future__ import annotations

import argparse
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from halmoe import _native

HELP = "run a llama.cpp program with halmoe's back end"

#: llama.cpp's programs load back ends as they read their options, but a GPU is slow to start.
_SECONDS_TO_LOAD = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] -- PROGRAM [ARGUMENT ...]"
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.set_defaults(refuse=parser.error)


def _back_ends() -> list[str]:
    if own := os.environ.get("GGML_BACKEND_PATH"):
        return [own]
    if found := sorted(Path(_native.__file__).parent.glob("libggml-halmoe*.so")):
        return [str(path) for path in found]
    raise ValueError("this halmoe was built without its back ends, under HALMOE_FETCH_GGML=OFF")


def _ggml_of(program: str) -> list[str]:
    """The libraries, each after those that it needs."""
    listing = os.fsdecode(subprocess.run(["ldd", program], capture_output=True).stdout)
    found = re.findall(r"^\tlibggml(-\S+)?\.so\S* => (.+) \(0x\w+\)$", listing, re.MULTILINE)
    if not any(part == "" for part, _ in found):
        raise ValueError(
            f"no back end suits {program}, which does not link libggml.so. Ollama and static "
            "builds of llama.cpp cannot load one. For a script, name the program that it runs."
        )
    return [path for _, path in sorted(found, key=lambda x: (x[0] != "-base", x[0] == ""))]


def _probe(program: str) -> dict[str, Any]:
    script = Path(__file__).with_name("ggml_probe.py")
    command = [sys.executable, "-I", "-S", str(script), *_ggml_of(program), "--", *_back_ends()]
    probe = subprocess.run(command, capture_output=True, text=True, errors="replace")
    host = json.loads(probe.stdout.splitlines()[-1]) if probe.returncode == 0 else {}
    if not host.get("back_end"):
        raise ValueError(f"no back end suits {program}. Its ggml says:\n{probe.stderr.rstrip()}")
    return host


def _variables(host: dict[str, Any], words: list[str]) -> dict[str, str]:
    """Where back ends are linked in, llama.cpp looks for more only as it reads some options."""
    variables = {"GGML_BACKEND_PATH": host["back_end"]}
    if not host["has_linked_back_ends"] or "--rpc" in words:
        return variables
    # An override, even of no tensor, would stop llama.cpp from fitting the model to its GPUs.
    if host["gpus"] and "LLAMA_ARG_DEVICE" not in os.environ:
        return variables | {"LLAMA_ARG_DEVICE": ",".join(host["gpus"])}
    name = "LLAMA_ARG_OVERRIDE_TENSOR"
    return variables | {name: os.environ.get(name) or "^$=CPU"}


def _watch(receipt: Path, lifeline: int, program: str) -> None:
    """Waits for the back end to make the file. The pipe closes when the program ends."""
    deadline, has_ended = time.monotonic() + _SECONDS_TO_LOAD, False
    while not (receipt.exists() or has_ended or time.monotonic() > deadline):
        has_ended = bool(select.select([lifeline], [], [], 0.05)[0])
    if not receipt.exists():
        fate = "ran without" if has_ended else "has not loaded"
        print(f"halmoe llama-cpp: {program} {fate} the back end", file=sys.stderr, flush=True)


def _start_watching(program: str) -> Path:
    """From a process apart, so that the program can take this one, with its signals and status."""
    receipt = Path(tempfile.mkdtemp(prefix="halmoe-"), "loaded")
    lifeline, programs_end = os.pipe()
    if child := os.fork():
        os.waitpid(child, 0)
        os.set_inheritable(programs_end, True)
        return receipt
    try:
        if os.fork() == 0:  # Twice, or it would be the program's child.
            os.close(programs_end)
            try:
                _watch(receipt, lifeline, program)
            finally:
                shutil.rmtree(receipt.parent)
    finally:
        os._exit(0)


def run(arguments: argparse.Namespace) -> None:
    words = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not words:
        arguments.refuse("it needs a program, such as llama-server")
    if (program := shutil.which(words[0])) is None:
        raise ValueError(f"there is no program {words[0]}")
    # The loader resolves a program's $ORIGIN through links, and ldd does not.
    variables = _variables(_probe(os.path.realpath(program)), words)
    variables["HALMOE_GGML_RECEIPT"] = str(_start_watching(words[0]))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(program, words, os.environ | variables)
