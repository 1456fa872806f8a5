"""Writes the files of a checkpoint beside a folder's old ones, and only then moves them in."""

from __future__ import annotations

import copy
import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers.utils.hub import convert_file_size_to_int

from halmoe.transformers._errors import prefixed
from halmoe.transformers._frozen import is_packed
from halmoe.transformers._saving.tensors import Writer, check_module, plain_state

#: Options of transformers' `save_pretrained` that make no difference to what is written here.
_HARMLESS = {"safe_serialization", "save_original_format", "save_peft_format", "token"}
#: Other tools' settings, which would describe weights that are gone.
_STALE = ("hf_quant_config.json", "quantization_config.json", "quantize_config.json")


def _quantization_config(writer: Writer, plain: list[str]) -> dict[str, Any] | None:
    if writer.is_gpt_oss_layout:
        others = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens"]
        return {"quant_method": "mxfp4", "modules_to_not_convert": [*others, "lm_head"]}
    by_scheme = defaultdict(list)
    for name, scheme in writer.schemes.items():
        by_scheme[json.dumps(scheme)].append(name)
    ignored = sorted({*by_scheme.pop("null", []), *plain})
    groups = [
        json.loads(scheme) | {"targets": names if len(by_scheme) > 1 else ["Linear"]}
        for scheme, names in by_scheme.items()
    ]
    if not groups:
        return None
    formats = {group["format"] for group in groups}
    return {
        "quant_method": "compressed-tensors",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
        "ignore": ignored,
    }


def _shards(parts: Iterator[dict[str, Tensor]], limit: int) -> Iterator[dict[str, Tensor]]:
    shard: dict[str, Tensor] = {}
    size = 0
    for part in parts:
        for name, tensor in part.items():
            if shard and size + tensor.nbytes > limit:
                yield shard
                shard, size = {}, 0
            shard[name] = tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            size += tensor.nbytes
    yield shard


def _write_weights(folder: Path, shards: Iterator[dict[str, Tensor]], infix: str) -> None:
    contents, size = [], 0
    for number, shard in enumerate(shards):
        save_file(shard, folder / str(number), {"format": "pt"})
        contents.append(list(shard))
        size += sum(tensor.nbytes for tensor in shard.values())
    homes: dict[str, str] = {}
    for number, keys in enumerate(contents):
        part = f"-{number + 1:05}-of-{len(contents):05}" if len(contents) > 1 else ""
        (folder / str(number)).rename(folder / (name := f"model{infix}{part}.safetensors"))
        homes |= dict.fromkeys(keys, name)
    if len(contents) > 1:
        index = {"metadata": {"total_size": size}, "weight_map": homes}
        (folder / f"model.safetensors.index{infix}.json").write_text(json.dumps(index, indent=2))


def _write(model: Any, folder: Path, limit: int, infix: str) -> None:
    writer, config = Writer(model), copy.deepcopy(model.config)
    plain = plain_state(model)
    renamed = writer.renamed(plain)

    def parts() -> Iterator[dict[str, Tensor]]:
        yield renamed
        for name, module in model.named_modules():
            if is_packed(module):
                with prefixed(name):
                    yield writer.tensors_of(name, module)

    _write_weights(folder, _shards(parts(), limit), infix)
    head = model.get_output_embeddings() if hasattr(model, "lm_head") else None
    is_untied = head is not None and (is_packed(head) or "lm_head.weight" in plain)
    for part in (config, config.get_text_config()) if is_untied else ():
        part.tie_word_embeddings = False
    floats = [key.removesuffix(".weight") for key, tensor in renamed.items() if tensor.ndim == 2]
    floats += ["lm_head"] if head is not None and not is_untied else []
    if (quantization := _quantization_config(writer, floats)) is not None:
        config.quantization_config = quantization
    config.dtype, config.architectures = model.dtype, [type(model).__name__]
    config.save_pretrained(folder)
    if model.can_generate():
        model.generation_config.save_pretrained(folder)


def _move_in(staged: Path, folder: Path, infix: str) -> None:
    weights = re.compile(
        rf"model{re.escape(infix)}(-\d{{5}}-of-\d{{5}})?\.safetensors"
        rf"|model\.safetensors\.index{re.escape(infix)}\.json"
    )
    new = sorted(path.name for path in staged.iterdir())
    old = [p for p in folder.iterdir() if weights.fullmatch(p.name) or p.name in _STALE]
    for name in new:
        with (staged / name).open("rb") as file:
            os.fsync(file.fileno())

    def finish() -> None:
        for path in staged.iterdir():
            path.replace(folder / path.name)
        for path in old:
            if path.name not in new:
                path.unlink(missing_ok=True)

    try:
        finish()
    except KeyboardInterrupt:  # Half of each checkpoint would be neither.
        finish()
        raise


def save_pretrained(
    model: Any,
    save_directory: str | os.PathLike[str],
    is_main_process: bool = True,
    *,
    max_shard_size: int | str = "5GB",
    variant: str | None = None,
    **options: Any,
) -> None:
    if refused := [key for key, value in options.items() if value and key not in _HARMLESS]:
        raise ValueError(f"save_pretrained: on a packed model it does not take {refused[0]}")
    limit, infix = convert_file_size_to_int(max_shard_size), f".{variant}" if variant else ""
    try:
        for name, module in model.named_modules():
            with prefixed(name):
                check_module(module)
                if hasattr(module, "base_layer") or hasattr(module, "original_module"):
                    raise ValueError("it has an adapter that is not merged and unloaded")
        if is_main_process:
            (folder := Path(save_directory)).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".saving-", dir=folder) as staged:
                _write(model, Path(staged), limit, infix)
                _move_in(Path(staged), folder, infix)
    except ValueError as error:
        raise RuntimeError(
            f"halmoe: this model cannot be saved whole, because of {error}. Nothing was written. "
            "Keep the original checkpoint, and save what you train as a PEFT adapter."
        ) from None
