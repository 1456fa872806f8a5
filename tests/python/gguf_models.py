"""Writes a tiny transformers model as a GGUF file, the way llama.cpp's converter does."""

import gguf
import numpy as np
import torch
import transformers
from tiny_models import COMMON
from tokenizers.pre_tokenizers import ByteLevel

VOCABULARY = ["<end>", "<user>", "<bot>", *sorted(ByteLevel.alphabet()), "hi"]
CHAT_TEMPLATE = "{% for m in messages %}<user>{{ m.content }}<end>{% endfor %}<bot>"

_SIZES = COMMON | {"vocab_size": len(VOCABULARY), "hidden_size": 256, "intermediate_size": 32}
_SIZES |= {"num_key_value_heads": 2, "head_dim": 64, "bos_token_id": 0, "eos_token_id": 0}
_QWEN = {"num_experts": 4, "moe_intermediate_size": 32}
_SHARED = _QWEN | {"shared_expert_intermediate_size": 64}
_MROPE = {"rope_type": "default", "rope_theta": 1e6, "partial_rotary_factor": 0.25}
ARCHITECTURES = {
    "llama": ("mixtral", {"num_local_experts": 4}),
    "granitemoe": (
        "granitemoe",
        {"num_local_experts": 4, "tie_word_embeddings": True, "attention_multiplier": 0.2}
        | {"embedding_multiplier": 12.0, "residual_multiplier": 0.22, "logits_scaling": 6.0},
    ),
    "qwen2moe": ("qwen2_moe", _SHARED),
    "qwen3moe": ("qwen3_moe", _QWEN | {"norm_topk_prob": True, "head_dim": 32}),
    "gpt-oss": ("gpt_oss", {"num_local_experts": 4, "sliding_window": 8}),
    "minimax-m2": ("minimax_m2", {"num_local_experts": 4, "partial_rotary_factor": 0.5}),
    "qwen35moe": (
        "qwen3_5_moe_text",
        _SHARED
        | {"full_attention_interval": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 6}
        | {"linear_key_head_dim": 16, "linear_value_head_dim": 32}
        | {"rope_parameters": _MROPE | {"mrope_section": [3, 3, 2], "mrope_interleaved": True}},
    ),
}
_KEYS = {
    "context_length": "max_position_embeddings",
    "block_count": "num_hidden_layers",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.sliding_window": "sliding_window",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "residual_scale": "residual_multiplier",
    "logit_scale": "logits_scaling",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "ssm.conv_kernel": "linear_conv_kernel_dim",
    "ssm.state_size": "linear_key_head_dim",
    "ssm.group_count": "linear_num_key_heads",
    "ssm.time_step_rank": "linear_num_value_heads",
}
_ROPE_KEYS = {
    "rope.freq_base": "rope_theta",
    "rope.scaling.factor": "factor",
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.dimension_sections": "mrope_section",
}
#: The names under which the gguf package's table knows these.
_OLDER_NAMES = {
    "block_sparse_moe.router.weight": "block_sparse_moe.router.layer.weight",
    "block_sparse_moe.experts": "mlp.experts",
    "mlp.e_score_correction_bias": "block_sparse_moe.e_score_correction.bias",
    "_proj_bias": "_proj.bias",
    "dt_bias": "dt_proj.bias",
    "sinks": "sinks.weight",
}


def metadata_of(config):
    rope = config.rope_parameters
    keys = {key: getattr(config, name, None) for key, name in _KEYS.items()}
    keys |= {key: rope.get(name) for key, name in _ROPE_KEYS.items()}
    keys["expert_count"] = 4
    keys["rope.scaling.type"] = rope["rope_type"].replace("default", "none")
    keys["rope.dimension_count"] = int(config.head_dim * rope.get("partial_rotary_factor", 1))
    if config.model_type == "qwen3_5_moe_text":
        keys["ssm.inner_size"] = config.linear_num_value_heads * config.linear_value_head_dim
        keys["full_attention_interval"] = 2
    return {key: value for key, value in keys.items() if value}


def _random_blocks(shape, kind):
    """For the formats that the gguf package only reads. Each has its float16 scales first."""
    blocks = torch.randint(256, gguf.quant_shape_to_byte_shape(shape, kind)).byte().numpy()
    count = {"Q4_K": 2, "IQ2_XXS": 1}[kind.name]
    scales = np.full(count, 3e-4, np.float16).view(np.uint8)
    blocks.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])[:, : 2 * count] = scales
    return blocks


