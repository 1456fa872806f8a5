"""Loads a GGUF file, and runs one of its MoE layers by itself on random tokens.

The weights stay in the file, so it starts at once whatever the model's size.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import torch

import halmoe.transformers


def load_layer(path: Path, number: int) -> Any:
    """The layer's router, its experts, and any shared experts, as one module."""
    model = halmoe.transformers.from_pretrained(
        path.parent, gguf_file=path.name, pack=False, dtype=torch.float32
    )
    if not 0 <= number < len(model.model.layers):
        raise SystemExit(f"{path} has no layer {number}")
    return next(part for part in model.model.layers[number].children() if hasattr(part, "experts"))


@torch.no_grad()
def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--layer", type=int, default=0)
    parser.add_argument("--tokens", type=int, default=16)
    options = parser.parse_args(arguments)

    layer = load_layer(options.path, options.layer)
    x = torch.randn(1, options.tokens, layer.experts.config.hidden_size)
    start = time.perf_counter()
    result = layer(x)
    elapsed = 1e3 * (time.perf_counter() - start)
    y = result[0] if isinstance(result, tuple) else result  # gpt-oss adds its router's scores.
    print(layer)
    print(f"{options.tokens} tokens in {elapsed:.1f} ms; the output's norm is {y.norm():.4g}")


if __name__ == "__main__":
    main()
