"""Runs what a user would: the code in the README and the docs, and the examples."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import tokenizers
import transformers
from tiny_models import tiny_model

import halmoe

ROOT = Path(__file__).parents[2]
PRETRAINED = "ibm-granite/granite-3.1-1b-a400m-instruct"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A tiny random model, in place of the pretrained one."""
    path = tmp_path_factory.mktemp("checkpoint")
    tiny_model("granitemoe", intermediate_size=32).save_pretrained(path)
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(99)}, unk_token="w3")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words))
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(path)
    return str(path)


@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/api.md", "docs/loading.md", "docs/quantized.md", "docs/transformers.md"],
)
def test_the_code_of_a_page_runs(page, checkpoint):
    blocks = re.findall(r"^```python\n(.*?)^```$", (ROOT / page).read_text(), re.S | re.M)
    assert blocks
    exec("".join(blocks).replace(PRETRAINED, checkpoint), {})


@pytest.mark.parametrize("options", [[], ["--prepare"]])
def test_generate_agrees_with_eager(options, checkpoint, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--model", checkpoint, "--tokens=8", "--check", *options])
    runpy.run_path(str(ROOT / "examples/generate.py"), run_name="__main__")
    assert "greedy tokens are eager's" in capsys.readouterr().out


def test_the_self_check_passes_and_can_fail(monkeypatch, capsys):
    runpy.run_module("halmoe", run_name="__main__")
    printed = capsys.readouterr().out
    for fact in (
        halmoe.__version__,
        halmoe.isa(),
        f"threads: {halmoe.get_num_threads()}",
        "passed",
    ):
        assert fact in printed
    monkeypatch.setattr(halmoe, "moe", lambda x, *others: x)
    with pytest.raises(SystemExit, match="FAILED"):
        runpy.run_module("halmoe", run_name="__main__")


def test_every_public_name_has_a_docstring_and_is_in_the_docs():
    docs = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    for name in halmoe.__all__:
        assert getattr(halmoe, name).__doc__, name
        assert name in docs
