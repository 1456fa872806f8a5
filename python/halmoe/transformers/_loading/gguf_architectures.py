"""What each GGUF architecture adds to the settings that all have, in transformers' terms."""

from __future__ import annotations

from collections.abc import Callable

from halmoe.transformers._loading.gguf_metadata import Config, Metadata, rope_of

#: Values of `expert_gating_func`.
_UNSET, _SOFTMAX, _SIGMOID = 0, 1, 2


def _expert_width(file: Metadata) -> int:
    given = file.uniform("expert_feed_forward_length", 0)
    return given or file.uniform("feed_forward_length") // file.uniform("expert_used_count")


def _shared_expert_width(file: Metadata) -> int:
    return file("expert_shared_feed_forward_length", 0) or file.uniform("feed_forward_length")


def _has_tensor(file: Metadata, *names: str) -> bool:
    """In any layer."""
    endings = tuple(f".{name}" for name in names)
    return any(name.endswith(endings) for name in file.tensor_names)


def _has_attention_bias(file: Metadata) -> bool:
    return _has_tensor(file, "attn_q.bias", "attn_qkv.bias")


def _mixtral(file: Metadata) -> Config:
    return {
        "model_type": "mixtral",
        "num_local_experts": file("expert_count"),
        "intermediate_size": file.uniform("expert_feed_forward_length", None)
        or file.uniform("feed_forward_length"),
    }


def _granite(file: Metadata) -> Config:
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


def _gpt_oss(file: Metadata) -> Config:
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


def _minimax_m2(file: Metadata) -> Config:
    file.require("expert_gating_func", _SIGMOID)
    return _mixtral(file) | {"model_type": "minimax_m2"}


def _qwen(file: Metadata) -> Config:
    return {
        "num_experts": file("expert_count"),
        "moe_intermediate_size": _expert_width(file),
    }


def _qwen2(file: Metadata) -> Config:
    return _qwen(file) | {
        "model_type": "qwen2_moe",
        "shared_expert_intermediate_size": _shared_expert_width(file),
        "qkv_bias": _has_attention_bias(file),
        "norm_topk_prob": file("expert_weights_norm", False),
    }


def _qwen3(file: Metadata) -> Config:
    return _qwen(file) | {
        "model_type": "qwen3_moe",
        "attention_bias": _has_attention_bias(file),
        "norm_topk_prob": file("expert_weights_norm", True),
    }


def _gated_delta_net(file: Metadata, sections: list[int]) -> Config:
    value_heads = file("ssm.time_step_rank")
    key, interval = "attention.recurrent_layers", file("full_attention_interval", 4)
    recurs = file(key, [(layer + 1) % interval > 0 for layer in range(file.layers)])
    return _qwen(file) | {
        "model_type": "qwen3_5_moe_text",
        "shared_expert_intermediate_size": _shared_expert_width(file),
        "layer_types": _layer_types("linear_attention", file.by_layer(key, recurs)),
        "linear_conv_kernel_dim": file("ssm.conv_kernel"),
        "linear_num_key_heads": file("ssm.group_count"),
        "linear_key_head_dim": file("ssm.state_size"),
        "linear_num_value_heads": value_heads,
        "linear_value_head_dim": file("ssm.inner_size") // value_heads,
        "rope_parameters": rope_of(file) | {"mrope_section": sections, "mrope_interleaved": True},
    }


def _qwen3_5(file: Metadata) -> Config:
    return _gated_delta_net(file, [size for size in file("rope.dimension_sections") if size])


