"""`from_pretrained` and the chat on GGUF files. The expected values are the gguf package's."""

import io
import re
import runpy
import sys
import warnings

import pytest
import torch
import transformers
from gguf_models import ARCHITECTURES, VOCABULARY, tiny_gguf, write_gguf
from gradient_checks import example
from published import logit_error
from reference import relative_error
from unrounded import from_pretrained

pytestmark = pytest.mark.filterwarnings("error:from_pretrained")


def written(folder, architecture, **options):
    eager, metadata, tensors = tiny_gguf(architecture, **options)
    write_gguf(folder / "tiny.gguf", architecture, metadata, tensors)
    return eager


def load(folder, **options):
    return from_pretrained(folder, gguf_file="tiny.gguf", **options)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_architecture_gives_eagers_logits_at_its_own_bit_width(architecture, tmp_path):
    formats = {"gate_exps": "Q4_K", "up_exps": "MXFP4", "down_exps": "Q5_0", "attn_k": "Q4_0"}
    eager = written(tmp_path, architecture, formats=formats)
    model = load(tmp_path)
    assert type(model) is type(eager)
    assert logit_error(model, eager) < 1e-4
    assert model.get_memory_footprint() < 1.25 * (tmp_path / "tiny.gguf").stat().st_size
    assert logit_error(load(tmp_path, dense=False), eager) < 1e-4


def test_pack_false_says_what_it_had_to_convert(tmp_path):
    eager = written(tmp_path, "gpt-oss")
    assert logit_error(load(tmp_path, pack=False), eager) < 1e-4
    eager = written(tmp_path, "granitemoe")
    with pytest.warns(UserWarning, match=r"pack=False .* reordered attention rows \(0.20 MiB\)"):
        assert logit_error(load(tmp_path, pack=False), eager) < 1e-4


@pytest.mark.parametrize("format", ["F32", "F16", "BF16"])
def test_a_float_file_has_its_own_dtype_and_takes_edits(format, tmp_path):
    eager = written(tmp_path, "granitemoe", formats={"": format})
    dtypes = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
    assert load(tmp_path).dtype == dtypes[format]
    model = load(tmp_path, dtype=torch.float32)
    for each in (model, eager):
        each.get_input_embeddings().weight.data[::2] *= 2
    assert logit_error(model, eager) < 1e-4


@pytest.mark.parametrize("pack", [True, False])
def test_a_split_file_with_gate_and_up_merged(pack, tmp_path):
    eager, metadata, tensors = tiny_gguf("qwen3moe", is_merged=True)
    write_gguf(tmp_path / "tiny.gguf", "qwen3moe", metadata, tensors, split_max_tensors=9)
    first, *_, last = sorted(path.name for path in tmp_path.iterdir())
    assert logit_error(from_pretrained(tmp_path, gguf_file=first, pack=pack), eager) < 1e-4
    (tmp_path / last).unlink()
    with pytest.raises(FileNotFoundError, match=last):
        from_pretrained(tmp_path, gguf_file=first)
    (tmp_path / first).rename(tmp_path / "tiny.gguf")
    with pytest.raises(ValueError, match="is one of 3 parts"):
        load(tmp_path)


def test_a_codebook_format_keeps_its_size(tmp_path):
    formats = dict.fromkeys(["gate_exps", "up_exps", "attn_v", "token_embd"], "IQ2_XXS")
    eager = written(tmp_path, "qwen3moe", formats=formats)
    model = load(tmp_path)
    assert logit_error(model, eager) < 1e-4
    assert model.get_memory_footprint() < 1.25 * (tmp_path / "tiny.gguf").stat().st_size


def test_a_format_that_halmoe_lacks_is_widened_with_one_warning(tmp_path):
    eager = written(tmp_path, "qwen3moe", formats={"up_exps": "TQ1_0", "attn_v": "TQ2_0"})
    with pytest.warns(UserWarning, match="lacks tq1_0 and .*tq2_0. That takes 0.38 MiB") as said:
        model = load(tmp_path)
    assert len(said) == 1
    assert logit_error(model, eager) < 1e-4
    assert load(tmp_path, quantize="q8_0").get_memory_footprint() < model.get_memory_footprint()


def test_a_quantised_embedding_compiles_and_changes_dtype(tmp_path):
    eager = written(tmp_path, "granitemoe")
    model = load(tmp_path)
    model.tie_weights()
    assert logit_error(torch.compile(model, backend="aot_eager", fullgraph=True), eager) < 1e-4
    assert logit_error(model.bfloat16(), eager) < 0.1


NORM = "blk.0.attn_norm.weight"


