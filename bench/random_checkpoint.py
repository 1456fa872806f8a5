"""Writes a checkpoint with gpt-oss-20b's layout and random weights, without building the model.

Run: scripts/python bench/random_checkpoint.py gpt-oss [--layers 2]
"""

import argparse
import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, GptOssConfig

#: The vocabulary shrinks with the layers, so that the output head keeps its share of the time.
VOCABULARY_PER_LAYER = 8384


def _repeated(sample: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Drawing gigabytes would take minutes. The sample's length is prime, so no two rows agree."""
    return sample.repeat(-(-shape.numel() // len(sample)))[: shape.numel()].view(shape)


def _tensors(name: str, shape: torch.Size) -> dict[str, torch.Tensor]:
    prime = 1_000_003
    if name.endswith("_proj"):
        experts, columns, rows = shape
        blocks = torch.Size([experts, rows, columns // 32])
        codes = torch.randint(256, (prime,), dtype=torch.uint8)
        exponents = torch.randint(118, 121, (prime,), dtype=torch.uint8)
        return {
            f"{name}_blocks": _repeated(codes, blocks + (16,)),  # noqa: RUF005
            f"{name}_scales": _repeated(exponents, blocks),
        }
    if "norm" in name:
        return {name: torch.ones(shape, dtype=torch.bfloat16)}
    deviation = 1 if "embed" in name else shape[-1] ** -0.5
    return {name: _repeated((deviation * torch.randn(prime)).bfloat16(), shape)}


def write_gpt_oss(folder: Path, layers: int = 24, vocabulary: int = 201088) -> None:
    """The experts are MXFP4 and the rest is bfloat16, in one shard for each layer."""
    torch.manual_seed(0)
    config = GptOssConfig(num_hidden_layers=layers, num_local_experts=32, vocab_size=vocabulary)
    with torch.device("meta"):
        state = AutoModelForCausalLM.from_config(config).state_dict()
    shards: dict[str, list[str]] = {}
    for name in state:
        part = name.split(".")[2] if ".layers." in name else name.split(".")[-2]
        shards.setdefault(f"model-{part}.safetensors", []).append(name)

    folder.mkdir(parents=True, exist_ok=True)
    shard_of = {}
    for shard, names in shards.items():
        tensors = {k: v for name in names for k, v in _tensors(name, state[name].shape).items()}
        save_file(tensors, folder / shard, {"format": "pt"})
        shard_of |= dict.fromkeys(tensors, shard)
    index = {"metadata": {}, "weight_map": shard_of}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    config.dtype, config.quantization_config = torch.bfloat16, {"quant_method": "mxfp4"}
    config.save_pretrained(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=2)
    arguments = parser.parse_args()
    write_gpt_oss(arguments.folder, arguments.layers, arguments.layers * VOCABULARY_PER_LAYER)
