"""A transformers configuration from a GGUF file's metadata.

Every size comes from the file, since a configuration's defaults are those of one checkpoint.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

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
        return self(
            "attention.key_length", self("embedding_length") // self("attention.head_count")
        )


def _rope(file: _Metadata) -> Config:
    kind = file.require("rope.scaling.type", "none", "linear", "yarn")
    rope = {"rope_type": "default", "rope_theta": file("rope.freq_base", 10000.0)}
    if kind != "none":
        rope |= {"rope_type": kind, "factor": file("rope.scaling.factor")}
    if kind == "yarn":
        file.require("rope.scaling.yarn_ext_factor", 1.0)
        file.require("rope.scaling.attn_factor", 1.0)
        rope |= {
            "original_max_position_embeddings": file("rope.scaling.original_context_length"),
            "beta_fast": file("rope.scaling.yarn_beta_fast", 32.0),
            "beta_slow": file("rope.scaling.yarn_beta_slow", 1.0),
            "truncate": file("rope.scaling.yarn_truncate", file.architecture != "gpt-oss"),
        }
        if factor := file("rope.scaling.yarn_attn_factor", None):
            rope["attention_factor"] = factor
    if file.architecture in ("minimax-m2", "qwen35moe"):
        rope["partial_rotary_factor"] = file("rope.dimension_count") / file.head_width
    else:
        file.require("rope.dimension_count", file.head_width)
    return rope


def _common(file: _Metadata) -> Config:
    token = {
        name: file.everything.get(f"tokenizer.ggml.{name}_token_id")
        for name in ("bos", "eos", "eot", "padding")
    }
    ends = list(dict.fromkeys(token[name] for name in ("eos", "eot") if token[name] is not None))
    return {
        # The vocabulary is read as its length.
        "vocab_size": file.everything.get("tokenizer.ggml.tokens") or file("vocab_size"),
        "max_position_embeddings": file("context_length"),
        "num_hidden_layers": file("block_count") - file("nextn_predict_layers", 0),
        "hidden_size": file("embedding_length"),
        "num_attention_heads": file("attention.head_count"),
        "num_key_value_heads": file("attention.head_count_kv", file("attention.head_count")),
        "head_dim": file.head_width,
        "rms_norm_eps": file("attention.layer_norm_rms_epsilon"),
        "num_experts_per_tok": file("expert_used_count"),
        "rope_parameters": _rope(file),
        "tie_word_embeddings": "output.weight" not in file.tensor_names,
        "bos_token_id": token["bos"],
        "eos_token_id": ends if len(ends) > 1 else token["eos"],
        "pad_token_id": token["padding"],
    }


def _mixtral(file: _Metadata) -> Config:
    return {
        "model_type": "mixtral",
        "num_local_experts": file("expert_count"),
        "intermediate_size": file("expert_feed_forward_length", None)
        or file("feed_forward_length"),
    }


def _granite(file: _Metadata) -> Config:
    file.require("rope.scaling.finetuned", True)  # Granite's files turn RoPE off with this.
    return _mixtral(file) | {
        "model_type": "granitemoe",
        "attention_bias": "blk.0.attn_q.bias" in file.tensor_names,
        "attention_multiplier": file("attention.scale", file.head_width**-0.5),
        "embedding_multiplier": file("embedding_scale", 1.0),
        "residual_multiplier": file("residual_scale", 1.0),
        "logits_scaling": file("logit_scale", 1.0),
    }


def _gpt_oss(file: _Metadata) -> Config:
    window = file("attention.sliding_window")
    return _mixtral(file) | {"model_type": "gpt_oss", "sliding_window": window}


def _minimax_m2(file: _Metadata) -> Config:
    sigmoid = 2
    file.require("expert_gating_func", sigmoid)
    return _mixtral(file) | {"model_type": "minimax_m2"}


def _qwen(file: _Metadata) -> Config:
    return {
        "num_experts": file("expert_count"),
        "moe_intermediate_size": file("expert_feed_forward_length"),
    }


def _qwen2(file: _Metadata) -> Config:
    return _qwen(file) | {
        "model_type": "qwen2_moe",
        "shared_expert_intermediate_size": file("expert_shared_feed_forward_length"),
        "qkv_bias": "blk.0.attn_q.bias" in file.tensor_names,
        "norm_topk_prob": file("expert_weights_norm", False),
    }


def _qwen3(file: _Metadata) -> Config:
    return _qwen(file) | {
        "model_type": "qwen3_moe",
        "attention_bias": "blk.0.attn_q.bias" in file.tensor_names,
        "norm_topk_prob": file("expert_weights_norm", True),
    }


def _qwen3_5(file: _Metadata) -> Config:
    value_heads = file("ssm.time_step_rank")
    sections = [section for section in file("rope.dimension_sections") if section]
    return _qwen(file) | {
        "model_type": "qwen3_5_moe_text",
        "shared_expert_intermediate_size": file("expert_shared_feed_forward_length"),
        "full_attention_interval": file("full_attention_interval"),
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
    own = _ARCHITECTURES[file.architecture](file)
    return _common(file) | own
