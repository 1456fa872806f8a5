"""Places the tensors of a GGUF file in a transformers model."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch import Tensor

from halmoe.transformers._conversion import widened
from halmoe.transformers._loading.files import Files
from halmoe.transformers._loading.gguf_config import config_of, with_rope_factors
from halmoe.transformers._loading.gguf_file import mapped_bytes, read_gguf
from halmoe.transformers._loading.gguf_names import Repair, name_in_file, repair_of
from halmoe.transformers._loading.gguf_tensors import FLOATS, Rows, stored_from
from halmoe.transformers._loading.stored import Piece, Stored, some_of, warn

_ATTENTION = re.compile(r"(blk\.\d+)\.attn_([qkv])\.(weight|bias)")


def _computed(name: str, values: Tensor) -> Stored:
    return Stored(name, tuple(values.shape), (), values.clone, bits=None)


def _floats(rows: Rows | Stored) -> Tensor:
    stored = stored_from(rows, Repair()) if isinstance(rows, Rows) else rows
    return widened(stored.read(), torch.float32)


class GgufCheckpoint:
    has_writable_views = has_vision_tower = False

    def __init__(self, files: Files, file: str, is_mapped: bool) -> None:
        metadata, tensors = read_gguf(files, file)
        self.config = config_of(metadata, tensors)
        self._architecture = metadata["general.architecture"]
        self._tensors = {
            name: Rows(tensor, mapped_bytes(tensor) if is_mapped else mapped_bytes(tensor).clone())
            for name, tensor in tensors.items()
        }
        # As transformers does. Norms are float32 in every file.
        formats = {rows.format for rows in self._tensors.values()} - {"f32"}
        self.lacks_dtype = not formats <= FLOATS.keys()
        self.dtype = FLOATS.get(formats.pop() if len(formats) == 1 else "", torch.float32)
        if "rope_freqs.weight" in self._tensors:
            factors = _floats(self._take("rope_freqs.weight")).tolist()
            self.config = with_rope_factors(self.config, factors)

    def _take(self, name: str) -> Rows:
        if name not in self._tensors:
            raise ValueError(f"the GGUF file lacks {name}")
        rows, scale = self._tensors.pop(name), name.removesuffix("weight") + "scale"
        axes = {"weight": 3, "bias": 2}.get(name.rpartition(".")[2], 1)
        if "_exps." in name and rows.data.ndim < axes:
            rows = rows._replace(data=rows.data[None])  # ggml drops the axis of a lone expert.
        if rows.format == "nvfp4" and scale in self._tensors:
            rows = rows._replace(scale=_floats(self._tensors.pop(scale)).clone())
        return rows

    def _split_attention(self, name: str, model: Any, parameter: str) -> None:
        """Parts fused queries, keys and values, if `name` is one of them."""
        match = _ATTENTION.fullmatch(name)
        if not match or (fused := f"{match[1]}.attn_qkv.{match[3]}") not in self._tensors:
            return
        attention, whole = model.get_submodule(parameter.rsplit(".", 2)[0]), self._take(fused)
        heights = [getattr(attention, f"{part}_proj").out_features for part in "qkv"]
        data = (
            whole.data if match[3] == "weight" else whole.data.view(int(whole.tensor.shape[0]), -1)
        )
        if len(data) != sum(heights):
            raise ValueError(f"{fused} has {len(data)} rows, but must have {sum(heights)}")
        for part, rows in zip("qkv", data.split(heights), strict=True):
            rows = rows if match[3] == "weight" else rows.flatten()
            self._tensors.setdefault(
                name.replace(f"_{match[2]}.", f"_{part}."), whole._replace(data=rows)
            )

    def _split_by_key_head(self, name: str, config: Any) -> None:
        """Qwen3-Next's joined projections hold all their parts for one key head after another."""
        block, _, stem = name.removesuffix(".weight").rpartition(".")
        source = {"ssm_beta": "ssm_ba", "attn_qkv": "ssm_in"}.get(stem)
        if self._architecture != "qwen3next" or f"{block}.{source}.weight" not in self._tensors:
            return
        heads, key = config.linear_num_key_heads, config.linear_key_head_dim
        turns = config.linear_num_value_heads // heads
        value = turns * config.linear_value_head_dim
        heights = {"ssm_beta": [turns], "ssm_alpha": [turns]}
        if source == "ssm_in":
            heights = {"attn_qkv": [key, key, value], "attn_gate": [value]}
        whole = self._take(f"{block}.{source}.weight")
        sizes = [size for its_heights in heights.values() for size in its_heights]
        if len(whole.data) != heads * sum(sizes):
            raise ValueError(f"{whole.tensor.name} must have {heads * sum(sizes)} rows")
        parts = iter(whole.data.unflatten(0, (heads, -1)).split(sizes, 1))
        for target, its_heights in heights.items():
            rows = torch.cat([next(parts).flatten(0, 1) for _ in its_heights])
            self._tensors[f"{block}.{target}.weight"] = whole._replace(data=rows)

    def _keys_and_values(self, name: str) -> Stored:
        """DeepSeek's, which a file has apart for each head, with the keys' matrices transposed."""
        keys, values = (
            stored_from(self._take(name.replace("kv_b", part)), Repair()) for part in ("k_b", "v_b")
        )
        if len(keys.shape) != 3 or keys.shape[:2] != values.shape[::2]:
            raise ValueError(f"the shapes of {keys.name} and {values.name} do not fit")
        return Stored(
            name,
            (keys.shape[0] * (keys.shape[2] + values.shape[1]), keys.shape[1]),
            (),
            lambda: torch.cat([_floats(keys).mT, _floats(values)], 1).flatten(0, 1),
            bits=None,
        )

    def _gate_and_up(self, name: str) -> list[Stored]:
        if name in self._tensors:  # A merged tensor has the gate first.
            merged = self._take(name)
            parts = [merged._replace(data=half) for half in merged.data.chunk(2, -2)]
        else:
            parts = [self._take(name.replace("gate_up", part)) for part in ("gate", "up")]
        return [stored_from(part, Repair()) for part in parts]

    def _gate_up_bias(self, name: str, experts: Any) -> Stored:
        if name in self._tensors:
            halves = list(_floats(self._take(name)).chunk(2, -1))
        else:
            halves = [_floats(half) for half in self._gate_and_up(name)]
        if halves[0].shape != halves[1].shape:
            raise ValueError(f"the gate's and the up projection's parts of {name} differ in shape")
        axis = -2 if experts.is_concatenated else -1
        return _computed(name, torch.stack(halves, axis).flatten(-2))

    def _whole(self, name: str, shape: torch.Size, config: Any) -> Stored:
        repair = repair_of(name, self._architecture, config)
        stored = stored_from(self._take(name), repair)
        if repair.values is not None:
            return _computed(name, repair.values(_floats(stored)))
        # The file leaves out axes of one element.
        if len(stored.shape) < len(shape) and stored.shape == tuple(n for n in shape if n != 1):
            return _computed(name, _floats(stored).reshape(shape))
        return stored

    def _report_leftovers(self, layers: int) -> None:
        """Blocks past the last layer predict further tokens. Any other is part of the formula."""
        blocks = {name: re.match(r"blk\.(\d+)\.", name) for name in self._tensors}
        needed = [name for name, block in blocks.items() if not block or int(block[1]) < layers]
        # Input scales are for kernels that round activations to the weights' format.
        if needed := [name for name in needed if not name.endswith(".input_scale")]:
            raise ValueError(f"halmoe does not know how to apply the GGUF file's {some_of(needed)}")
        if blocks:
            warn(f"the model has no use for the GGUF file's {some_of(list(blocks))}")

    def pieces(self, model: Any) -> list[Piece]:
        pieces = []
        for parameter, like in model.state_dict().items():
            name = name_in_file(parameter, self._architecture)
            self._split_attention(name, model, parameter)
            self._split_by_key_head(name, model.config)
            if name not in self._tensors and parameter in model.all_tied_weights_keys:
                continue
            if name.endswith("gate_up_exps.weight"):
                halves = enumerate(self._gate_and_up(name))
                pieces += [Piece(stored, parameter, parameter, half) for half, stored in halves]
                continue
            if name.endswith("gate_up_exps.bias"):
                stored = self._gate_up_bias(name, model.get_submodule(parameter.rpartition(".")[0]))
            elif name.endswith("attn_kv_b.weight") and name.replace("kv_b", "k_b") in self._tensors:
                self._tensors.pop(name, None)  # Some files have both forms.
                stored = self._keys_and_values(name)
            else:
                stored = self._whole(name, like.shape, model.config)
            pieces.append(Piece(stored, parameter, parameter))
        self._report_leftovers(model.config.num_hidden_layers)
        return pieces
