"""PEFT's LoRA on a packed model, beside the same adapter on transformers' float model."""

import copy

import peft
import pytest
import torch
import transformers
from gguf_models import tiny_gguf, write_gguf
from published import TOKENS, float_model, logit_error, write_checkpoint
from reference import relative_error
from safetensors.torch import load_file, save_file
from tiny_models import multimodal_model
from unrounded import from_pretrained

from halmoe.transformers import prepare


def lora(**settings):
    defaults = {"r": 4, "target_modules": ["q_proj", "o_proj"], "init_lora_weights": False}
    return peft.LoraConfig(**(defaults | settings))


def adapted(model, **settings):
    torch.manual_seed(1)
    return peft.get_peft_model(model, lora(**settings))


@pytest.mark.parametrize(
    ("layout", "pack"), [("fp8 blocks", True), ("mxfp4 of gpt-oss", True), ("int4 rows", False)]
)
def test_lora_trains_and_saves_as_on_the_float_model(layout, pack, tmp_path):
    eager = write_checkpoint(tmp_path, layout)
    models = adapted(from_pretrained(tmp_path, pack=pack)), adapted(copy.deepcopy(eager))
    trained = [[p for p in model.parameters() if p.requires_grad] for model in models]
    for model, parameters in zip(models, trained, strict=True):
        model(TOKENS, labels=TOKENS).loss.backward()
        torch.optim.SGD(parameters, lr=0.1).step()
    assert len(trained[0]) == 8
    for ours, expected in zip(*trained, strict=True):
        assert relative_error(ours.grad, expected.grad.double()) < 1e-4

    models[0].save_pretrained(tmp_path / "adapter")
    for loaded in (
        peft.PeftModel.from_pretrained(eager, tmp_path / "adapter"),
        peft.PeftModel.from_pretrained(from_pretrained(tmp_path), tmp_path / "adapter"),
        from_pretrained(tmp_path / "adapter"),
    ):
        assert logit_error(loaded, models[1]) < 1e-4


def test_transformers_own_adapter_methods_work(tmp_path):
    eager = write_checkpoint(tmp_path, "awq")
    model = from_pretrained(tmp_path)
    model.add_adapter(lora())
    assert logit_error(model, eager) > 1e-2
    model.save_pretrained(tmp_path / "adapter")
    eager.load_adapter(str(tmp_path / "adapter"))
    assert logit_error(model, eager) < 1e-4


def test_prepare_leaves_an_adapters_own_layers_alone():
    eager = adapted(float_model("mixtral"))
    model = prepare(copy.deepcopy(eager), dense=True)
    assert model.get_nb_trainable_parameters()[0] == eager.get_nb_trainable_parameters()[0]
    assert logit_error(model, eager) < 1e-4


def test_what_would_widen_the_experts_is_refused(tmp_path):
    write_checkpoint(tmp_path, "mxfp4 of gpt-oss")
    with pytest.raises(RuntimeError, match="modules_to_save"):
        adapted(from_pretrained(tmp_path), modules_to_save=["mlp"])
    with pytest.raises(RuntimeError, match="no adapter but LoRA on their matrices"):
        adapted(from_pretrained(tmp_path), target_parameters=["experts.down_proj_bias"])
    with pytest.raises(TypeError, match="cannot be pickled"):
        torch.save(adapted(from_pretrained(tmp_path)).state_dict(), tmp_path / "state.pt")


@pytest.mark.parametrize(
    "settings",
    [
        {"modules_to_save": ["lm_head"]},
        {"target_modules": ["q_proj", "lm_head"]},
        {"trainable_token_indices": [5, 6]},
        {"use_dora": True},
        {},
    ],
)
def test_an_adapter_that_also_saved_the_head_is_applied_whole(settings, tmp_path):
    eager = write_checkpoint(tmp_path, "int4 rows")
    eager.lm_head.weight.data.neg_()
    expected = adapted(eager, **settings)
    expected.save_pretrained(tmp_path / "adapter", save_embedding_layers=True)
    for loaded in (
        peft.PeftModel.from_pretrained(from_pretrained(tmp_path), tmp_path / "adapter"),
        from_pretrained(tmp_path / "adapter"),
    ):
        assert logit_error(loaded, expected) < 1e-4


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"trainable_token_indices": [5, 100]},
    ],
)
def test_an_adapter_brings_the_tokens_that_were_added_for_it(settings, is_tied, tmp_path):
    eager = write_checkpoint(tmp_path, "int4 rows", tie_word_embeddings=is_tied)
    eager.resize_token_embeddings(107, mean_resizing=False)
    expected = adapted(eager, **settings)
    expected.save_pretrained(tmp_path / "adapter")
    assert logit_error(from_pretrained(tmp_path / "adapter"), expected) < 1e-4


