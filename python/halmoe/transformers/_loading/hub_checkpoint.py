"""A checkpoint in the Hugging Face layout: `config.json` beside safetensors or PyTorch files."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from halmoe.torch._operator import aligned
from halmoe.transformers._loading.cut_experts import rejoined
from halmoe.transformers._loading.files import Files, start_of
from halmoe.transformers._loading.layouts import stored_tensors
from halmoe.transformers._loading.places import place
from halmoe.transformers._loading.planes import FLOATS
from halmoe.transformers._loading.scheme import scheme_of
from halmoe.transformers._loading.stored import Piece, some_of, warn

#: These are for kernels that round activations or the attention cache to the weights' format.
_ACTIVATION_SCALES = {
    "activation_scale",
    "input_global_scale",
    "input_scale",
    "input_scale_ub",
    "input_zero_point",
    "k_scale",
    "output_scale",
    "qscale_act",
    "v_scale",
}


def _main_file(files: Files, config: Any, options: dict[str, Any]) -> str:
    """The name of the one file of weights, or of the index of shards."""
    variant, use_safetensors = options.pop("variant", None), options.pop("use_safetensors", None)
    if (named := vars(config).pop("transformers_weights", None)) is not None:
        if not str(named).endswith((".safetensors", ".safetensors.index.json")):
            raise ValueError(f"transformers_weights is {named!r}, which is no safetensors file")
        return _inside("transformers_weights", named)
    infix = f".{variant}" if variant else ""
    kinds = [("model", "safetensors")] if use_safetensors is not False else []
    kinds += [] if use_safetensors else [("pytorch_model", "bin")]
    for stem, extension in kinds:
        for name in (f"{stem}{infix}.{extension}", f"{stem}.{extension}.index{infix}.json"):
            if files.find(name):
                return name
    raise FileNotFoundError(
        f"from_pretrained: {files.name} has no {kinds[0][0]}{infix}.{kinds[0][1]}, "
        "and no index of shards. For a GGUF file, pass its name as gguf_file."
    )


def _inside(source: str, name: Any) -> str:
    path = PurePosixPath(str(name))
    if not isinstance(name, str) or path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{source} names {name!r}, which is no file in the model's folder")
    return name


def _tensors_in(path: str, is_mapped: bool, weights_only: bool) -> dict[str, Tensor]:
    start, is_safetensors = start_of(path), path.endswith(".safetensors")
    if not is_safetensors and start.startswith(b"\x80"):  # A pickle, and no zip file.
        if weights_only:
            raise ValueError(
                f"{path} is in PyTorch's older format, which can run code as it loads. If you "
                "trust it, pass weights_only=False"
            )
        is_mapped = False
    try:
        if not is_safetensors:
            return torch.load(path, map_location="cpu", mmap=is_mapped, weights_only=weights_only)
        if not is_mapped:
            return safetensors.torch.load(Path(path).read_bytes())
        with safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, RuntimeError, EOFError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None


def _all_tensors(files: Files, config: Any, options: dict[str, Any]) -> dict[str, Tensor]:
    main = _main_file(files, config, options)
    homes: dict[str, str] = {}
    if main.endswith(".json"):
        files.path(main)
        homes = (files.read_json(main) or {}).get("weight_map")  # type: ignore[assignment]
        if not isinstance(homes, dict) or not homes:
            raise ValueError(f"{main} has no weight_map")
    names = sorted({_inside(main, shard) for shard in homes.values()}) or [main]
    names += [name for name in getattr(config, "extra_files", ()) if files.find(name)]
    reading = not options.pop("disable_mmap", None), options.pop("weights_only", True)
    shards = {name: _tensors_in(files.path(name), *reading) for name in names}

    # A shard may also hold a stale copy of a tensor that the index gives to another.
    tensors = {key: shards[home][key] for key, home in homes.items() if key in shards[home]}
    unlisted: dict[str, Tensor] = {}
    for name, shard in shards.items():
        if twice := sorted(shard.keys() & unlisted.keys()):
            raise ValueError(f"{name} repeats {some_of(twice)} from another shard")
        unlisted |= {key: tensor for key, tensor in shard.items() if key not in homes}
    return tensors | unlisted


def _take_quantization_config(files: Files, config: Any) -> dict[str, Any] | None:
    """It leaves `config`, so that transformers builds the float model and wants no packages."""
    found = None
    for part in (config.get_text_config(decoder=True), config):
        found = vars(part).pop("quantization_config", None) or found
    if found is not None and not isinstance(found, dict):
        found = found.to_dict()
    if not found and (modelopt := files.read_json("hf_quant_config.json")) is not None:
        found = modelopt.get("quantization", modelopt)
    if found and "quant_algo" in found:
        return {"quant_method": "modelopt"} | found
    return found


class HubCheckpoint:
    lacks_dtype = False
    has_writable_views = True

    def __init__(self, files: Files, config: Any, options: dict[str, Any]) -> None:
        """Takes the options that choose among the files out of `options`."""
        scheme = scheme_of(_take_quantization_config(files, config))
        self._tensors = stored_tensors(_all_tensors(files, config, options), scheme)
        self.has_vision_tower = any(re.search(r"\bvis(ual|ion)", key) for key in self._tensors)
        self._key_mapping, self._writer = options.get("key_mapping"), scheme.writer
        dtypes = (t.planes[0].dtype for t in self._tensors.values() if not t.is_quantized)
        self.dtype = next((dtype for dtype in dtypes if dtype in FLOATS), torch.float32)

    def _changes_its_layer(self, key: str, layers: dict[str, bool]) -> bool:
        """Whether leaving the tensor out would give wrong values to a weight that is in use."""
        layer, _, suffix = key.rpartition(".")
        if layer not in layers or suffix.endswith(tuple(_ACTIVATION_SCALES)):
            return False
        if suffix == "bias":  # GPTQ's tools write zeros for a layer that has none.
            return layers[layer] and bool(aligned(self._tensors[key].planes[0]).any())
        return layers[layer] or "scale" in suffix

    def pieces(self, model: Any) -> list[Piece]:
        pieces, unused = place(self._tensors, model, self._key_mapping)
        is_quantized: dict[str, bool] = {}
        for piece in pieces:
            layer = piece.key.rpartition(".")[0]
            is_quantized[layer] = is_quantized.get(layer, False) or piece.stored.is_quantized
        if needed := [key for key in unused if self._changes_its_layer(key, is_quantized)]:
            raise ValueError(f"halmoe does not know how to apply {some_of(needed)}")
        if unused:
            names = [self._tensors[key].name for key in unused]
            warn(f"the model has no use for the checkpoint's {some_of(names)}")
        return rejoined(pieces, model, self._writer)