def _quantized_in_place(weight, kind):
    """Returns the file's array, and leaves its values in `weight`."""
    try:
        data = gguf.quantize(weight.contiguous().numpy(), kind)
    except NotImplementedError:
        data = _random_blocks(tuple(weight.shape), kind)
    weight.copy_(torch.from_numpy(gguf.dequantize(data, kind).astype(np.float32)))
    return data


def _value_heads_in_turns(array, axis, config):
    heads = (
        config.linear_num_key_heads,
        config.linear_num_value_heads // config.linear_num_key_heads,
    )
    split = array.reshape(*array.shape[:axis], *heads, -1, *array.shape[axis + 1 :])
    return split.swapaxes(axis, axis + 1).reshape(array.shape)


def _as_llama_cpp_has_it(name, array, config):
    stem = name.split(".")[2 if name.startswith("blk.") else 0]
    if config.model_type in ("mixtral", "granitemoe") and stem in ("attn_q", "attn_k"):
        halves = array.reshape(-1, 2, config.head_dim // 2, array.shape[1])
        return halves.swapaxes(1, 2).reshape(array.shape)
    if stem == "ffn_gate_inp_shexp":
        return array[0]
    if config.model_type != "qwen3_5_moe_text" or stem == "ssm_norm":
        return array
    if stem in ("attn_qkv", "ssm_conv1d"):
        before = 2 * config.linear_num_key_heads * config.linear_key_head_dim
        values = _value_heads_in_turns(array[before:], 0, config)
        return np.concatenate([array[:before], values]).squeeze()
    if stem.startswith("ssm_") or stem == "attn_gate":
        array = -np.exp(array) if stem == "ssm_a" else array
        return _value_heads_in_turns(array, int(stem == "ssm_out"), config)
    return array + 1 if stem.endswith("_norm") else array


def _named_views(model, architecture, is_merged):
    """Each of the file's tensors, as a view of the model's."""
    arch = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    table = gguf.get_tensor_name_map(arch, model.config.num_hidden_layers)
    is_gpt_oss = architecture == "gpt-oss"
    for name, tensor in model.state_dict().items():
        if name == "lm_head.weight" and model.config.tie_word_embeddings:
            continue
        for new, old in _OLDER_NAMES.items():
            name = name.replace(new, old)
        if name.endswith("_proj"):
            name, tensor = f"{name}.weight", tensor.mT if is_gpt_oss else tensor
        if "gate_up_proj" not in name:
            yield table.get_name(name, try_suffixes=(".weight", ".bias")), tensor
            continue
        layer, suffix = name.split(".")[2], name.split(".")[-1]
        halves = (tensor[:, 0::2], tensor[:, 1::2]) if is_gpt_oss else tensor.chunk(2, 1)
        parts = {"gate_up": tensor} if is_merged else {"gate": halves[0], "up": halves[1]}
        yield from ((f"blk.{layer}.ffn_{p}_exps.{suffix}", view) for p, view in parts.items())


def tiny_gguf(architecture, formats=None, is_merged=False, **changes):
    """A float model, and the metadata and tensors of a file with its values.

    `formats` is by a part of a tensor's name. Other matrices are Q8_0, but for the routers.
    """
    kind, settings = ARCHITECTURES[architecture]
    config = transformers.AutoConfig.for_model(kind, **(_SIZES | settings | changes))
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    tensors = {}
    for name, view in _named_views(model, architecture, is_merged):
        view += 0.05 * torch.randn(view.shape)
        is_matrix = view.ndim > 1 and not any(part in name for part in ("inp", "conv", "bias"))
        format = next((f for part, f in (formats or {}).items() if part in name), "Q8_0")
        format = gguf.GGMLQuantizationType[format if is_matrix else "F32"]
        array = _as_llama_cpp_has_it(name, _quantized_in_place(view, format), config)
        tensors[name] = np.ascontiguousarray(array), format
    return model.eval(), metadata_of(config), tensors


def write_gguf(path, architecture, metadata, tensors, vocabulary=VOCABULARY, **options):
    writer = gguf.GGUFWriter(path, architecture, **options)
    for key, value in metadata.items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(vocabulary)
    writer.add_token_types([3] * 3 + [1] * (len(VOCABULARY) - 3))
    writer.add_token_merges(["h i"] * 2)  # transformers 5.17 misreads a list of one.
    writer.add_eos_token_id(0)
    writer.add_chat_template(CHAT_TEMPLATE)
    for name, (array, format) in tensors.items():
        writer.add_tensor(name, array, raw_dtype=format)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