def test_added_tokens_need_the_head_too(tmp_path):
    eager = write_checkpoint(tmp_path, "int4 rows")
    eager.resize_token_embeddings(107, mean_resizing=False)
    adapted(eager).save_pretrained(tmp_path / "adapter")
    path = tmp_path / "adapter/adapter_model.safetensors"
    save_file({key: t.clone() for key, t in load_file(path).items() if "lm_head" not in key}, path)
    with pytest.raises(RuntimeError, match="size mismatch"):
        from_pretrained(tmp_path / "adapter")


@pytest.mark.parametrize("source", ["gguf", "floats"])
@pytest.mark.parametrize(
    "settings",
    [
        {"trainable_token_indices": [5, 6]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    ],
)
def test_an_adapter_on_the_embedding_reaches_a_tied_head_that_is_packed(settings, source, tmp_path):
    eager, metadata, tensors = tiny_gguf("granitemoe")
    if source == "gguf":
        write_gguf(tmp_path / "tiny.gguf", "granitemoe", metadata, tensors)
        model = from_pretrained(tmp_path)
    else:  # The values are in this format already.
        model = prepare(copy.deepcopy(eager), "q8_0", dense=True)
    model, expected = adapted(model, **settings), adapted(eager, **settings)
    for name, parameter in expected.named_parameters():
        if "trainable_tokens_delta" in name:  # These rows start as they were.
            parameter.data.neg_()
    expected.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    model.load_adapter(tmp_path / "adapter", "default")
    assert logit_error(model, expected) < 1e-4


def test_an_adapter_that_cannot_be_applied_whole_is_refused(tmp_path):
    adapted(write_checkpoint(tmp_path, "int4 rows")).save_pretrained(tmp_path / "adapter")
    path = tmp_path / "adapter/adapter_model.safetensors"
    extra = {"base_model.model.score.weight": torch.ones(2)}
    save_file({name: t.clone() for name, t in load_file(path).items()} | extra, path)
    with pytest.raises(ValueError, match=r"no place for the adapter's score\.weight"):
        from_pretrained(tmp_path / "adapter")
    lora().save_pretrained(tmp_path / "adapter")
    with pytest.raises(ValueError, match=r"is None in adapter_config\.json"):
        from_pretrained(tmp_path / "adapter")


def test_an_adapter_takes_a_gguf_file_for_its_base(tmp_path):
    eager, metadata, tensors = tiny_gguf("qwen3moe")
    write_gguf(tmp_path / "tiny.gguf", "qwen3moe", metadata, tensors)
    expected = adapted(eager)
    expected.save_pretrained(tmp_path / "adapter")
    model = from_pretrained(tmp_path / "adapter", gguf_file=tmp_path / "tiny.gguf")
    assert logit_error(model, expected) < 1e-4
    adapted(from_pretrained(tmp_path / "tiny.gguf")).save_pretrained(tmp_path / "adapter")
    assert logit_error(from_pretrained(tmp_path / "adapter"), expected) < 1e-4


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["q_proj"]},
        {"target_modules": r".*language_model.*\.q_proj"},
        {"target_modules": r".*language_model.*\.(q|gate|up|down)_proj|lm_head"},
        {"alpha_pattern": {r"language_model\..*q_proj": 64}},
    ],
)
def test_an_adapter_moves_between_the_multimodal_and_the_text_class(settings, tmp_path):
    whole, text = tmp_path / "whole", tmp_path / "text"
    multimodal_model("qwen3_5_moe").save_pretrained(whole)
    transformers.AutoModelForCausalLM.from_pretrained(whole).save_pretrained(text)
    eager = transformers.AutoModelForImageTextToText.from_pretrained(whole)
    expected = adapted(eager, **settings)
    expected.save_pretrained(tmp_path / "adapter")
    loaded = peft.PeftModel.from_pretrained(from_pretrained(whole), tmp_path / "adapter")
    assert logit_error(loaded, expected) < 1e-4

    expected.peft_config["default"].base_model_name_or_path = str(text)
    expected.save_pretrained(tmp_path / "adapter")
    on_text = from_pretrained(tmp_path / "adapter")
    assert logit_error(on_text, expected) < 1e-4
    on_text.save_pretrained(tmp_path / "of_text")
    for base, adapter in ((text, "adapter"), (whole, "of_text")):
        loaded = peft.PeftModel.from_pretrained(from_pretrained(base), tmp_path / adapter)
        assert logit_error(loaded, expected) < 1e-4


def test_trainer_runs_qlora_with_checkpointing(tmp_path):
    write_checkpoint(tmp_path, "int4 rows")
    model = adapted(from_pretrained(tmp_path), init_lora_weights=True)
    before = model(TOKENS, labels=TOKENS).loss.item()
    arguments = transformers.TrainingArguments(
        tmp_path / "run", max_steps=3, learning_rate=3e-3, gradient_checkpointing=True, use_cpu=True
    )
    data = [{"input_ids": row, "labels": row} for row in TOKENS]
    transformers.Trainer(model, arguments, train_dataset=data).train()
    assert model.eval()(TOKENS, labels=TOKENS).loss.item() < before
    assert (tmp_path / "run/checkpoint-3/adapter_model.safetensors").exists()
