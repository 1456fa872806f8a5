"""What `from_pretrained` cannot read right, it refuses, and names the tensor or the setting."""

import re

import pytest
import torch
import transformers
from published import edit_config, edit_tensors, float_model, logit_error, write_checkpoint
from tiny_models import batch, experts_in
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from halmoe.transformers import from_pretrained

EXPERT = "model.layers.0.mlp.experts.3.up_proj"
QUERY = "model.layers.0.self_attn.q_proj"
STACK = "model.layers.0.mlp.experts.down_proj"


def write(folder, layout):
    write_checkpoint(folder, layout, num_hidden_layers=1)


def halved(tensor):
    return tensor[..., : tensor.shape[-1] // 2].clone()


@pytest.mark.parametrize(
    ("layout", "name", "spoil"),
    [
        ("fp8 blocks", f"{EXPERT}.weight_scale_inv", None),
        ("fp8 blocks", f"{QUERY}.weight_scale_inv", halved),
        ("fp8 blocks", f"{QUERY}.weight", lambda tensor: tensor.float().to(torch.float8_e5m2)),
        ("fp8 blocks", "model.norm.weight", None),
        ("fp8 blocks", "model.norm.weight", halved),
        ("fp8 rows", f"{EXPERT}.weight_scale", lambda tensor: tensor[1:]),
        ("mxfp4 of gpt-oss", f"{STACK}_scales", None),
        ("mxfp4 of gpt-oss", f"{STACK}_scales", halved),
        ("mxfp4 of gpt-oss", f"{STACK}_scales", torch.Tensor.float),
        ("nvfp4 ModelOpt", f"{EXPERT}.weight_scale_2", None),
        ("nvfp4 compressed", f"{EXPERT}.weight_global_scale", None),
        ("nvfp4 compressed", f"{EXPERT}.weight_scale", halved),
        ("int4", f"{EXPERT}.weight_scale", halved),
        ("int4", f"{EXPERT}.weight_shape", lambda tensor: tensor // 2),
        ("int4 with zeros", f"{EXPERT}.weight_zero_point", None),
        ("gptq", f"{EXPERT}.g_idx", lambda tensor: tensor.flip(0)),
        ("gptq", f"{EXPERT}.qzeros", None),
        ("awq", f"{QUERY}.scales", lambda tensor: tensor[::2].clone()),
    ],
)
def test_a_missing_or_wrong_tensor(layout, name, spoil, tmp_path):
    def edit(tensors):
        tensor = tensors.pop(name)
        if spoil is not None:
            tensors[name] = spoil(tensor)

    write(tmp_path, layout)
    edit_tensors(tmp_path, edit)
    with pytest.raises(ValueError, match=f"from_pretrained: .*{re.escape(name)}"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("layout", "settings", "text"),
    [
        ("gptq", {"quant_method": "hqq"}, "quant_method is 'hqq'"),
        ("gptq", {"bits": 3}, "bits is 3"),
        ("gptq", {"sym": True}, "qzeros does not decode to 8"),
        ("gptq", {"adapter": {"name": "lora"}}, "setting adapter"),
        (
            "gptq",
            {"quant_method": "auto-round", "rotation_config": {"size": 32}},
            "rotation_config",
        ),
        (
            "gptq",
            {"quant_method": "auto-round", "packing_format": "mlx"},
            "packing_format is 'mlx'",
        ),
        ("gptq", {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        ("gptq", {"group_size": 0}, "group_size has the size 0"),
        ("gptq", None, "qweight is quantised, but quant_method is None"),
        ("awq", {"version": "gemv"}, "version is 'gemv'"),
        ("fp8 blocks", {"weight_block_size": [64, 64]}, "weight_scale_inv has the shape"),
        ("fp8 blocks", {"weight_block_size": 128}, "weight_block_size is 128"),
        ("fp8 blocks", None, "weight is FP8"),
        ("nvfp4 ModelOpt", {"quant_algo": "INT4_AWQ"}, "quant_algo is 'INT4_AWQ'"),
        ("int4", {"format": "marlin-24"}, "format is 'marlin-24'"),
        ("int4", {"config_groups": {"a": {"weights": {"num_bits": 2}}}}, "num_bits is 2"),
        ("int4", {"transform_config": {"config_groups": {"R1": {}}}}, "transform_config"),
    ],
)
def test_a_setting_that_changes_the_tensors_meaning(layout, settings, text, tmp_path):
    def edit(config):
        config["quantization_config"] = settings and config["quantization_config"] | settings

    write(tmp_path, layout)
    edit_config(tmp_path, edit)
    with pytest.raises(ValueError, match=text):
        from_pretrained(tmp_path)


def test_a_missing_expert(tmp_path):
    write(tmp_path, "awq")
    names = [f"{EXPERT}.{part}" for part in ("qweight", "qzeros", "scales")]
    edit_tensors(tmp_path, lambda tensors: [tensors.pop(name) for name in names])
    with pytest.raises(ValueError, match=r"lacks the up projection of expert 3 for model\.layers"):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("name", "value", "is_needed"),
    [
        (f"{QUERY}.pre_quant_scale", 1.0, True),
        (f"{EXPERT}.bias", 1.0, True),
        (f"{EXPERT}.bias", 0.0, False),
        ("mtp.norm.weight", 1.0, False),
    ],
)
def test_an_unused_tensor_is_never_silent(name, value, is_needed, tmp_path):
    write(tmp_path, "gptq")
    edit_tensors(tmp_path, lambda tensors: tensors.update({name: torch.full((128,), value)}))
    reported, kind = (pytest.raises, ValueError) if is_needed else (pytest.warns, UserWarning)
    with reported(kind, match=re.escape(name)):
        from_pretrained(tmp_path)


def test_a_truncated_or_absent_file(tmp_path):
    float_model("mixtral").save_pretrained(tmp_path, max_shard_size="4MB")
    last = sorted(tmp_path.glob("*.safetensors"))[-1]
    last.write_bytes(last.read_bytes()[:-100])
    with pytest.raises(ValueError, match=f"{last.name} is truncated"):
        from_pretrained(tmp_path)
    last.unlink()
    with pytest.raises(FileNotFoundError, match=f"has no file {last.name}"):
        from_pretrained(tmp_path)
    (tmp_path / "model.safetensors.index.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors"):
        from_pretrained(tmp_path)


def test_a_file_of_another_kind_is_not_called_damaged(tmp_path):
    eager = float_model("mixtral", num_hidden_layers=1)
    eager.config.save_pretrained(tmp_path)
    path = tmp_path / "pytorch_model.bin"
    torch.save(eager.state_dict(), path, _use_new_zipfile_serialization=False)
    with pytest.raises(ValueError, match="older format"):
        from_pretrained(tmp_path)
    assert logit_error(from_pretrained(tmp_path, weights_only=False), eager) < 1e-4
    for name in ("pytorch_model.bin", "model.safetensors", "model.gguf"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
        with pytest.raises(ValueError, match=f"{name} is a Git LFS pointer"):
            from_pretrained(tmp_path / name if name.endswith("gguf") else tmp_path)


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"quantize": "q9"}, "quantize is 'q9'"),
        ({"quantize": {"up": "q8_0"}}, "has the key 'up'"),
        ({"quantize": {"down": "q9"}}, r"quantize\['down'\] is 'q9'"),
        ({"quantize": {"dense": "q8_0"}, "dense": False}, "needs dense=True"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000"),
        ({"tp_size": 2}, "does not take tp_size"),
        ({"precision": "int4"}, "precision is 'int4'"),
        ({"dtype": torch.float64}, "dtype is torch.float64"),
        ({"device_map": {"lm_head": "disk"}}, "must name the CPU or one CUDA device"),
        ({"device_map": "cuda:99"}, "no such device"),
        ({"experts_implementation": "eager"}, "must be 'halmoe'"),
        ({"quantization_config": {"quant_method": "fp8"}}, "does not take quantization_config"),
    ],
)
def test_a_bad_option(options, text, tmp_path):
    float_model("mixtral", num_hidden_layers=1).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"from_pretrained: .*{text}"):
        from_pretrained(tmp_path, **options)


def test_the_back_end_alone_points_to_from_pretrained(tmp_path, monkeypatch):
    def load():
        with pytest.warns(UserWarning, match=advice):
            return transformers.AutoModelForCausalLM.from_pretrained(
                tmp_path, experts_implementation="halmoe"
            )

    advice = r"Load it with halmoe\.transformers\.from_pretrained"
    write(tmp_path, "fp8 blocks")
    load()
    # This is the check that has transformers widen FP8 where there is no device.
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
    with pytest.raises(ValueError, match=advice):
        experts_in(load())[0](*batch(1))
