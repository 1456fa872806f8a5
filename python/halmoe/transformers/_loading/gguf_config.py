"""A transformers configuration from a GGUF file's metadata.

Every size comes from the file, since a configuration's defaults are those of one checkpoint.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from halmoe.transformers._loading.gguf_ends import end_tokens
from halmoe.transformers._loading.limits import check_sizes

Config = dict[str, Any]
_REQUIRED = object()


class _Metadata:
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
        """For a setting that a file may give for each layer, and the model has only one of."""
        value = self(key, default)
        if isinstance(value, list) and len(set(value[: self.layers])) != 1:
            raise ValueError(f"the GGUF setting {self.architecture}.{key} differs between layers")
        return value[0] if isinstance(value, list) else value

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


def _rope(file: _Metadata) -> Config:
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
    if file.architecture in ("minimax-m2", "qwen35moe"):
        rope["partial_rotary_factor"] = file("rope.dimension_count") / file.head_width
    else:
        file.require("rope.dimension_count", file.head_width)
    return rope


def with_rope_factors(config: Config, factors: list[float]) -> Config:
    """Divides each frequency by its factor, as LongRoPE does when both its lists are the same."""
    rope = config["rope_parameters"]
    if config["model_type"] not in ("mixtral", "granitemoe") or rope["rope_type"] == "yarn":
        raise ValueError("halmoe does not know how to apply the GGUF file's rope_freqs.weight")
    if len(factors) != config["head_dim"] // 2:
        raise ValueError(f"rope_freqs.weight must have {config['head_dim'] // 2} values")
    factors = [factor * rope.get("factor", 1.0) for factor in factors]
    rope = rope | {"rope_type": "longrope", "short_factor": factors, "long_factor": factors}
    rope |= {"original_max_position_embeddings": config["max_position_embeddings"]}
    return config | {"rope_parameters": rope | {"factor": 1.0, "attention_factor": 1.0}}


def _refuse_other_formulas(file: _Metadata) -> None:
    """llama.cpp obeys these in every architecture."""
    file.require("attention.causal", True)
    file.require("attention.value_length", file.head_width)
    file.require("embedding_length_out", file("embedding_length"), 0)
    file.require("expert_group_count", 0, 1)
    if "prism.hadamard.version" in file.everything:
        raise ValueError("the GGUF setting prism.hadamard rotates activations; halmoe does not")


def _expert_width(file: _Metadata) -> int:
    given = file.uniform("expert_feed_forward_length", 0)
    return given or file.uniform("feed_forward_length") // file.uniform("expert_used_count")


def _shared_expert_width(file: _Metadata) -> int:
    return file("expert_shared_feed_forward_length", 0) or file.uniform("feed_forward_length")


def _has_attention_bias(file: _Metadata) -> bool:
    return any(f"blk.0.attn_{part}.bias" in file.tensor_names for part in ("q", "qkv"))


def _common(file: _Metadata) -> Config:
    token = {
        name: file.everything.get(f"tokenizer.ggml.{name}_token_id") for name in ("bos", "padding")
    }
    ends, heads = end_tokens(file.everything), file.uniform("attention.head_count")
    return {
        # The vocabulary is read as its length.
        "vocab_size": file.everything.get("tokenizer.ggml.tokens") or file("vocab_size"),
        "max_position_embeddings": file("context_length"),
        "num_hidden_layers": file.layers,
        "hidden_size": file("embedding_length"),
        "num_attention_heads": heads,
        "num_key_value_heads": file.uniform("attention.head_count_kv", heads),
        "head_dim": file.head_width,
        "rms_norm_eps": file("attention.layer_norm_rms_epsilon"),
        "num_experts_per_tok": file.uniform("expert_used_count"),
        "rope_parameters": _rope(file),
        "tie_word_embeddings": "output.weight" not in file.tensor_names,
        "bos_token_id": token["bos"],
        "eos_token_id": ends[0] if len(ends) == 1 else ends or None,
        "pad_token_id": token["padding"],
    }


def _mixtral(file: _Metadata) -> Config:
    return {
        "model_type": "mixtral",
        "num_local_experts": file("expert_count"),
        "intermediate_size": file.uniform("expert_feed_forward_length", None)
        or file.uniform("feed_forward_length"),
    }


def _granite(file: _Metadata) -> Config:
    file.require("rope.scaling.finetuned", True)  # Granite's files turn RoPE off with this.
    return _mixtral(file) | {
        "model_type": "granitemoe",
        "attention_bias": _has_attention_bias(file),
        "attention_multiplier": file("attention.scale", 0) or file.head_width**-0.5,
        "embedding_multiplier": file("embedding_scale", 0) or 1.0,
        "residual_multiplier": file("residual_scale", 0) or 1.0,
        "logits_scaling": file("logit_scale", 1.0),
    }


def _layer_types(other: str, flags: list[bool]) -> list[str]:
    return [other if flag else "full_attention" for flag in flags]


def _gpt_oss(file: _Metadata) -> Config:
    file.require("rope.freq_base_swa", file("rope.freq_base", 10000.0))
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        file.require(f"{key}_swa", file.head_width)
    key = "attention.sliding_window_pattern"
    if not isinstance(slides := file(key, 2), list):  # The last layer of so many sees everything.
        slides = [slides == 0 or (layer + 1) % slides > 0 for layer in range(file.layers)]
    return _mixtral(file) | {
        "model_type": "gpt_oss",
        "sliding_window": file("attention.sliding_window"),
        "layer_types": _layer_types("sliding_attention", file.by_layer(key, slides)),
    }


def _minimax_m2(file: _Metadata) -> Config:
    sigmoid = 2
    file.require("expert_gating_func", sigmoid)
    return _mixtral(file) | {"model_type": "minimax_m2"}


def _qwen(file: _Metadata) -> Config:
    return {
        "num_experts": file("expert_count"),
        "moe_intermediate_size": _expert_width(file),
    }


def _qwen2(file: _Metadata) -> Config:
    return _qwen(file) | {
        "model_type": "qwen2_moe",
        "shared_expert_intermediate_size": _shared_expert_width(file),
        "qkv_bias": _has_attention_bias(file),
        "norm_topk_prob": file("expert_weights_norm", False),
    }


def _qwen3(file: _Metadata) -> Config:
    return _qwen(file) | {
        "model_type": "qwen3_moe",
        "attention_bias": _has_attention_bias(file),
        "norm_topk_prob": file("expert_weights_norm", True),
    }


def _qwen3_5(file: _Metadata) -> Config:
    value_heads = file("ssm.time_step_rank")
    key, interval = "attention.recurrent_layers", file("full_attention_interval", 4)
    recurs = file(key, [(layer + 1) % interval > 0 for layer in range(file.layers)])
    sections = [section for section in file("rope.dimension_sections") if section]
    return _qwen(file) | {
        "model_type": "qwen3_5_moe_text",
        "shared_expert_intermediate_size": _shared_expert_width(file),
        "layer_types": _layer_types("linear_attention", file.by_layer(key, recurs)),
        "linear_conv_kernel_dim": file("ssm.conv_kernel"),
        "linear_num_key_heads": file("ssm.group_count"),
        "linear_key_head_dim": file("ssm.state_size"),
        "linear_num_value_heads": value_heads,
        "linear_value_head_dim": file("ssm.inner_size") // value_heads,
        "rope_parameters": _rope(file) | {"mrope_section": sections, "mrope_interleaved": True},
    }


_ARCHITECTURES: dict[str, Callable[[_Metadata], Config]] = {
    "gpt-oss": _gpt_oss,
    "granitemoe": _granite,
    "llama": _mixtral,
    "minimax-m2": _minimax_m2,
    "qwen2moe": _qwen2,
    "qwen3moe": _qwen3,
    "qwen35moe": _qwen3_5,
}


def config_of(metadata: dict[str, Any], tensor_names: Collection[str]) -> Config:
    file = _Metadata(metadata, tensor_names)
    if file.architecture not in _ARCHITECTURES:
        raise ValueError(
            f"the GGUF file's general.architecture is {file.architecture!r}, but halmoe reads only "
            + ", ".join(_ARCHITECTURES)
        )
    check_sizes(metadata)
    _refuse_other_formulas(file)
    own = _ARCHITECTURES[file.architecture](file)
    config = _common(file) | own
    check_sizes(config)
    return config
