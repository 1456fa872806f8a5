"""Opens a checkpoint, and builds its configuration and its empty model."""

from __future__ import annotations

import copy
import os
from typing import Any

import torch
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    GenerationConfig,
)

from halmoe.transformers._loading.card import dtype_for_quantized
from halmoe.transformers._loading.files import Files
from halmoe.transformers._loading.hub_checkpoint import HubCheckpoint
from halmoe.transformers._loading.limits import check_sizes
from halmoe.transformers._loading.stored import Checkpoint

#: The configuration's loader would take these for settings of its own.
_MODEL_OPTIONS = ("attn_implementation", "disable_mmap", "generation_config", "key_mapping")


def open_checkpoint(
    files: Files, gguf_file: str | None, options: dict[str, Any], remote_code: dict[str, Any]
) -> tuple[Checkpoint, Any, dict[str, Any]]:
    """The checkpoint, the configuration, and the options that neither of them has taken."""
    config: Any = copy.deepcopy(options.pop("config", None))
    kept = {key: options.pop(key) for key in _MODEL_OPTIONS if key in options}
    check_sizes(options)
    gguf = None
    if gguf_file is not None:
        # Imported here, because only it needs the gguf package.
        from halmoe.transformers._loading.gguf_checkpoint import GgufCheckpoint

        gguf = GgufCheckpoint(files, gguf_file, is_mapped=not kept.pop("disable_mmap", None))
    if gguf is not None and config is None:
        kind = CONFIG_MAPPING[gguf.config["model_type"]]
        config, options = kind.from_dict(gguf.config, return_unused_kwargs=True, **options)
    elif config is None or isinstance(config, (str, os.PathLike)):
        is_file = config is not None and os.path.isfile(config)
        source = files if config is None else Files(config, dict(files.hub_options))
        check_sizes(
            source.read_json(os.path.abspath(source.name) if is_file else "config.json") or {}
        )
        config, options = AutoConfig.from_pretrained(
            source.name, return_unused_kwargs=True, **files.hub_options, **remote_code, **options
        )
    else:
        check_sizes(config.to_dict())
    options.pop("name_or_path", None)
    options |= kept
    if gguf is None and not options.get("generation_config"):
        generation = files.read_json("generation_config.json")
        options["generation_config"] = generation and GenerationConfig.from_dict(generation)
    return gguf or HubCheckpoint(files, config, options), config, options


def dtype_of(asked: Any, config: Any, checkpoint: Checkpoint, device: torch.device) -> torch.dtype:
    if asked in (None, "auto") and checkpoint.lacks_dtype and device.type == "cuda":
        asked = config.dtype or dtype_for_quantized(device)
    elif asked in (None, "auto"):
        asked = config.dtype or checkpoint.dtype
    dtype = getattr(torch, asked, None) if isinstance(asked, str) else asked
    if dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"dtype is {asked!r}, but must be float32, float16, bfloat16 or 'auto'")
    return dtype


def skeleton_of(config: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    """The model on the meta device: with its vision tower, if the checkpoint has one."""
    is_multimodal = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and (
        checkpoint.has_vision_tower or type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
    )
    auto_class = AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM
    with torch.device("meta"):
        return auto_class.from_config(config, **options)
