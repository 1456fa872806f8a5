"""TRL's `SFTTrainer` on a packed model."""

import runpy
from pathlib import Path

import datasets
import peft
import pytest
import tokenizers
import transformers
import trl
from published import TOKENS, float_model, logit_error

from halmoe.transformers import from_pretrained


def write_model(folder, kind):
    model = float_model(kind, num_hidden_layers=1)
    model.save_pretrained(folder)
    words = {f"w{i}": i for i in range(model.config.vocab_size)}
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="w3"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="w2")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    tokenizer.save_pretrained(folder)


@pytest.mark.parametrize("has_adapter", [True, False])
def test_it_trains_the_default_load_and_resumes(has_adapter, tmp_path):
    write_model(tmp_path, "qwen3_moe")
    texts = [{"text": " ".join(f"w{token}" for token in row)} for row in TOKENS.tolist()]
    data = datasets.Dataset.from_list(texts)

    def train(checkpoint=None):
        transformers.set_seed(0)
        options = {"max_steps": 4, "save_steps": 2, "learning_rate": 3e-3, "use_cpu": True}
        trainer = trl.SFTTrainer(
            from_pretrained(tmp_path, quantize="q4_0"),
            trl.SFTConfig(tmp_path / "run", **options),
            train_dataset=data,
            eval_dataset=data,
            peft_config=peft.LoraConfig(target_modules="all-linear") if has_adapter else None,
        )
        before = trainer.evaluate()["eval_loss"]
        trainer.train(checkpoint)
        assert trainer.evaluate()["eval_loss"] < before - 0.05
        return trainer.model

    whole = train()
    on_experts = [p for name, p in whole.named_parameters() if "experts.lora_B" in name]
    assert [bool(factor.any()) for factor in on_experts] == [True] * has_adapter
    assert logit_error(train(str(tmp_path / "run/checkpoint-2")), whole) < 1e-4


def test_the_example_lowers_the_loss_and_saves_an_adapter(tmp_path, capsys):
    write_model(tmp_path, "granitemoe")
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/tune.py"))
    example["main"](["--model", str(tmp_path), "--output", str(tmp_path / "tuned"), "--steps=4"])
    words = capsys.readouterr().out.partition("loss on other sums:")[2].split()
    assert float(words[2]) < float(words[0])
    assert (tmp_path / "tuned/adapter_model.safetensors").exists()
