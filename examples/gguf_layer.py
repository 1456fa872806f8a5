"""Runs one MoE layer of a GGUF file on random tokens. It needs the gguf package.

The layer is Mixtral's and Qwen3-MoE's: a softmax router whose weights are renormalised, and SwiGLU.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import halmoe


def as_weight(tensor: gguf.ReaderTensor) -> Any:
    """A view of the mapped file, but for bfloat16, which NumPy lacks."""
    kind: Any = tensor.tensor_type.name.lower()
    if kind in ("f32", "f16"):
        return tensor.data
    if kind == "bf16":
        return gguf.dequantize(tensor.data, tensor.tensor_type)
    # GGUF lists the axes innermost first.
    return halmoe.QuantizedTensor(tensor.data, kind, tensor.shape[::-1])


class Layer:
    def __init__(self, path: Path, number: int) -> None:
        reader = gguf.GGUFReader(path)
        tensors = {tensor.name: tensor for tensor in reader.tensors}

        def find(part: str) -> gguf.ReaderTensor:
            name = f"blk.{number}.ffn_{part}.weight"
            if name not in tensors:
                raise SystemExit(f"{path} has no {name}")
            return tensors[name]

        router = find("gate_inp")
        self.router = gguf.dequantize(router.data, router.tensor_type)
        architecture = reader.fields["general.architecture"].contents()
        self.top_k = reader.fields[f"{architecture}.expert_used_count"].contents()
        gate, up, down = (as_weight(find(f"{part}_exps")) for part in ("gate", "up", "down"))
        self.experts = halmoe.Experts(gate, down, up=up)

    def __call__(self, x: Any) -> Any:
        ids, weights = halmoe.route(x @ self.router.T, self.top_k, renormalize=True)
        return self.experts(x, ids, weights)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--layer", type=int, default=0)
    parser.add_argument("--tokens", type=int, default=16)
    options = parser.parse_args(arguments)

    layer = Layer(options.path, options.layer)
    shape = (options.tokens, layer.experts.model_width)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    start = time.perf_counter()
    y = layer(x)
    elapsed = 1e3 * (time.perf_counter() - start)
    print(f"{layer.experts}, {layer.experts.nbytes / 2**20:.1f} MiB")
    print(
        f"{options.tokens} tokens in {elapsed:.1f} ms; the output's norm is {np.linalg.norm(y):.4g}"
    )


if __name__ == "__main__":
    main()
