"""Adapters on a packed model's experts, beside PEFT's on the float model of the same values."""

import copy

import peft
import pytest
import torch
import transformers
from gguf_models import tiny_gguf, write_gguf
from published import TOKENS, logit_error, write_checkpoint
from reference import relative_error

import halmoe
from halmoe.transformers import from_pretrained, merge_and_unload
from halmoe.transformers._saving.checkpoint import save_pretrained

EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
ON_EXPERTS = {"target_modules": ["q_proj"], "target_parameters": EXPERTS}
SEVEN = [f"{part}_proj" for part in ("q", "k", "v", "o", "gate", "up", "down")]


def write(folder, source):
    if source not in ("granitemoe", "gpt-oss"):
        return write_checkpoint(folder, source)
    eager, metadata, tensors = tiny_gguf(source)
    write_gguf(folder / "tiny.gguf", source, metadata, tensors)
    return eager


def load(folder, **options):
    return from_pretrained(folder, dtype=torch.float32, **options)


def lora(**settings):
    return peft.LoraConfig(**{"r": 4, "init_lora_weights": False} | settings)


def adapted(model, **settings):
    torch.manual_seed(1)
    return peft.get_peft_model(model, lora(**settings))


def trained(model):
    return {name: p for name, p in model.named_parameters() if p.requires_grad}


@pytest.mark.parametrize(
    ("source", "settings", "pack"),
    [
        ("gptq", {"target_modules": "all-linear"}, True),
        ("fp8 blocks", {"target_modules": SEVEN, "modules_to_save": ["lm_head"]}, False),
        ("int4 rows", {"target_modules": "all-linear"}, True),
        ("fp8 blocks", {"target_modules": r".*\.(q|gate|up|down)_proj"}, True),
        ("int4 rows", {"target_modules": r".*\.(w1|w2|w3)"}, True),
        ("granitemoe", ON_EXPERTS | {"target_modules": ["lm_head"]}, True),
        ("mxfp4 of gpt-oss", ON_EXPERTS, True),
        ("gpt-oss", ON_EXPERTS, True),
        ("nvfp4 ungated", {"target_parameters": ["experts.up_proj"], "target_modules": []}, True),
    ],
)
def test_logits_and_gradients_are_pefts_and_adapters_move_both_ways(
    source, settings, pack, tmp_path
):
    eager = write(tmp_path, source)
    expected = adapted(copy.deepcopy(eager), **settings)
    model = adapted(load(tmp_path, pack=pack), **settings)
    assert trained(model).keys() == trained(expected).keys()
    assert any(".experts." in name for name in trained(model))
    assert logit_error(model, expected) < 1e-4 < logit_error(model, eager)
    for each in (model, expected):
        each(TOKENS, labels=TOKENS, use_cache=False).loss.backward()
    for name, parameter in trained(model).items():
        assert relative_error(parameter.grad, trained(expected)[name].grad.double()) < 1e-4, name
    with model.disable_adapter():
        assert logit_error(model, eager) < 1e-4

    model.save_pretrained(tmp_path / "ours")
    expected.save_pretrained(tmp_path / "theirs")
    assert logit_error(peft.PeftModel.from_pretrained(eager, tmp_path / "ours"), expected) < 1e-4
    loaded = peft.PeftModel.from_pretrained(load(tmp_path), tmp_path / "theirs")
    assert logit_error(loaded, expected) < 1e-4
    assert logit_error(load(tmp_path / "ours"), expected) < 1e-4


def test_several_adapters(tmp_path):
    models = [write(tmp_path, "gptq"), load(tmp_path)]
    models = [adapted(model, **ON_EXPERTS) for model in models]
    for model in models:
        torch.manual_seed(2)
        model.add_adapter("other", lora(**ON_EXPERTS, r=2))
    for active in (["other"], ["default", "other"]):
        for model in models:
            model.base_model.set_adapter(active)
        assert logit_error(models[1], models[0]) < 1e-4


@pytest.mark.parametrize("quantize", [None, "q8_0"])
@pytest.mark.parametrize("pack", [True, False])
def test_merging_rounds_to_the_layers_format_or_to_another(quantize, pack, tmp_path):
    eager = write(tmp_path, "mxfp4 of gpt-oss")
    model = adapted(load(tmp_path, pack=pack), **ON_EXPERTS)
    before = copy.deepcopy(model)
    with pytest.warns(UserWarning, match="merging rounds"):
        model.merge_adapter()
    model.unmerge_adapter()
    assert logit_error(model, before) < 1e-6

    with pytest.warns(UserWarning, match=f"from mxfp4 to {quantize or 'mxfp4'}"):
        merged = merge_and_unload(model, {"gate_up": quantize, "down": quantize})
    expected = adapted(eager, **ON_EXPERTS).merge_and_unload()
    for name, weight in expected.named_parameters():
        if name.endswith("_proj"):
            weight.data = halmoe.quantize(weight.data.mT, quantize or "mxfp4").dequantize().mT
    assert logit_error(merged, expected) < 2e-3  # A sum in another order may round the other way.
    merged.save_pretrained(tmp_path / "merged")
    assert logit_error(load(tmp_path / "merged"), merged) < 1e-6


@pytest.mark.parametrize(
    ("has_adapter", "shard_size"), [(True, "5GB"), (False, "5GB"), (False, "400KB")]
)
def test_trainer_resumes(has_adapter, shard_size, tmp_path, monkeypatch):
    write(tmp_path, "int4 rows")
    monkeypatch.setitem(save_pretrained.__kwdefaults__, "max_shard_size", shard_size)

    def train(checkpoint=None):
        model = load(tmp_path)
        if has_adapter:
            model = adapted(model, target_modules="all-linear", init_lora_weights=True)
        before = model(TOKENS, labels=TOKENS).loss.item()
        options = {"max_steps": 4, "save_steps": 2, "learning_rate": 3e-3, "use_cpu": True}
        arguments = transformers.TrainingArguments(
            tmp_path / "run", gradient_checkpointing=True, **options
        )
        data = [{"input_ids": row, "labels": row} for row in TOKENS]
        transformers.Trainer(model, arguments, train_dataset=data).train(checkpoint)
        assert model.eval()(TOKENS, labels=TOKENS).loss.item() < before
        return model

    whole = train()
    index = tmp_path / "run/checkpoint-2/model.safetensors.index.json"
    assert index.exists() == (shard_size == "400KB")
    resumed = train(str(tmp_path / "run/checkpoint-2"))
    assert logit_error(resumed, whole) < 1e-4
    assert resumed.get_memory_footprint() == whole.get_memory_footprint()
