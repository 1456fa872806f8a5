"""The settings of a GGUF file, as llama.cpp reads them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

Config = dict[str, Any]
_REQUIRED = object()


class Metadata:
    """The keys under the architecture's name."""

    def __init__(self, metadata: dict[str, Any], tensor_names: Collection[str]) -> None:
        self.everything, self.tensor_names = metadata, tensor_names
        self.architecture = metadata.get("general.architecture")

    def __call__(self, key: str, default: Any = _REQUIRED) -> Any:
        value = self.everything.get(f"{self.architecture}.{key}", default)
        if value is _REQUIRED:
            raise ValueError(f"the GGUF file lacks the setting {self.architecture}.{key}")
        return value

    def uniform(self, key: str, default: Any = _REQUIRED) -> Any:
        """For a setting that a file may give for each layer, and the model has only one of.

        A layer that has no use for it gives 0.
        """
        value = self(key, default)
        if not isinstance(value, list):
            return value
        if len(values := set(value[: self.layers]) - {0}) != 1:
            raise ValueError(f"the GGUF setting {self.architecture}.{key} differs between layers")
        return values.pop()

    def by_layer(self, key: str, flags: Any) -> list[bool]:
        flags = flags[: self.layers] if isinstance(flags, list) else [flags] * self.layers
        if len(flags) != self.layers:
            raise ValueError(f"the GGUF setting {self.architecture}.{key} lacks some layers")
        return list(map(bool, flags))

    def require(self, key: str, *allowed: Any) -> Any:
        """For a setting that the model cannot follow. If it is absent, the first choice holds."""
        if (value := self(key, allowed[0])) not in allowed:
            raise ValueError(
                f"the GGUF setting {self.architecture}.{key} is {value!r}, but halmoe reads only "
                + " or ".join(map(repr, allowed))
            )
        return value

    @property
    def head_width(self) -> int:
        heads = self.uniform("attention.head_count")
        return self("attention.key_length", self("embedding_length") // max(heads, 1))

    @property
    def layers(self) -> int:
        return self("block_count") - self("nextn_predict_layers", 0)


def rope_of(file: Metadata, width: int | None = None) -> Config:
    """`width` is the part of a head that turns, where the model has a setting for that."""
    kind = file.require("rope.scaling.type", "linear", "none", "yarn")
    factor = file("rope.scaling.factor", file("rope.scale_linear", 0)) or 1.0
    file.require("rope.scaling.attn_factor", 1.0)
    file.require("rope.section_order", "tyxz")
    rope = {"rope_type": "default", "rope_theta": file("rope.freq_base", 10000.0)}
    if kind == "yarn" or (kind == "linear" and factor != 1):
        rope |= {"rope_type": kind, "factor": float(factor)}
    if kind == "yarn":
        file.require("rope.scaling.yarn_ext_factor", 1.0)
        original = file("rope.scaling.original_context_length", 0) or file("context_length")
        rope |= {
            "original_max_position_embeddings": original,
            "beta_fast": file("rope.scaling.yarn_beta_fast", 32.0),
            "beta_slow": file("rope.scaling.yarn_beta_slow", 1.0),
            "truncate": file("rope.scaling.yarn_truncate", file.architecture != "gpt-oss"),
        }
        if scale := file("rope.scaling.yarn_attn_factor", None):
            rope["attention_factor"] = scale
    if file.architecture in ("glm4moe", "minimax-m2", "qwen35moe", "qwen3next"):
        rope["partial_rotary_factor"] = file("rope.dimension_count") / file.head_width
    else:
        file.require("rope.dimension_count", width or file.head_width)
    return rope
