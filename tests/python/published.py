"""Writes tiny checkpoints in the forms that publishers use, with halmoe playing no part.

Each layout draws random codes and scales, and gives their values by the format's own formula.
"""

import json
import math
import re

import torch
import transformers
from reference import relative_error
from safetensors.torch import load_file, save_file
from tiny_models import tiny_model

TOKENS = torch.randint(3, 99, (2, 19), generator=torch.Generator().manual_seed(0))
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
#: The keys' 64 rows are less than one block of FP8.
SIZES = {"hidden_size": 256, "intermediate_size": 128, "num_key_value_heads": 1}
_SETTINGS = {
    "qwen3_moe": {"moe_intermediate_size": 128},
    "deepseek_v3": {"moe_intermediate_size": 128, "num_key_value_heads": 4}
    | {"kv_lora_rank": 128, "q_lora_rank": 128, "v_head_dim": 32},
    "nemotron_h": {"moe_intermediate_size": 128, "moe_shared_expert_intermediate_size": 128}
    | {"head_dim": 64},
    "gpt_oss": {"head_dim": 64},
}


@torch.no_grad()
def logits(model):
    return model(TOKENS.to(model.device), use_cache=False).logits.cpu().double()


def logit_error(model, expected_model):
    return relative_error(logits(model), logits(expected_model))


def _draw(low, high, *shape):
    return low + (high - low) * torch.rand(shape)


def _spread(scales, rows, columns, shape):
    """Each scale over its block."""
    spread = scales.float().repeat_interleave(rows, -2).repeat_interleave(columns, -1)
    return spread[..., : shape[-2], : shape[-1]]


def _in_bytes(nibbles):
    return (nibbles[..., 0::2] + 16 * nibbles[..., 1::2]).to(torch.uint8)


def _in_words(codes, order=None, bits=4):
    """Code i of word j is that of column nj + order[i], where a word holds n."""
    count = 32 // bits
    words = sum(codes[..., c::count] << bits * i for i, c in enumerate(order or range(count)))
    return words.to(torch.int32).contiguous()


def fp8(scale_name, block, scale_shape=None, dtype=torch.float32):
    def layout(rows, columns):
        height, width = block[0] or rows, block[1] or columns
        values = (100 * torch.randn(rows, columns)).clamp(-448, 448).to(torch.float8_e4m3fn)
        grid = (math.ceil(rows / height), math.ceil(columns / width))
        if dtype == torch.uint8:
            stored = torch.randint(115, 118, grid, dtype=dtype)
            scales = 2.0 ** (stored.float() - 127)
        else:
            stored = scales = _draw(3e-4, 9e-4, *grid).to(dtype)
        stored = stored if scale_shape is None else stored.reshape(scale_shape)
        weight = values.float() * _spread(scales, height, width, values.shape)
        return {"weight": values, scale_name: stored}, weight

    return layout


