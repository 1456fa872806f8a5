"""`save_pretrained` writes a whole checkpoint that others read, or nothing."""

import json

import peft
import pytest
import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig
from gguf_models import tiny_gguf, write_gguf
from published import LAYOUTS, float_model, logit_error, write_checkpoint
from reference import relative_error
from safetensors.torch import load_file
from tiny_models import MODELS, multimodal_model, tiny_model

from halmoe.transformers import from_pretrained, prepare

pytestmark = pytest.mark.filterwarnings("error:from_pretrained")


def load(folder, **options):
    return from_pretrained(folder, dtype=torch.float32, **options)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def decoded_by_compressed_tensors(folder):
    """The weight of each quantised layer."""
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    groups = QuantizationConfig.model_validate(settings).config_groups.values()
    tensors, weights = load_file(folder / "model.safetensors"), {}
    for layer in [
        key.removesuffix(".weight_scale") for key in tensors if key.endswith("weight_scale")
    ]:
        (scheme,) = [group for group in groups if {layer, "Linear"} & set(group.targets)]
        own = {
            k.removeprefix(f"{layer}."): t for k, t in tensors.items() if k.startswith(f"{layer}.")
        }
        if own["weight_scale"].itemsize == 2:  # It computes in the type of the scales.
            own["weight_scale"] = own["weight_scale"].float()
        reader = BaseCompressor.get_value_from_registry(
            getattr(scheme.format, "value", scheme.format)
        )
        weights[f"{layer}.weight"] = reader.decompress(own, scheme)["weight"]
    return weights


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_saved_over_itself_and_compressed_tensors_reads_it(layout, tmp_path):
    eager = write_checkpoint(
        tmp_path, layout, **{"nvfp4 ungated": {}}.get(layout, {"num_hidden_layers": 1})
    )
    size = (tmp_path / "model.safetensors").stat().st_size
    load(tmp_path, pack=layout != "fp8 blocks").save_pretrained(tmp_path)
    assert logit_error(load(tmp_path), eager) < 1e-4
    assert (tmp_path / "model.safetensors").stat().st_size < 1.1 * size
    if layout == "mxfp4 of gpt-oss":
        assert "model.layers.0.mlp.experts.down_proj_blocks" in load_file(
            tmp_path / "model.safetensors"
        )
        return
    eager.save_pretrained(tmp_path / "floats")
    floats, weights = (
        load_file(tmp_path / "floats/model.safetensors"),
        decoded_by_compressed_tensors(tmp_path),
    )
    assert sum("experts" in name for name in weights) >= 16
    for name, weight in weights.items():  # It gives 4-bit floats in bfloat16.
        tolerance = 1e-6 if weight.dtype == torch.float32 else 2**-7
        assert relative_error(weight, floats[name].double()) < tolerance, name


@pytest.mark.parametrize("kind", [*MODELS, "qwen3_vl_moe", "qwen3_5_moe"])
def test_transformers_reads_a_model_in_floats(kind, tmp_path):
    eager = tiny_model(kind, "eager") if kind in MODELS else multimodal_model(kind)
    eager.save_pretrained(tmp_path)
    load(tmp_path).save_pretrained(tmp_path, max_shard_size="100KB")
    assert not (tmp_path / "model.safetensors").exists()
    assert logit_error(type(eager).from_pretrained(tmp_path), eager) < 1e-5


@pytest.mark.parametrize(
    "quantize", ["q4_0", "fp8", {"gate_up": "mxfp4", "dense": "q8_0"}], ids=str
)
@pytest.mark.parametrize("kind", ["granitemoe", "gpt_oss", "qwen3_moe"])
def test_quantize_need_run_only_once(kind, quantize, tmp_path):
    eager = float_model(kind, tie_word_embeddings=True, num_hidden_layers=1)
    model = prepare(eager, quantize, dense=True)
    model.save_pretrained(tmp_path)
    assert logit_error(load(tmp_path), model) < 1e-5
    assert decoded_by_compressed_tensors(tmp_path)


@pytest.mark.parametrize("architecture", ["granitemoe", "gpt-oss"])
def test_a_gguf_file_of_flat_formats(architecture, tmp_path):
    eager, metadata, tensors = tiny_gguf(architecture, {"up_exps": "Q4_0"})
    write_gguf(tmp_path / "tiny.gguf", architecture, metadata, tensors)
    load(tmp_path).save_pretrained(tmp_path / "saved")
    assert logit_error(load(tmp_path / "saved"), eager) < 1e-4


def test_a_save_that_is_refused_or_fails_leaves_the_folder_whole(tmp_path, monkeypatch):
    write_checkpoint(tmp_path, "fp8 blocks")
    before = contents(tmp_path)
    with pytest.raises(RuntimeError, match=r"no published .* holds q4_k.* PEFT adapter"):
        load(tmp_path, quantize={"gate_up": "q4_k"}).save_pretrained(tmp_path)
    base = peft.get_peft_model(
        load(tmp_path), peft.LoraConfig(target_modules=["q_proj"])
    ).get_base_model()
    for part in (base, base.model):
        with pytest.raises(RuntimeError, match="adapter that is not merged"):
            part.save_pretrained(tmp_path)

    def interrupt(*unused):
        raise KeyboardInterrupt

    monkeypatch.setattr(transformers.GenerationConfig, "save_pretrained", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load(tmp_path).save_pretrained(tmp_path)
    assert contents(tmp_path) == before


def test_other_frozen_weights_are_refused_before_anything_is_loaded(tmp_path):
    eager = write_checkpoint(tmp_path, "int4 rows")
    model = load(tmp_path)
    model.save_pretrained(tmp_path)
    state = {name: t.flip(0) for name, t in load_file(tmp_path / "model.safetensors").items()}
    with pytest.raises(RuntimeError, match="new ones cannot be loaded"):
        model.load_state_dict(state, strict=False)
    assert logit_error(model, eager) < 1e-4