def _qwen3_next(file: Metadata) -> Config:
    """On text, Qwen3.5's class computes the same.

    It keeps apart the projections that Qwen3-Next's joins, which a file holds in different formats.
    """
    pairs = file("rope.dimension_count") // 2
    return _gated_delta_net(file, [(pairs + 2 - axis) // 3 for axis in range(3)])


def _olmoe(file: Metadata) -> Config:
    return {
        "model_type": "olmoe",
        "num_experts": file("expert_count"),
        "intermediate_size": file.uniform("feed_forward_length"),
        "norm_topk_prob": False,
    }


def _lfm2(file: Metadata) -> Config:
    file.require("expert_gating_func", _SIGMOID)
    key = "attention.head_count_kv"
    convolves = [not attends for attends in file.by_layer(key, file(key))]
    return _qwen(file) | {
        "model_type": "lfm2_moe",
        "intermediate_size": file.uniform("feed_forward_length"),
        "num_dense_layers": file("leading_dense_block_count", 0),
        "layer_types": _layer_types("conv", convolves),
        "conv_L_cache": file("shortconv.l_cache"),
        "norm_eps": file("attention.layer_norm_rms_epsilon"),
    }


def _scaled_routing(file: Metadata) -> Config:
    return {
        "n_routed_experts": file("expert_count"),
        "moe_intermediate_size": _expert_width(file),
        "n_shared_experts": file("expert_shared_count", 0),
        "routed_scaling_factor": float(file("expert_weights_scale", 0) or 1),
        "norm_topk_prob": file("expert_weights_norm", False),
    }


def _expert_groups(file: Metadata) -> Config:
    groups = max(file("expert_group_count", 0), 1)
    return {"n_group": groups, "topk_group": file("expert_group_used_count") if groups > 1 else 1}


def _dense_layers_first(file: Metadata) -> Config:
    return _scaled_routing(file) | {
        "intermediate_size": file.uniform("feed_forward_length"),
        "first_k_dense_replace": file("leading_dense_block_count", 0),
    }


def _glm4(file: Metadata) -> Config:
    file.require("expert_gating_func", _SIGMOID, _UNSET)
    return (_dense_layers_first(file) | _expert_groups(file)) | {
        "model_type": "glm4_moe",
        "attention_bias": _has_attention_bias(file),
        "use_qk_norm": _has_tensor(file, "attn_q_norm.weight"),
    }


def _deepseek_routing(file: Metadata) -> Config:
    gating = file.require("expert_gating_func", _UNSET, _SOFTMAX, _SIGMOID)
    is_glm_flash = file.layers in (47, 48) and file("vocab_size", 0) == 154880
    if gating == _SIGMOID or (gating == _UNSET and is_glm_flash):
        return _expert_groups(file) | {"model_type": "deepseek_v3"}
    # It has no groups either: the class ranks them by their best expert, and llama.cpp by two.
    file.require("expert_weights_norm", False)
    return {"model_type": "deepseek_v2"}


def _deepseek(file: Metadata) -> Config:
    file.require("attention.temperature_scale", 0)
    turning = file("rope.dimension_count")
    if (rope := rope_of(file, turning))["rope_type"] == "yarn":
        scale = file("rope.scaling.yarn_log_multiplier") / 0.1
        rope |= {"mscale": scale, "mscale_all_dim": scale}
    # Where a file has these, the plain lengths are those of the latent vector.
    key, value = (
        file(f"attention.{part}_length_mla", 0) or file(f"attention.{part}_length")
        for part in ("key", "value")
    )
    return (_dense_layers_first(file) | _deepseek_routing(file)) | {
        "num_key_value_heads": file.uniform("attention.head_count"),
        "q_lora_rank": file("attention.q_lora_rank", 0) or None,
        "kv_lora_rank": file("attention.kv_lora_rank"),
        "head_dim": turning,
        "qk_rope_head_dim": turning,
        "qk_nope_head_dim": key - turning,
        "v_head_dim": value,
        "rope_parameters": rope,
    }


def _nemotron(file: Metadata) -> Config:
    file.require("attention.scale", 0)
    attends, routes = (
        file.by_layer(key, file(key)) for key in ("attention.head_count_kv", "feed_forward_length")
    )
    heads = file("ssm.time_step_rank")
    epsilon = file("attention.layer_norm_rms_epsilon", 0) or file("attention.layer_norm_epsilon")
    return (_scaled_routing(file) | _expert_groups(file)) | {
        "model_type": "nemotron_h",
        "layers_block_type": [
            "moe" if has_experts else "attention" if has_heads else "mamba"
            for has_heads, has_experts in zip(attends, routes, strict=True)
        ],
        "rms_norm_eps": epsilon,
        "layer_norm_epsilon": epsilon,
        "rope_parameters": None,
        "moe_shared_expert_intermediate_size": file("expert_shared_feed_forward_length"),
        "moe_latent_size": file("moe_latent_size", 0) or None,
        "mamba_num_heads": heads,
        "mamba_head_dim": file("ssm.inner_size") // heads,
        "ssm_state_size": file("ssm.state_size"),
        "n_groups": file("ssm.group_count"),
        "conv_kernel": file("ssm.conv_kernel"),
        "use_conv_bias": _has_tensor(file, "ssm_conv1d.bias"),
    }


def _gemma4(file: Metadata) -> Config:
    file.require("attention.shared_kv_layers", 0)
    file.require("embedding_length_per_layer_input", 0)
    file.require("rope.scaling.type", "none")
    file.require("rope.dimension_count", file.head_width)
    narrow = file("attention.key_length_swa")
    file.require("rope.dimension_count_swa", narrow)
    key = "attention.sliding_window_pattern"
    if (slides := file.by_layer(key, file(key)))[-1]:
        raise ValueError(f"the GGUF setting gemma4.{key} must end with full attention")
    heads = file("attention.head_count_kv")
    heads = heads if isinstance(heads, list) else [heads]
    return _qwen(file) | {
        "model_type": "gemma4_text",
        "enable_moe_block": True,
        "top_k_experts": file.uniform("expert_used_count"),
        "intermediate_size": file.uniform("feed_forward_length"),
        "hidden_size_per_layer_input": 0,
        "layer_types": _layer_types("sliding_attention", slides),
        "sliding_window": file("attention.sliding_window"),
        "head_dim": narrow,
        "global_head_dim": file.head_width,
        "num_key_value_heads": heads[0],
        "num_global_key_value_heads": heads[-1],
        "attention_k_eq_v": not any(
            f"blk.{file.layers - 1}.attn_{part}.weight" in file.tensor_names
            for part in ("v", "qkv")
        ),
        "final_logit_softcapping": file("final_logit_softcapping", 30.0) or None,
        "rope_parameters": {
            "sliding_attention": {
                "rope_type": "default",
                "rope_theta": file("rope.freq_base_swa", 10000.0),
            },
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": file("rope.freq_base", 10000.0),
                "partial_rotary_factor": 1.0,
            },
        },
    }


ARCHITECTURES: dict[str, Callable[[Metadata], Config]] = {
    "deepseek2": _deepseek,
    "gemma4": _gemma4,
    "glm4moe": _glm4,
    "gpt-oss": _gpt_oss,
    "granitemoe": _granite,
    "lfm2moe": _lfm2,
    "llama": _mixtral,
    "minimax-m2": _minimax_m2,
    "nemotron_h_moe": _nemotron,
    "olmoe": _olmoe,
    "qwen2moe": _qwen2,
    "qwen3moe": _qwen3,
    "qwen35moe": _qwen3_5,
    "qwen3next": _qwen3_next,
}
