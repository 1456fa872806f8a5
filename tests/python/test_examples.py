"""Runs what a user would: the code in the README and the docs, and the examples."""

import re
import runpy
import sys
from collections import Counter
from pathlib import Path

import pytest
import tokenizers
import transformers
from tiny_models import tiny_model

import halmoe

ROOT = Path(__file__).parents[2]
PRETRAINED = "ibm-granite/granite-3.1-1b-a400m-instruct"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def name_of(page):
    return str(page.relative_to(ROOT))


def code_of(page):
    """Its `python` blocks. One that needs more than the tests have is marked `py` instead."""
    return "".join(re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.S | re.M))


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.S | re.M)


def anchors_of(page):
    """As GitHub makes them of the headings: a repeated one gets -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    counts = Counter(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


def broken_links(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page)))
    return [link for link in links if "://" not in link and not resolves(link)]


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


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=name_of)
def test_the_code_of_a_page_runs(page, checkpoint):
    exec(code_of(page).replace(PRETRAINED, checkpoint), {})


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_links_of_a_page_resolve(page):
    assert broken_links(page) == []


def test_a_missing_file_or_anchor_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# C++\n```sh\n# comment\n```\n[a](page.md#c) [b](#comment) ![c](gone.svg)\n")
    assert broken_links(page) == ["#comment", "gone.svg"]


@pytest.mark.parametrize("options", [[], ["--prepare"]])
def test_generate_agrees_with_eager(options, checkpoint, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--model", checkpoint, "--tokens=8", "--check", *options])
    runpy.run_path(str(ROOT / "examples/generate.py"), run_name="__main__")
    assert "greedy tokens are eager's" in capsys.readouterr().out


def test_the_self_check_passes_and_can_fail(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["halmoe"])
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
