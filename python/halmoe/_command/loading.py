"""The options by which `chat` and `serve` load a model."""

from __future__ import annotations

import argparse
import sys
from typing import Any, get_args

from halmoe._types import Precision, WrittenFormat


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", metavar="MODEL", help="a model on the Hugging Face Hub, a folder, or a GGUF file"
    )
    group = parser.add_argument_group("loading")
    group.add_argument("--gguf-file", help="a GGUF file in MODEL")
    group.add_argument("--quantize", choices=get_args(WrittenFormat), help="convert the weights")
    group.add_argument("--precision", choices=get_args(Precision), help="of the activations")
    group.add_argument("--dtype", choices=["float32", "float16", "bfloat16"])
    group.add_argument("--device", help="cuda runs it on a card, and pages what does not fit")
    group.add_argument(
        "--expert-memory",
        metavar="SIZE",
        help="of the card, such as 6GiB; or cpu",
    )
    group.add_argument("--no-pack", action="store_true", help="run from the mapped file")


def load(arguments: argparse.Namespace) -> tuple[Any, Any]:
    """The model and its tokenizer."""
    from transformers import AutoTokenizer

    import halmoe.transformers
    from halmoe.transformers._loading.adapters import tokenizer_source

    model = halmoe.transformers.from_pretrained(
        arguments.name,
        gguf_file=arguments.gguf_file,
        quantize=arguments.quantize,
        precision=arguments.precision,
        pack=not arguments.no_pack,
        dtype=arguments.dtype,
        device_map=arguments.device,
        expert_memory=arguments.expert_memory,
    )
    return model, AutoTokenizer.from_pretrained(
        **tokenizer_source(arguments.name, arguments.gguf_file)
    )


def context_of(config: Any) -> int:
    """The most tokens in a prompt and its reply together."""
    config = config.get_text_config(decoder=True)
    return getattr(config, "max_position_embeddings", None) or sys.maxsize
