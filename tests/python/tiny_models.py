"""Small random transformers models, one for each way of holding experts."""

import torch
import transformers

import halmoe.transformers  # noqa: F401

COMMON = {
    "vocab_size": 99,
    "hidden_size": 64,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_experts_per_tok": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = {"n_routed_experts": 8, "moe_intermediate_size": 24, "n_group": 2, "topk_group": 1}
MODELS = {
    "mixtral": {"num_local_experts": 8},
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 40},
    "olmoe": {"num_experts": 8},
    "deepseek_v3": GROUPED
    | {"first_k_dense_replace": 0, "kv_lora_rank": 16, "q_lora_rank": 16, "v_head_dim": 16}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8},
    "granitemoe": {"num_local_experts": 8},
    "minimax_m2": {"num_local_experts": 8, "head_dim": 16},
    "lfm2_moe": {"num_experts": 8, "moe_intermediate_size": 40, "num_dense_layers": 0}
    | {"layer_types": ["conv", "full_attention"]},
    "gpt_oss": {"num_local_experts": 8, "head_dim": 16},
    "nemotron_h": GROUPED
    | {"layers_block_type": ["attention", "moe", "moe"], "num_hidden_layers": 3, "head_dim": 16}
    | {"moe_shared_expert_intermediate_size": 24},
}


def experts_in(model):
    return [module for module in model.modules() if hasattr(module, "has_gate")]


def batch(tokens, scale=1):
    """The arguments of a tiny model's experts."""
    weights, ids = torch.randn(tokens, 8).softmax(-1).topk(2)
    return scale * torch.randn(tokens, 64), ids, weights


def tiny_model(kind="mixtral", implementation="halmoe", **settings):
    """The same weights at every call. The experts' are large enough to decide the logits."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(COMMON | MODELS[kind] | settings))
    model = transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation=implementation
    )
    for experts in experts_in(model):
        for parameter in experts.parameters():
            torch.nn.init.normal_(parameter, std=0.15)
    return model.eval()


def multimodal_model(kind):
    """Qwen3-VL-MoE or Qwen3.5-MoE, with its vision tower."""
    torch.manual_seed(0)
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}
    text = COMMON | {"num_experts": 8, "moe_intermediate_size": 40, "head_dim": 16}
    text |= {"rope_parameters": rope | {"partial_rotary_factor": 1.0}}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    vision |= {"out_hidden_size": 64, "patch_size": 4, "num_position_embeddings": 16}
    if kind == "qwen3_5_moe":
        text |= {"layer_types": ["linear_attention", "full_attention"]}
        text |= {"shared_expert_intermediate_size": 32, "linear_key_head_dim": 8}
        text |= {"linear_value_head_dim": 8}
    else:
        vision |= {"deepstack_visual_indexes": [0]}
    config = transformers.AutoConfig.for_model(
        kind, text_config=text, vision_config=vision, image_token_id=2
    )
    model = transformers.AutoModelForImageTextToText.from_config(
        config, experts_implementation="eager"
    )
    for experts in experts_in(model):
        for parameter in experts.parameters():
            torch.nn.init.normal_(parameter, std=0.15)
    return model.eval()