def mxfp4_parts(*shape):
    codes = torch.randint(16, shape)
    exponents = torch.randint(120, 123, (*shape[:-1], shape[-1] // 32), dtype=torch.uint8)
    weight = E2M1[codes] * _spread(2.0 ** (exponents.float() - 127), 1, 32, shape)
    return _in_bytes(codes), exponents, weight


def deepseek_mxfp4(rows, columns):
    codes, exponents, weight = mxfp4_parts(rows, columns)
    return {"weight": codes.view(torch.int8), "scale": exponents.view(torch.float8_e8m0fnu)}, weight


def compressed_mxfp4(rows, columns):
    codes, exponents, weight = mxfp4_parts(rows, columns)
    return {"weight_packed": codes, "weight_scale": exponents}, weight


def nvfp4(is_modelopt):
    def layout(rows, columns):
        codes = torch.randint(16, (rows, columns))
        scales = _draw(100, 400, rows, columns // 16).to(torch.float8_e4m3fn)
        weight = E2M1[codes] * _spread(scales, 1, 16, codes.shape)
        if is_modelopt:
            factor = _draw(5e-5, 1.5e-4)
            parts = {"weight": _in_bytes(codes), "weight_scale_2": factor}
            return parts | {"weight_scale": scales}, weight * factor
        divisor = _draw(7e3, 2e4, 1)
        parts = {"weight_packed": _in_bytes(codes), "weight_global_scale": divisor}
        return parts | {"weight_scale": scales}, weight / divisor

    return layout


def _integer_parts(rows, columns, group, dtype, bits=4):
    codes, middle = torch.randint(2**bits, (rows, columns)), 2 ** (bits - 1)
    scales = (_draw(4e-2, 0.12, rows, math.ceil(columns / group)) / middle).to(dtype)
    return codes, scales, middle + torch.randint(-3, 3, scales.shape)


def _integer_values(codes, scales, zeros, group):
    return (codes - _spread(zeros, 1, group, codes.shape)) * _spread(scales, 1, group, codes.shape)


def compressed_integers(group, is_symmetric, bits=4):
    def layout(rows, columns):
        size = group or columns
        codes, scales, zeros = _integer_parts(rows, columns, size, torch.bfloat16, bits)
        parts = {"weight_packed": _in_words(codes, bits=bits), "weight_scale": scales}
        parts["weight_shape"] = torch.tensor([rows, columns])
        if is_symmetric:
            zeros.fill_(2 ** (bits - 1))
        else:
            parts["weight_zero_point"] = _in_words(zeros.T, bits=bits).T.contiguous()
        return parts, _integer_values(codes, scales, zeros, size)

    return layout


def gptq(group, is_first_form, bits=4):
    def layout(rows, columns):
        size = group or columns
        codes, scales, zeros = _integer_parts(rows, columns, size, torch.float16, bits)
        zeros[0, 0], zeros[2, 0] = 0, 2**bits - 1
        ones = _in_words(torch.ones_like(zeros.T), bits=bits)
        parts = {
            "qweight": _in_words(codes, bits=bits).T.contiguous(),
            "scales": scales.T.contiguous(),
            # GPTQModel subtracts from each whole word.
            "qzeros": _in_words(zeros.T, bits=bits) - is_first_form * ones,
            "g_idx": torch.arange(columns, dtype=torch.int32) // size,
        }
        return parts, _integer_values(codes, scales, zeros, size)

    return layout


def awq(rows, columns):
    codes, scales, zeros = _integer_parts(rows, columns, 64, torch.float16)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    parts = {"qweight": _in_words(codes.T, order), "qzeros": _in_words(zeros.T, order)}
    return parts | {"scales": scales.T.contiguous()}, _integer_values(codes, scales, zeros, 64)


def with_zero_points(layout):
    def written(rows, columns):
        parts, weight = layout(rows, columns)
        return parts | {"weight_zero_point": torch.zeros(rows, 1).to(torch.float8_e4m3fn)}, weight

    return written


def _compressed(format, **weights):
    groups = {"group_0": {"targets": ["Linear"], "weights": {"symmetric": True} | weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


def _int4(**weights):
    return _compressed("pack-quantized", type="int", num_bits=4, **weights)


def _float4(name, group):
    settings = {"type": "float", "num_bits": 4, "group_size": group, "strategy": "tensor_group"}
    return _compressed(f"{name}-pack-quantized", **settings)


_BLOCKS = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
_GPTQ = {"quant_method": "gptq", "bits": 4, "desc_act": False}
#: Each layout's model, `quantization_config`, and writer.
LAYOUTS = {
    "fp8 blocks": ("qwen3_moe", _BLOCKS, fp8("weight_scale_inv", (128, 128))),
    "fp8 blocks, shared experts": ("deepseek_v3", _BLOCKS, fp8("weight_scale_inv", (128, 128))),
    "fp8 rows": (
        "qwen3_moe",
        _compressed("float-quantized", type="float", num_bits=8, strategy="channel"),
        fp8("weight_scale", (1, None), dtype=torch.bfloat16),
    ),
    "fp8 tensors": ("mixtral", {"quant_method": "fp8"}, fp8("weight_scale", (None, None), ())),
    "mxfp8": (
        "mixtral",
        _BLOCKS | {"weight_block_size": [1, 32]},
        fp8("weight_scale_inv", (1, 32), dtype=torch.uint8),
    ),
    "mxfp8 in capitals": (
        "mixtral",
        {"quant_method": "MXFP8"},
        fp8("weight_scale", (1, 32), dtype=torch.uint8),
    ),
    "fp8 of Mistral": ("mixtral", {"quant_method": "fp8"}, fp8("qscale_weight", (None, None), ())),
    "fp8 with zero points": (
        "mixtral",
        _compressed("float-quantized", type="float", num_bits=8, strategy="channel"),
        with_zero_points(fp8("weight_scale", (1, None))),
    ),
    "fp8 blocks of ModelOpt": (
        "mixtral",
        {"quant_method": "modelopt", "quant_algo": "FP8_PB_WO"},
        fp8("weight_scale", (128, 128)),
    ),
    "mxfp4 of gpt-oss": ("gpt_oss", {"quant_method": "mxfp4"}, None),
    "mxfp4 of DeepSeek": ("mixtral", _BLOCKS, deepseek_mxfp4),
    "mxfp4 compressed": ("qwen3_moe", _float4("mxfp4", 32), compressed_mxfp4),
    "nvfp4 ModelOpt": (
        "qwen3_moe",
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        nvfp4(True),
    ),
    "nvfp4 ungated": (
        "nemotron_h",
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        nvfp4(True),
    ),
    "nvfp4 compressed": ("qwen3_moe", _float4("nvfp4", 16), nvfp4(False)),
    "int4": ("deepseek_v3", _int4(group_size=32, strategy="group"), compressed_integers(32, True)),
    "int4 with zeros": (
        "qwen3_moe",
        _int4(group_size=64, strategy="group", symmetric=False),
        compressed_integers(64, False),
    ),
    "int4 rows": ("mixtral", _int4(strategy="channel"), compressed_integers(None, True)),
    "gptq": ("qwen3_moe", _GPTQ | {"group_size": 128}, gptq(128, True)),
    "gptq v2 rows": (
        "mixtral",
        _GPTQ | {"group_size": -1, "checkpoint_format": "gptq_v2"},
        gptq(None, False),
    ),
    "gptq 8 bits": ("mixtral", _GPTQ | {"group_size": 64, "bits": 8}, gptq(64, True, 8)),
    "packed int8 with zeros": (
        "qwen3_moe",
        _compressed("pack-quantized", type="int", num_bits=8, group_size=64, symmetric=False),
        compressed_integers(64, False, 8),
    ),
    "awq": (
        "qwen3_moe",
        {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM", "zero_point": True},
        awq,
    ),
}


def float_model(kind, **settings):
    return tiny_model(kind, "eager", **(SIZES | _SETTINGS.get(kind, {}) | settings))


def edit_tensors(folder, edit):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    edit(tensors)
    save_file(tensors, path, {"format": "pt"})


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


def write_checkpoint(folder, name, exceptions=None, **settings):
    """Returns transformers' own model of the checkpoint's values.

    `exceptions` has other layouts, or None for floats, by a part of a tensor's name.
    """
    kind, quantization_config, layout = LAYOUTS[name]
    float_model(kind, **settings).save_pretrained(folder)
    published = {}

    def put_values(tensors):
        for key, tensor in tensors.items():
            own = next((it for part, it in (exceptions or {}).items() if part in key), layout)
            if layout is None and re.search(r"experts\.\w+_proj$", key):
                codes, exponents, weight = mxfp4_parts(*tensor.mT.shape)
                published[f"{key}_blocks"] = codes.unflatten(-1, (-1, 16))
                published[f"{key}_scales"] = exponents
                tensors[key] = weight.mT.contiguous()
            elif own is not None and re.search(r"(_proj\w*|\.w\d)\.weight$", key):
                parts, tensors[key] = own(*tensor.shape)
                published.update({key.removesuffix("weight") + k: v for k, v in parts.items()})
            else:
                published[key] = tensor

    edit_tensors(folder, put_values)
    eager = transformers.AutoModelForCausalLM.from_pretrained(
        folder, experts_implementation="eager", disable_mmap=True
    )
    save_file(published, folder / "model.safetensors", {"format": "pt"})
    edit_config(folder, lambda config: config.update(quantization_config=quantization_config))
    return eager
