"""Checkpoints as their users have them: from real quantisers, uneven, stale or multimodal."""

import json
import warnings

import numpy as np
import pytest
import torch
import transformers
from published import (
    TOKENS,
    edit_config,
    edit_tensors,
    float_model,
    fp8,
    gptq,
    logit_error,
    logits,
    nvfp4,
    write_checkpoint,
)
from reference import relative_error
from safetensors.torch import load_file, save_file
from shared_data import each_of
from tiny_models import multimodal_model, tiny_model
from unrounded import from_pretrained

pytestmark = pytest.mark.filterwarnings("error:from_pretrained", "error:halmoe")


@pytest.mark.parametrize("folder", each_of("checkpoints/*"))
def test_what_a_real_quantiser_wrote(folder):
    warnings.filterwarnings("ignore", "from_pretrained: the model has no use for .*input_scale")
    expected, model = np.load(folder / "expected.npz"), from_pretrained(folder, dtype="float32")
    with torch.no_grad():
        actual = model(torch.from_numpy(expected["tokens"])).logits
    assert relative_error(actual, torch.from_numpy(expected["logits"]).double()) < 1e-4
    size = sum(path.stat().st_size for path in folder.glob("model*"))
    assert model.get_memory_footprint() < 1.6 * size


def assert_loads_at_its_bit_width(folder, eager, slack=1.35):
    model = from_pretrained(folder)
    assert logit_error(model, eager) < 1e-4
    assert model.get_memory_footprint() < slack * (folder / "model.safetensors").stat().st_size


@pytest.mark.parametrize("layout", ["gptq", "int4 with zeros"])
def test_a_short_last_group(layout, tmp_path):
    eager = write_checkpoint(
        tmp_path, layout, hidden_size=192, moe_intermediate_size=160, head_dim=64
    )
    assert_loads_at_its_bit_width(tmp_path, eager)


@pytest.mark.parametrize(("group", "bits"), [(32, 4), (128, 8)])
def test_experts_of_one_layer_may_differ(group, bits, tmp_path):
    eager = write_checkpoint(tmp_path, "gptq", {"0.mlp.experts.1.": gptq(group, True, bits)})
    dynamic = {r"+:.*0\.mlp\.experts\.1\..*": {"group_size": group, "bits": bits}}
    edit_config(tmp_path, lambda config: config["quantization_config"].update(dynamic=dynamic))
    assert_loads_at_its_bit_width(tmp_path, eager, slack=1.5)


def test_an_expert_in_floats_widens_its_layer_with_a_warning(tmp_path):
    eager = write_checkpoint(tmp_path, "gptq", {"0.mlp.experts.1.down": None})
    with pytest.warns(UserWarning, match=r"0\.mlp\.experts\.down_proj will be widened"):
        assert logit_error(from_pretrained(tmp_path), eager) < 1e-4


@pytest.mark.parametrize("algorithm", ["FP8", "NVFP4"])
def test_modelopts_stacked_experts(algorithm, tmp_path):
    eager = float_model("gpt_oss")
    stacks = {}
    for name, weight in eager.named_parameters():
        if name.endswith("_proj"):
            layout = nvfp4(True) if algorithm == "NVFP4" else fp8("weight_scale", (None, None), ())
            experts, columns, rows = weight.shape
            parts, values = layout(experts * rows, columns)
            weight.data = values.unflatten(0, (experts, rows)).mT.contiguous()
            for suffix, part in parts.items():
                part = part.unflatten(0, (experts, rows)).mT.contiguous() if part.ndim else part
                stacks[name if suffix == "weight" else f"{name}_{suffix}"] = part
    eager.save_pretrained(tmp_path)
    edit_tensors(tmp_path, lambda tensors: tensors.update(stacks))
    settings = {"quant_method": "modelopt", "quant_algo": algorithm}
    edit_config(tmp_path, lambda config: config.update(quantization_config=settings))
    assert_loads_at_its_bit_width(tmp_path, eager)


def test_gptqmodel_cuts_interleaved_experts_in_the_middle(tmp_path):
    eager, split = float_model("gpt_oss", num_hidden_layers=1), {}
    experts, prefix = eager.model.layers[0].mlp.experts, "model.layers.0.mlp.experts"
    matrices = [*experts.gate_up_proj.data.mT.chunk(2, 1), experts.down_proj.data.mT]
    biases = [*experts.gate_up_proj_bias.data.chunk(2, 1), experts.down_proj_bias.data]
    for part, stack, bias in zip(("gate", "up", "down"), matrices, biases, strict=True):
        for expert, matrix in enumerate(stack):
            parts, matrix[:] = gptq(128, True)(*matrix.shape)
            parts["bias"] = bias[expert].clone()
            split |= {f"{prefix}.{expert}.{part}_proj.{key}": t for key, t in parts.items()}
    eager.config.quantization_config = {"quant_method": "gptq", "bits": 4}
    eager.config.save_pretrained(tmp_path)
    others = {key: tensor for key, tensor in eager.state_dict().items() if prefix not in key}
    save_file(others | split, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="does not say which tool wrote it"):
        from_pretrained(tmp_path)
    meta = {"quantizer": ["gptqmodel:7.7.0"]}
    edit_config(tmp_path, lambda config: config["quantization_config"].update(meta=meta))
    assert logit_error(from_pretrained(tmp_path, dtype=torch.float32), eager) < 1e-4