@pytest.mark.parametrize(
    ("spoil", "text"),
    [
        (lambda keys, tensors: tensors.pop("blk.1.ffn_up_exps.weight"), "lacks blk.1.ffn_up_exps"),
        (lambda keys, tensors: keys.pop("expert_count"), "lacks the setting llama.expert_count"),
        (lambda keys, tensors: keys.update(expert_count=8), "ffn_gate_inp.weight holds values"),
        (lambda keys, tensors: keys.update({"rope.scaling.type": "longrope"}), "rope.scaling.type"),
        (
            lambda keys, tensors: tensors.update({"blk.0.ffn_up_exps.scale": tensors[NORM]}),
            "does not know how to apply the GGUF file's blk.0.ffn_up_exps.scale",
        ),
    ],
)
def test_a_file_that_it_cannot_read_right_is_refused(spoil, text, tmp_path):
    _, metadata, tensors = tiny_gguf("llama")
    spoil(metadata, tensors)
    write_gguf(tmp_path / "tiny.gguf", "llama", metadata, tensors)
    with pytest.raises(ValueError, match=re.escape(text)):
        load(tmp_path)


def test_a_truncated_or_foreign_file_is_refused(tmp_path):
    _, metadata, tensors = tiny_gguf("llama")
    path = tmp_path / "tiny.gguf"
    write_gguf(path, "dbrx", metadata, tensors)
    with pytest.raises(ValueError, match="architecture is 'dbrx'"):
        load(tmp_path)
    content = path.read_bytes()
    path.write_bytes(content[:-100])
    with pytest.raises(ValueError, match=r"truncated.*ends before the end of output\.weight"):
        load(tmp_path)
    for start in (content[:2000], content[:10], b"", b"<html>"):
        path.write_bytes(start)
        with pytest.raises(ValueError, match=r"tiny\.gguf is truncated"):
            load(tmp_path)


def test_a_block_that_predicts_further_tokens_is_left_out_with_a_warning(tmp_path):
    eager, metadata, tensors = tiny_gguf("qwen3moe")
    metadata |= {"block_count": 3, "nextn_predict_layers": 1}
    tensors["blk.2.attn_norm.weight"] = tensors[NORM]
    write_gguf(tmp_path / "tiny.gguf", "qwen3moe", metadata, tensors)
    with pytest.warns(UserWarning, match=r"no use for the GGUF file's blk\.2\.attn_norm"):
        assert logit_error(load(tmp_path), eager) < 1e-4


def run_chat(monkeypatch, text, *words):
    monkeypatch.setattr(sys, "argv", ["halmoe", "chat", *map(str, words)])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text), "utf-8"))
    runpy.run_module("halmoe", run_name="__main__")


def test_the_chat_needs_only_the_file(tmp_path, monkeypatch, capsys):
    eager = written(tmp_path, "granitemoe")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, gguf_file="tiny.gguf")
    prompt = torch.tensor([[VOCABULARY.index(t) for t in ("<user>", "hi", "<end>", "<bot>")]])
    expected = tokenizer.decode(eager.generate(prompt, max_new_tokens=4)[0, 4:], True)

    run_chat(monkeypatch, b"hi\r\n\nhi", tmp_path / "tiny.gguf", "--max-tokens=4")
    printed = capsys.readouterr().out
    assert f"]\n{expected}\n[prompt of 4 at " in printed
    figures = (
        r"\[prompt of (\d+).* at [\d.]+ tokens/s, reply of \d.*; weights .* peak memory [\d.]+ GiB"
    )
    first, second = map(int, re.findall(figures, printed))
    assert second > 2 * first
    with pytest.raises(SystemExit, match=r"halmoe chat: .* has no file absent\.gguf"):
        run_chat(monkeypatch, b"", tmp_path, "--gguf-file=absent.gguf")


def test_the_chat_goes_on_after_a_line_that_it_cannot_take(tmp_path, monkeypatch, capsys):
    _, metadata, tensors = tiny_gguf("granitemoe")
    write_gguf(tmp_path / "tiny.gguf", "granitemoe", metadata | {"context_length": 16}, tensors)
    lines = "café\n".encode("latin-1") + b"hi" * 6400 + b"\nhi\n" + b"hi" * 10
    run_chat(monkeypatch, lines, tmp_path, "--gguf-file=tiny.gguf")
    printed = capsys.readouterr().out
    assert "skipped a line that is not utf-8" in printed
    assert "question of 6403 tokens: the model's context is 16" in printed
    assert "forgot the 2 oldest messages" in printed
    assert re.findall(r"prompt of (\d+) .* reply of (\d+)", printed) == [("4", "12"), ("13", "3")]


@pytest.mark.parametrize("architecture", ["gpt-oss", "granitemoe", "qwen2moe"])
def test_the_example_runs_one_layer(architecture, tmp_path, capsys):
    warnings.filterwarnings("ignore", "from_pretrained: pack=False")
    layer = written(tmp_path, architecture).model.layers[1]
    block = layer.block_sparse_moe if architecture == "granitemoe" else layer.mlp
    names, x = example("gguf_layer"), torch.randn(1, 7, 256)
    ours = names["load_layer"](tmp_path / "tiny.gguf", 1)
    assert relative_error(ours(x)[0], block(x)[0].double()) < 1e-5
    names["main"]([str(tmp_path / "tiny.gguf"), "--layer=1"])
    assert "16 tokens in" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="has no layer 2"):
        names["main"]([str(tmp_path / "tiny.gguf"), "--layer=2"])
