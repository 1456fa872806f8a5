"""A checkpoint in the Hugging Face layout: `config.json` beside safetensors or PyTorch files."""

from __future__ import annotations

from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from halmoe.torch._operator import aligned
from halmoe.transformers._loading.files import Files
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
    "v_scale",
}


def _paths(files: Files, variant: str | None, use_safetensors: bool | None) -> list[str]:
    infix = f".{variant}" if variant else ""
    kinds = [("model", "safetensors")] if use_safetensors is not False else []
    kinds += [] if use_safetensors else [("pytorch_model", "bin")]
    for stem, extension in kinds:
        if path := files.find(f"{stem}{infix}.{extension}"):
            return [path]
        index_name = f"{stem}.{extension}.index{infix}.json"
        if (index := files.read_json(index_name)) is not None:
            if not isinstance(index.get("weight_map"), dict):
                raise ValueError(f"{index_name} has no weight_map")
            return [files.path(shard) for shard in sorted(set(index["weight_map"].values()))]
    raise FileNotFoundError(
        f"from_pretrained: {files.name} has no {kinds[0][0]}{infix}.{kinds[0][1]}, "
        "and no index of shards. For a GGUF file, pass its name as gguf_file."
    )


def _mapped_tensors(path: str) -> dict[str, Tensor]:
    try:
        if not path.endswith(".safetensors"):
            return torch.load(path, map_location="cpu", mmap=True, weights_only=True)
        with safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None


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
    def __init__(self, files: Files, config: Any, options: dict[str, Any]) -> None:
        """Takes the options that choose among the files out of `options`."""
        scheme = scheme_of(_take_quantization_config(files, config))
        tensors: dict[str, Tensor] = {}
        for path in _paths(
            files, options.pop("variant", None), options.pop("use_safetensors", None)
        ):
            shard = _mapped_tensors(path)
            if twice := sorted(shard.keys() & tensors.keys()):
                raise ValueError(f"{path} repeats {some_of(twice)} from another shard")
            tensors |= shard
        self._tensors = stored_tensors(tensors, scheme)
        self._key_mapping = options.get("key_mapping")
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
        return pieces
