"""Has one tool write tiny random models, each beside the logits of its own decoded weights.

scripts/test-writers runs this in the tool's environment, where halmoe is absent.
"""

import functools
import os
import runpy
import sys
import tempfile
import traceback
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

TOKENS = torch.randint(3, 256, (2, 19), generator=torch.Generator().manual_seed(0))
CALIBRATION = torch.randint(3, 256, (16, 64), generator=torch.Generator().manual_seed(1))
SIZES = {"vocab_size": 256, "hidden_size": 256, "intermediate_size": 128, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_experts_per_tok": 2}
SIZES |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0, "head_dim": 64}
QWEN = {"num_experts": 4, "moe_intermediate_size": 128}
ARCHITECTURES = {
    "qwen3_moe": QWEN | {"norm_topk_prob": True},
    "qwen2_moe": QWEN | {"shared_expert_intermediate_size": 128},
    "mixtral": {"num_local_experts": 4},
    "granitemoe": {"num_local_experts": 4, "attention_multiplier": 0.125},
    "gpt_oss": {"num_local_experts": 4},
}


def save_floats(architecture, folder, step):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **SIZES | ARCHITECTURES[architecture])
    model = transformers.AutoModelForCausalLM.from_config(config)
    for weight in model.parameters():
        weight.data = ((weight.data + 0.05 * torch.randn(weight.shape)) / step).round() * step
    model.save_pretrained(folder)
    letters = {letter: i for i, letter in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}
    tokenizer = Tokenizer(models.BPE(letters, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="!", pad_token="!"
    ).save_pretrained(folder)


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager"
    )


@torch.inference_mode()
def in_float32(model):
    """These tools' layers round their products to 16 bits, but at a scale of 1 they are exact."""
    for name, layer in list(model.named_modules()):
        if hasattr(layer, "qweight"):
            scales, bias = layer.scales.float(), layer.bias
            layer.scales, layer.bias = torch.ones_like(layer.scales), None
            width = getattr(layer, "in_features", None) or layer.infeatures
            levels = layer(torch.eye(width, dtype=torch.float16)).float()
            plain = torch.nn.Linear(*levels.shape, bias=False)
            plain.weight.data = (levels * scales.repeat_interleave(layer.group_size, 0)).T
            plain.bias = None if bias is None else torch.nn.Parameter(bias.float())
            model.set_submodule(name, plain)
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
    return model


def llmcompressor(source, folder, scheme):
    import datasets
    from compressed_tensors import ModelCompressor
    from compressed_tensors.compressors.nvfp4 import base as nvfp4
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import QuantizationModifier

    model = load(source)
    ignore = ["lm_head", "re:.*gate$", "re:.*router.*"]
    recipe = QuantizationModifier(targets="Linear", scheme=scheme, ignore=ignore)
    data = {"input_ids": CALIBRATION, "attention_mask": torch.ones_like(CALIBRATION)}
    data = datasets.Dataset.from_dict(data) if scheme == "NVFP4" else None
    processor = transformers.AutoTokenizer.from_pretrained(source)
    oneshot(model=model, recipe=recipe, dataset=data, processor=processor)
    model.save_pretrained(folder, save_compressed=True)
    unpack = functools.partial(nvfp4.unpack_fp4_from_uint8, dtype=torch.float32)
    with mock.patch.object(nvfp4, "unpack_fp4_from_uint8", unpack):
        ModelCompressor.from_pretrained_model(model).decompress_model(model)
    for module in model.modules():
        module.quantization_enabled = False  # halmoe does not round activations as the tool does.
    return model


def auto_round(source, folder, scheme):
    from auto_round import AutoRound

    format, bits, symmetry = scheme.split("-")
    rounder = AutoRound(
        load(source),
        transformers.AutoTokenizer.from_pretrained(source),
        scheme=f"W{bits}A16",
        sym=symmetry == "sym",
        iters=0,
        disable_opt_rtn=True,
        device_map="cpu",
        amp=False,
    )
    with tempfile.TemporaryDirectory(dir=folder.parent) as place:
        rounder.quantize_and_save(place, format=format)
        next(Path(place).rglob("config.json")).parent.rename(folder)
    return read_by_auto_round(folder)


def read_by_auto_round(folder):
    settings = transformers.AutoRoundConfig(backend="torch")
    return in_float32(
        transformers.AutoModelForCausalLM.from_pretrained(
            folder, device_map="cpu", dtype=torch.float16, quantization_config=settings
        )
    )