def test_the_index_decides_between_two_copies(tmp_path):
    eager = float_model("mixtral")
    eager.save_pretrained(tmp_path, max_shard_size="2MB")
    name = "model.layers.1.input_layernorm.weight"
    home = json.loads((tmp_path / "model.safetensors.index.json").read_text())["weight_map"][name]
    for path in set(tmp_path.glob("*.safetensors")) - {tmp_path / home}:
        tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
        save_file(tensors | {name: torch.zeros(256)}, path)
    assert logit_error(from_pretrained(tmp_path), eager) < 1e-4


def test_the_configuration_may_name_the_file(tmp_path):
    eager = tiny_model("mixtral", "eager")
    eager.save_pretrained(tmp_path)
    save_file(load_file(tmp_path / "model.safetensors"), tmp_path / "tuned.safetensors")
    edit_tensors(tmp_path, lambda tensors: tensors["lm_head.weight"].neg_())
    edit_config(tmp_path, lambda config: config.update(transformers_weights="tuned.safetensors"))
    assert logit_error(from_pretrained(tmp_path), eager) < 1e-4
    edit_config(tmp_path, lambda config: config.update(transformers_weights="../a.safetensors"))
    with pytest.raises(ValueError, match="no file in the model's folder"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "options", [{}, {"dense": False}, {"pack": False, "disable_mmap": True}], ids=str
)
@pytest.mark.parametrize("kind", ["granitemoe", "gpt_oss"])
def test_a_model_outlives_its_file(kind, options, tmp_path):
    eager = tiny_model(kind, "eager", tie_word_embeddings=True)
    eager.save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, **options)
    # Reading a page that is gone would end the process, so the file keeps its length.
    with (path := tmp_path / "model.safetensors").open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert logit_error(model, eager) < 1e-4
    path.write_bytes(b"")
    assert logit_error(model, eager) < 1e-4


def test_a_routers_bias_keeps_its_precision(tmp_path):
    eager = tiny_model("minimax_m2", "eager")
    for layer in eager.model.layers:
        layer.mlp.gate.weight.data.zero_()
        layer.mlp.e_score_correction_bias.copy_(7 + torch.arange(8) / 1000)
    eager.save_pretrained(tmp_path)
    model, picks = from_pretrained(tmp_path, dtype=torch.bfloat16), []
    model.model.layers[0].mlp.experts.register_forward_pre_hook(lambda _, a: picks.append(a[1]))
    logits(model)
    assert picks[0].unique().tolist() == [6, 7]


@pytest.mark.parametrize("kind", ["mixtral", "granitemoe", "gpt_oss"])
def test_a_lone_expert(kind, tmp_path):
    eager = tiny_model(kind, "eager", num_experts_per_tok=1, num_local_experts=1)
    eager.save_pretrained(tmp_path)
    assert logit_error(from_pretrained(tmp_path), eager) < 1e-4


@pytest.mark.parametrize("kind", ["qwen3_vl_moe", "qwen3_5_moe"])
def test_a_multimodal_checkpoint_loads_whole(kind, tmp_path):
    eager = multimodal_model(kind)
    eager.save_pretrained(tmp_path)
    if kind == "qwen3_vl_moe":  # As it was published.
        edit_tensors(
            tmp_path,
            lambda ts: ts.update({k: t.mT.contiguous() for k, t in ts.items() if "experts" in k}),
        )
    model = from_pretrained(tmp_path)
    assert type(model) is type(eager)
    tokens = TOKENS[:1].index_fill(1, torch.tensor([3]), 2)
    inputs = {"pixel_values": torch.randn(4, 96), "image_grid_thw": torch.tensor([[1, 2, 2]])}
    inputs |= {"input_ids": tokens, "mm_token_type_ids": (tokens == 2).int()}
    with torch.no_grad():
        assert relative_error(model(**inputs).logits, eager(**inputs).logits.double()) < 1e-4


def test_llama_4_says_that_it_ignores_the_back_end():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "intermediate_size_mlp": 32}
    config = transformers.AutoConfig.for_model("llama4_text", num_hidden_layers=1, **sizes)
    with torch.device("meta"), pytest.warns(UserWarning, match="no effect on Llama4TextExperts"):
        transformers.AutoModelForCausalLM.from_config(config, experts_implementation="halmoe")
