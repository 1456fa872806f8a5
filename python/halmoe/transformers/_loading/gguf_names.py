"""The GGUF tensor behind each of a model's parameters, and how llama.cpp's converter changed it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

#: By the name of a module or parameter, less "model.", "layers.N." and the MoE block's own name.
_NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.sinks": "attn_sinks.weight",
    "self_attn.q_a_proj": "attn_q_a",
    "self_attn.q_a_layernorm": "attn_q_a_norm",
    "self_attn.q_b_proj": "attn_q_b",
    "self_attn.kv_a_proj_with_mqa": "attn_kv_a_mqa",
    "self_attn.kv_a_layernorm": "attn_kv_a_norm",
    "self_attn.kv_b_proj": "attn_kv_b",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
    "gate": "ffn_gate_inp",
    "gate.e_score_correction_bias": "exp_probs_b.bias",
    "router": "ffn_gate_inp",
    "e_score_correction_bias": "exp_probs_b.bias",
    "experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "experts.gate_up_proj_bias": "ffn_gate_up_exps.bias",
    "experts.down_proj": "ffn_down_exps.weight",
    "experts.down_proj_bias": "ffn_down_exps.bias",
    "shared_expert.gate_proj": "ffn_gate_shexp",
    "shared_expert.up_proj": "ffn_up_shexp",
    "shared_expert.down_proj": "ffn_down_shexp",
    "shared_experts.gate_proj": "ffn_gate_shexp",
    "shared_experts.up_proj": "ffn_up_shexp",
    "shared_experts.down_proj": "ffn_down_shexp",
    "shared_expert_gate": "ffn_gate_inp_shexp",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
}
_AFTER_ATTENTION = {"post_attention_layernorm": "post_attention_norm"}
#: What an architecture has besides, or under another name.
_OWN_NAMES = {
    "glm4moe": _AFTER_ATTENTION,
    "gpt-oss": _AFTER_ATTENTION,
    "qwen35moe": _AFTER_ATTENTION,
    "qwen3next": _AFTER_ATTENTION,
    "gemma4": {
        "post_attention_layernorm": "post_attention_norm",
        "pre_feedforward_layernorm": "ffn_norm",
        "pre_feedforward_layernorm_2": "pre_ffw_norm_2",
        "post_feedforward_layernorm": "post_ffw_norm",
        "post_feedforward_layernorm_1": "post_ffw_norm_1",
        "post_feedforward_layernorm_2": "post_ffw_norm_2",
        "router.proj": "ffn_gate_inp",
        "router.scale": "ffn_gate_inp.scale",
        "router.per_expert_scale": "ffn_down_exps.scale",
        "layer_scalar": "layer_output_scale.weight",
    },
    "lfm2moe": {
        "embedding_norm": "token_embd_norm",
        "operator_norm": "attn_norm",
        "ffn_norm": "ffn_norm",
        "self_attn.out_proj": "attn_output",
        "self_attn.q_layernorm": "attn_q_norm",
        "self_attn.k_layernorm": "attn_k_norm",
        "conv.conv": "shortconv.conv",
        "conv.in_proj": "shortconv.in_proj",
        "conv.out_proj": "shortconv.out_proj",
        "w1": "ffn_gate",
        "w3": "ffn_up",
        "w2": "ffn_down",
        "expert_bias": "exp_probs_b.bias",
    },
    "nemotron_h_moe": {
        "embeddings": "token_embd",
        "norm_f": "output_norm",
        "norm": "attn_norm",
        "mixer.q_proj": "attn_q",
        "mixer.k_proj": "attn_k",
        "mixer.v_proj": "attn_v",
        "mixer.o_proj": "attn_output",
        "mixer.in_proj": "ssm_in",
        "mixer.conv1d": "ssm_conv1d",
        "mixer.dt_bias": "ssm_dt.bias",
        "mixer.A_log": "ssm_a",
        "mixer.D": "ssm_d",
        "mixer.norm": "ssm_norm",
        "mixer.out_proj": "ssm_out",
        "mixer.gate": "ffn_gate_inp",
        "mixer.gate.e_score_correction_bias": "exp_probs_b.bias",
        "mixer.experts.up_proj": "ffn_up_exps.weight",
        "mixer.experts.down_proj": "ffn_down_exps.weight",
        "mixer.shared_experts.up_proj": "ffn_up_shexp",
        "mixer.shared_experts.down_proj": "ffn_down_shexp",
        "mixer.fc1_latent_proj": "ffn_latent_down",
        "mixer.fc2_latent_proj": "ffn_latent_up",
    },
}
_PARAMETER = re.compile(
    r"(?:model\.)?(?:layers\.(?P<layer>\d+)\.)?(?:mlp\.|block_sparse_moe\.|feed_forward\.)?"
    r"(?P<stem>.+?)(?P<suffix>\.weight|\.bias)?"
)


def name_in_file(parameter: str, architecture: str) -> str:
    match, names = _PARAMETER.fullmatch(parameter), _NAMES | _OWN_NAMES.get(architecture, {})
    if match is None or match["stem"] not in names:
        raise ValueError(f"the model has {parameter}, which halmoe cannot read from a GGUF file")
    stem = names[match["stem"]]
    return (f"blk.{match['layer']}." if match["layer"] else "") + stem + (match["suffix"] or "")


class Repair(NamedTuple):
    """The model's tensor is `values(tensor[rows][:, columns])`."""

    rows: Tensor | None = None
    columns: Tensor | None = None
    values: Callable[[Tensor], Tensor] | None = None


