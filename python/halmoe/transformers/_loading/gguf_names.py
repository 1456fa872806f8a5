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
    "gate": "ffn_gate_inp",
    "router": "ffn_gate_inp",
    "e_score_correction_bias": "exp_probs_b.bias",
    "experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "experts.gate_up_proj_bias": "ffn_gate_up_exps.bias",
    "experts.down_proj": "ffn_down_exps.weight",
    "experts.down_proj_bias": "ffn_down_exps.bias",
    "shared_expert.gate_proj": "ffn_gate_shexp",
    "shared_expert.up_proj": "ffn_up_shexp",
    "shared_expert.down_proj": "ffn_down_shexp",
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
_PARAMETER = re.compile(
    r"(?:model\.)?(?:layers\.(?P<layer>\d+)\.)?(?:mlp\.|block_sparse_moe\.)?"
    r"(?P<stem>.+?)(?P<suffix>\.weight|\.bias)?"
)


def name_in_file(parameter: str, config: Any) -> str:
    match = _PARAMETER.fullmatch(parameter)
    if match is None or match["stem"] not in _NAMES:
        raise ValueError(f"the model has {parameter}, which halmoe cannot read from a GGUF file")
    stem = _NAMES[match["stem"]]
    if stem == "ffn_norm" and config.model_type in ("gpt_oss", "qwen3_5_moe_text"):
        stem = "post_attention_norm"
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


def _qwen3_5_repair(stem: str, config: Any) -> Repair:
    """transformers keeps the value heads of one key head together, and llama.cpp takes turns."""
    key_heads = config.linear_num_key_heads
    turns = config.linear_num_value_heads // key_heads
    heads = _swapped_order(1, turns, key_heads, 1)
    features = _swapped_order(1, turns, key_heads, config.linear_value_head_dim)
    if stem in ("attn_qkv", "ssm_conv1d"):
        before = 2 * key_heads * config.linear_key_head_dim  # The queries and keys come first.
        return Repair(rows=torch.cat([torch.arange(before, device="cpu"), before + features]))
    if stem.endswith("_norm") and stem != "ssm_norm":
        return Repair(values=lambda weight: weight - 1)  # The model adds the 1 itself.
    return {
        "attn_gate": Repair(rows=features),
        "ssm_out": Repair(columns=features),
        "ssm_alpha": Repair(rows=heads),
        "ssm_beta": Repair(rows=heads),
        "ssm_dt": Repair(rows=heads),
        "ssm_a": Repair(rows=heads, values=lambda a: a.neg().log()),
    }.get(stem, Repair())


def repair_of(name: str, config: Any) -> Repair:
    """`name` is the file's."""
    stem = re.sub(r"^blk\.\d+\.|\.weight$|\.bias$", "", name)
    if config.model_type in ("granitemoe", "mixtral"):
        return _llama_repair(stem, config)
    return _qwen3_5_repair(stem, config) if config.model_type == "qwen3_5_moe_text" else Repair()
