"""The error and the speed of `halmoe.quantize` beside ggml's, on a pretrained model's experts.

Run: scripts/python bench/quantizers.py [--ggml path/to/libggml-base.so]
"""

import argparse
import ctypes
import functools
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from comparison import ggml
from huggingface_hub import snapshot_download
from safetensors import safe_open

import halmoe

FORMATS = ["q4_k", "q5_k", "q6_k", "q5_0", "q4_0", "q8_0", "mxfp4"]


def expert_matrices(model: str, every: int) -> list[np.ndarray]:
    """One of every so many matrices of a checkpoint whose experts are stacked."""
    folder = model if Path(model).is_dir() else snapshot_download(model)
    matrices = []
    for path in sorted(Path(folder).glob("*.safetensors")):
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118 (it is no dict)
                if re.search("moe|experts", name) and len(file.get_slice(name).get_shape()) == 3:
                    matrices += list(file.get_tensor(name))
    return [matrix.float().numpy() for matrix in matrices[::every]]


def ggml_quantize(library: Any, pool: ThreadPoolExecutor, threads: int, w: Any, format: str) -> Any:
    """Each thread takes a share of the rows, as in llama.cpp."""
    kind = gguf.GGMLQuantizationType[format.upper()]
    blocks = np.empty(gguf.quant_shape_to_byte_shape(w.shape, kind), np.uint8)

    def write(rows: np.ndarray, out: np.ndarray) -> None:
        addresses = (ctypes.c_void_p(array.ctypes.data) for array in (rows, out))
        sizes = (ctypes.c_int64(size) for size in (0, *rows.shape))
        library.ggml_quantize_chunk(int(kind), *addresses, *sizes, None)

    list(pool.map(write, np.array_split(w, threads), np.array_split(blocks, threads)))
    return halmoe.QuantizedTensor(blocks, format, w.shape)


def measure(write: Callable[..., Any], matrices: list[Any], format: str) -> tuple[float, float]:
    """The RMS error over the RMS of the values, and the CPU's nanoseconds for each value."""
    start = time.process_time()
    written = [write(w, format) for w in matrices]
    seconds = time.process_time() - start
    pairs = zip(written, matrices, strict=True)
    misses = sum(np.square(blocks.dequantize() - w).sum(dtype=float) for blocks, w in pairs)
    squares = sum(np.square(w).sum(dtype=float) for w in matrices)
    return (misses / squares) ** 0.5, 1e9 * seconds / sum(w.size for w in matrices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--ggml", help="libggml-base.so; by default, that of llama-cpp-python")
    parser.add_argument("--formats", nargs="+", default=FORMATS)
    parser.add_argument("--every", type=int, default=63, help="take one of so many matrices")
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()

    library = ctypes.CDLL(arguments.ggml) if arguments.ggml else ggml.library()
    if library is None:
        parser.error("install llama-cpp-python, or give --ggml")
    torch.set_num_threads(arguments.threads)
    halmoe.set_num_threads(arguments.threads)
    matrices = expert_matrices(arguments.model, arguments.every)
    if not matrices:
        parser.error(f"{arguments.model} has no stacked experts")

    print(f"{len(matrices)} matrices, {halmoe.isa()}; times are the CPU's, summed over the threads")
    print("| Format | RMS error | ggml's | ns a value | ggml's |\n|---|---|---|---|---|")
    with ThreadPoolExecutor(arguments.threads) as pool:
        by_ggml = functools.partial(ggml_quantize, library, pool, arguments.threads)
        for format in arguments.formats:
            error, ns = measure(halmoe.quantize, matrices, format)
            ggml_error, ggml_ns = measure(by_ggml, matrices, format)
            print(f"| `{format}` | {error:.3%} | {ggml_error:.3%} | {ns:.1f} | {ggml_ns:.1f} |")


if __name__ == "__main__":
    main()