def gptqmodel(source, folder, scheme):
    from gptqmodel import GPTQModel, QuantizeConfig

    bits, symmetry = scheme.split("-")
    dynamic = {r".*experts\.1\..*": {"group_size": 32}} if symmetry == "mixed" else None
    settings = QuantizeConfig(
        bits=int(bits), sym=symmetry == "sym", desc_act=False, dynamic=dynamic, device="cpu"
    )
    settings.offload_to_disk = False
    model = GPTQModel.load(str(source), settings)
    rows = [{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in CALIBRATION]
    model.quantize(rows, batch_size=8)
    model.save(str(folder))
    return read_by_gptqmodel(folder)


def read_by_gptqmodel(folder):
    from gptqmodel import BACKEND, GPTQModel

    options = {"device": "cpu", "backend": BACKEND.GPTQ_TORCH, "dtype": torch.float16}
    return in_float32(GPTQModel.load(str(folder), **options).model)


def modelopt(source, folder, scheme):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    model = mtq.quantize(load(source), getattr(mtq, f"{scheme}_CFG"), lambda m: m(CALIBRATION))
    rounders = [m for name, m in model.named_modules() if "input_quantizer" in name]
    hooks = [m.register_forward_hook(lambda _, inputs, out: inputs[0]) for m in rounders]
    logits = logits_of(model).clone()
    for hook in hooks:
        hook.remove()
    export_hf_checkpoint(model, export_dir=folder)
    return logits


def llama_cpp(source, folder, scheme):
    """Its converter rounds as the gguf package does, which also decodes."""
    converter = Path(os.environ["LLAMA_CPP"], "convert_hf_to_gguf.py")
    sys.path[:0] = [str(converter.parent), str(converter.parent / "gguf-py")]
    import gguf
    from conversion.base import TextModel

    kind, *flags = scheme.split("+")
    folder.mkdir()
    words = [source, "--outtype", kind, "--outfile", folder / "model.gguf"]
    with (
        mock.patch.object(sys, "argv", ["", *map(str, words), *(f"--{flag}" for flag in flags)]),
        # It knows a tokenizer by its checksum, and wants merges.
        mock.patch.object(TextModel, "get_vocab_base_pre", return_value="gpt-2"),
    ):
        runpy.run_path(str(converter), run_name="__main__")
    model = load(source)
    for name, weight in model.named_parameters() if kind == "q8_0" else ():
        if weight.ndim > 1 and not any(part in name for part in ("gate.", "router", "bias")):
            is_transposed = model.config.model_type == "gpt_oss" and weight.ndim == 3
            rows, q8_0 = (
                weight.data.mT if is_transposed else weight.data,
                gguf.GGMLQuantizationType.Q8_0,
            )
            rows.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(rows.numpy(), q8_0), q8_0)))
    return model


#: Each tool's schemes. The first runs on every architecture, and the others on Qwen3-MoE.
TOOLS = {
    llmcompressor: ["W4A16", "W4A16_ASYM", "W8A16", "W8A8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4A16"],
    auto_round: [
        "auto_round-4-sym",
        "auto_round-4-asym",
        "auto_round-8-sym",
        "auto_round:auto_awq-4-asym",
    ],
    gptqmodel: ["4-asym", "4-sym", "8-asym", "4-mixed"],
    modelopt: [
        "FP8_DEFAULT",
        "FP8_2D_BLOCKWISE_WEIGHT_ONLY",
        "FP8_PER_CHANNEL_PER_TOKEN",
        "INT8_WEIGHT_ONLY",
    ],
    llama_cpp: ["q8_0+fuse-qkv", "bf16"],
}


@torch.inference_mode()
def logits_of(model):
    return torch.nn.Module.float(model).eval()(TOKENS, use_cache=False).logits


def main(name, root, pattern=""):
    tool = next(tool for tool in TOOLS if tool.__name__ == name)
    first, *others = TOOLS[tool]
    cases = [(kind, first) for kind in ARCHITECTURES] + [("qwen3_moe", s) for s in others]
    if tool is gptqmodel:  # Its file for Granite lacks every expert but the first.
        cases.remove(("granitemoe", first))
    for architecture, scheme in cases:
        folder = Path(root, "checkpoints", f"{name}-{architecture}-{scheme.replace(':', '_')}")
        if pattern not in folder.name or folder.exists():
            continue
        with tempfile.TemporaryDirectory(dir=root) as place:
            source, written = Path(place, "floats"), Path(place, "written")
            # Every 16-bit type holds the coarse values. ModelOpt breaks their ties in two ways.
            save_floats(architecture, source, 2**-24 if tool is modelopt else 2**-7)
            try:
                result = tool(source, written, scheme)
                logits = result if isinstance(result, torch.Tensor) else logits_of(result)
            except Exception:
                traceback.print_exc()
                print(f"{folder.name}: the tool failed, so there is nothing to check", flush=True)
                continue
            np.savez(written / "expected.npz", tokens=TOKENS, logits=logits)
            folder.parent.mkdir(exist_ok=True)
            written.rename(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
