"""Writes each kernel's typical launch on a model, for the autoschedulers. CMake runs it."""

import sys
from pathlib import Path

from comparison.models import MODELS

from experiments import device
from experiments.kernels import ON_DEVICE, kernel_of, work_of


def typical_launch(function: str, model: str, tokens: int) -> str:
    if (kernel := kernel_of(function)) in ON_DEVICE:
        return device.typical_launch(kernel, MODELS[model], tokens or ON_DEVICE[kernel].tokens)
    switch, case = work_of(function, model, tokens)
    return switch.typical_launch(case.call)


def main(model: str, tokens: str, folder: str, *functions: str) -> None:
    if model not in MODELS:
        raise SystemExit(f"HALMOE_SCHEDULE_MODEL is {model}, but must be one of {list(MODELS)}")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for function in functions:
        launch = typical_launch(function, model, int(tokens))
        path = Path(folder, f"{function}.txt")
        # A file that is left alone spares its kernel another search.
        if not path.exists() or path.read_text() != launch:
            path.write_text(launch)


if __name__ == "__main__":
    main(*sys.argv[1:])
