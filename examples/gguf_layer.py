"""Runs one MoE layer of a GGUF file on random tokens. It needs the gguf package.

A file does not spell out its layer's formula, so this knows a few by the name of the architecture,
and refuses the others. All have a softmax router whose weights are renormalised.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import gguf
import numpy as np

import halmoe

#: Each architecture's activation. Mixtral's files are "llama".
ACTIVATIONS: dict[str, Any] = {
    "llama": "silu",
    "dbrx": "silu",
    "granitemoe": "silu",
    "qwen3moe": "silu",
    "qwen3vlmoe": "silu",
    "gpt-oss": "gpt_oss",
}


def as_floats(tensor: gguf.ReaderTensor) -> Any:
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def as_weight(tensor: gguf.ReaderTensor) -> Any:
    """A view of the mapped file, but for bfloat16, which NumPy lacks."""
    kind: Any = tensor.tensor_type.name.lower()
    if kind in ("f32", "f16"):
        return tensor.data
    if kind == "bf16":
        return as_floats(tensor)
    # GGUF lists the axes innermost first.
    return halmoe.QuantizedTensor(tensor.data, kind, tensor.shape[::-1])


class Layer:
    def __init__(self, path: Path, number: int) -> None:
        reader = gguf.GGUFReader(path)
        architecture = reader.fields["general.architecture"].contents()
        if architecture not in ACTIVATIONS:
            raise SystemExit(f"{path} is {architecture}, but this knows only {list(ACTIVATIONS)}")
        prefix = f"blk.{number}."
        unread = {
            t.name.removeprefix(prefix): t for t in reader.tensors if t.name.startswith(prefix)
        }

        def take(name: str) -> gguf.ReaderTensor:
            if name not in unread:
                raise SystemExit(f"{path} has no {prefix}{name}")
            return unread.pop(name)

        def bias_of(part: str, rows: tuple[int, ...]) -> Any:
            bias = unread.pop(f"ffn_{part}.bias", None)
            return np.zeros(rows, np.float32) if bias is None else as_floats(bias)

        self.router = as_floats(take("ffn_gate_inp.weight"))
        self.router_bias = bias_of("gate_inp", self.router.shape[:-1])
        self.top_k = reader.fields[f"{architecture}.expert_used_count"].contents()
        gate, up, down = (as_weight(take(f"ffn_{p}_exps.weight")) for p in ("gate", "up", "down"))
        gate_up_bias = [bias_of(f"{part}_exps", gate.shape[:-1]) for part in ("gate", "up")]
        down_bias = bias_of("down_exps", down.shape[:-1])
        # A shared expert, or a bias for picking, would be a part of the layer that is left out.
        if others := [
            n for n in unread if n.startswith(("ffn_", "exp_")) and n != "ffn_norm.weight"
        ]:
            raise SystemExit(f"{path} also has {prefix}{others[0]}, which this does not run")
        self.experts = halmoe.Experts(
            gate,
            down,
            up=up,
            gate_up_bias=np.concatenate(gate_up_bias, axis=1),
            down_bias=down_bias,
            activation=ACTIVATIONS[architecture],
        )

    def __call__(self, x: Any) -> Any:
        logits = x @ self.router.T + self.router_bias
        ids, weights = halmoe.route(logits, self.top_k, renormalize=True)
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