def _swapped_order(outer: int, first: int, second: int, inner: int) -> Tensor:
    """Swaps the middle two of an axis that the file holds as [outer, first, second, inner]."""
    order = torch.arange(outer * first * second * inner, device="cpu")
    return order.view(outer, first, second, inner).transpose(1, 2).flatten()


def _llama_repair(stem: str, config: Any) -> Repair:
    """llama.cpp rotates neighbouring rows of a head, where transformers pairs its two halves."""
    heads = {"attn_q": config.num_attention_heads, "attn_k": config.num_key_value_heads}
    if stem not in heads:
        return Repair()
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return Repair(rows=_swapped_order(heads[stem], width // 2, 2, 1))


def _qwen3_next_repair(stem: str, config: Any) -> Repair:
    if stem.endswith("_norm") and stem != "ssm_norm":
        return Repair(values=lambda weight: weight - 1)  # The model adds the 1 itself.
    return Repair(values=lambda a: a.neg().log()) if stem == "ssm_a" else Repair()


def _nemotron_repair(stem: str, config: Any) -> Repair:
    if stem == "ssm_a":
        return Repair(values=lambda a: a.flatten().neg().log())
    return Repair(values=torch.flatten) if stem in ("ssm_d", "ssm_norm") else Repair()


def _qwen3_5_repair(stem: str, config: Any) -> Repair:
    """transformers keeps the value heads of one key head together, and llama.cpp takes turns."""
    key_heads = config.linear_num_key_heads
    turns = config.linear_num_value_heads // key_heads
    heads = _swapped_order(1, turns, key_heads, 1)
    features = _swapped_order(1, turns, key_heads, config.linear_value_head_dim)
    if stem in ("attn_qkv", "ssm_conv1d"):
        before = 2 * key_heads * config.linear_key_head_dim  # The queries and keys come first.
        return Repair(rows=torch.cat([torch.arange(before, device="cpu"), before + features]))
    return {
        "attn_gate": Repair(rows=features),
        "ssm_out": Repair(columns=features),
        "ssm_alpha": Repair(rows=heads),
        "ssm_beta": Repair(rows=heads),
        "ssm_dt": Repair(rows=heads),
        "ssm_a": Repair(rows=heads, values=lambda a: a.neg().log()),
    }.get(stem, _qwen3_next_repair(stem, config))


_REPAIRS = {
    "granitemoe": _llama_repair,
    "llama": _llama_repair,
    "nemotron_h_moe": _nemotron_repair,
    "qwen35moe": _qwen3_5_repair,
    "qwen3next": _qwen3_next_repair,
}


def repair_of(name: str, architecture: str, config: Any) -> Repair:
    """`name` is the file's."""
    stem = re.sub(r"^blk\.\d+\.|\.weight$|\.bias$", "", name)
    return _REPAIRS[architecture](stem, config) if architecture in _REPAIRS else Repair()
