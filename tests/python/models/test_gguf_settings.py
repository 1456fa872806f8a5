"""GGUF files are read as llama.cpp reads them, under any of their usual names."""

import re

import gguf
import numpy as np
import pytest
import torch
import transformers
from gguf_models import ARCHITECTURES, VOCABULARY, tiny_gguf, write_gguf
from published import E2M1, logit_error
from unrounded import from_pretrained

from halmoe.transformers._loading import files

pytestmark = pytest.mark.filterwarnings("error:from_pretrained")
F32 = gguf.GGMLQuantizationType.F32


def loaded(folder, architecture, metadata, tensors, **options):
    write_gguf(folder / "tiny.gguf", architecture, metadata, tensors, **options)
    return from_pretrained(folder / "tiny.gguf")


def without(metadata, *keys):
    return {key: value for key, value in metadata.items() if key not in keys}


@pytest.mark.parametrize(
    ("keys", "factor"),
    [
        ({"rope.scale_linear": 4.0}, 4),
        ({"rope.scaling.factor": 4.0}, 4),
        ({"rope.scaling.factor": 4.0, "rope.scaling.type": "none"}, 1),
        ({"rope.scaling.factor": 0.0}, 1),
    ],
)
@pytest.mark.parametrize("has_factors", [False, True])
def test_ropes_scale_and_factors(keys, factor, has_factors, tmp_path):
    eager, metadata, tensors = tiny_gguf("llama")
    eager.model.rotary_emb.inv_freq /= factor
    if has_factors:
        tensors["rope_freqs.weight"] = np.linspace(1, 8, 32, dtype=np.float32), F32
        eager.model.rotary_emb.inv_freq /= torch.linspace(1, 8, 32)
    model = loaded(tmp_path, "llama", without(metadata, "rope.scaling.type") | keys, tensors)
    assert logit_error(model, eager) < 1e-4


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("attention.causal", False),
        ("attention.value_length", 32),
        ("attention.head_count_kv", [2, 1]),
        ("expert_used_count", [2, 1]),
        ("expert_group_count", 2),
        ("rope.scaling.attn_factor", 2.0),
        ("rope.freq_base_swa", 10.0),
        ("rope.dimension_count_swa", 32),
    ],
)
def test_a_key_that_it_does_not_apply_is_refused_by_name(key, value, tmp_path):
    _, metadata, tensors = tiny_gguf("gpt-oss")
    with pytest.raises(ValueError, match=re.escape(key)):
        loaded(tmp_path, "gpt-oss", metadata | {key: value}, tensors)


@pytest.mark.parametrize("pattern", [0, [True, True]])
def test_which_layers_have_a_sliding_window(pattern, tmp_path):
    eager, metadata, tensors = tiny_gguf("gpt-oss", layer_types=["sliding_attention"] * 2)
    metadata["attention.sliding_window_pattern"] = pattern
    assert logit_error(loaded(tmp_path, "gpt-oss", metadata, tensors), eager) < 1e-4


def test_which_layers_are_recurrent(tmp_path):
    kinds = ["full_attention", "linear_attention"]
    eager, metadata, tensors = tiny_gguf("qwen35moe", layer_types=kinds)
    metadata = without(metadata, "full_attention_interval")
    metadata["attention.recurrent_layers"] = [False, True]
    assert logit_error(loaded(tmp_path, "qwen35moe", metadata, tensors), eager) < 1e-4


def test_widths_that_llama_cpp_derives(tmp_path):
    eager, metadata, tensors = tiny_gguf("qwen2moe")
    metadata = {key: value for key, value in metadata.items() if "feed_forward" not in key}
    metadata |= {"feed_forward_length": 64, "attention.head_count_kv": [2, 2]}
    assert logit_error(loaded(tmp_path, "qwen2moe", metadata, tensors), eager) < 1e-4


@pytest.mark.parametrize("architecture", ["llama", "qwen2moe", "qwen35moe"])
def test_fused_queries_keys_and_values(architecture, tmp_path):
    eager, metadata, tensors = tiny_gguf(architecture)
    for name in [name for name in tensors if ".attn_q." in name]:
        parts = [tensors.pop(name.replace("_q.", f"_{part}.")) for part in "qkv"]
        tensors[name.replace("_q.", "_qkv.")] = np.concatenate([p[0] for p in parts]), parts[0][1]
    assert logit_error(loaded(tmp_path, architecture, metadata, tensors), eager) < 1e-4


def test_nvfp4_with_its_scales(tmp_path):
    eager, metadata, tensors = tiny_gguf("qwen3moe")
    layer, kind = eager.model.layers[0], gguf.GGMLQuantizationType.NVFP4
    gate = layer.mlp.experts.gate_up_proj.data[:, :32]
    for name, weight in {
        "ffn_gate_exps": gate,
        "attn_v": layer.self_attn.v_proj.weight.data,
    }.items():
        blocks = torch.randint(256, (*weight.shape[:-1], 4, 36), dtype=torch.uint8)
        blocks[..., :4] %= 128
        scale = (1 + torch.rand(weight.shape[:-2] or 1)) / (2e3 * E2M1.max())
        data = blocks.flatten(-2).numpy()
        weight.copy_(
            torch.from_numpy(gguf.dequantize(data, kind)) * scale[:, None, None].squeeze(0)
        )
        tensors[f"blk.0.{name}.weight"] = data, kind
        tensors[f"blk.0.{name}.scale"] = tensors[f"blk.0.{name}.input_scale"] = scale.numpy(), F32
    with pytest.warns(UserWarning, match="no use for .*input_scale"):
        assert logit_error(loaded(tmp_path, "qwen3moe", metadata, tensors), eager) < 1e-4


def test_a_lone_expert_whose_axis_ggml_dropped(tmp_path):
    eager, metadata, tensors = tiny_gguf("gpt-oss", num_local_experts=1, num_experts_per_tok=1)
    for name, (array, format) in tensors.items():
        tensors[name] = array[0] if "_exps" in name else array, format
    model = loaded(tmp_path, "gpt-oss", metadata | {"expert_count": 1}, tensors)
    assert logit_error(model, eager) < 1e-4


@pytest.mark.parametrize(
    ("texts", "ends"),
    [
        (["<|return|>", "<|end|>", "<|call|>", "<|start|>"], [0, 3, 5]),
        (["<|end|>", "<|im_end|>", "<|im_start|>", "<|fim_pad|>"], [0, 3, 4, 6]),
    ],
)
def test_a_reply_ends_where_llama_cpp_ends_it(texts, ends, tmp_path):
    _, metadata, tensors = tiny_gguf("gpt-oss")
    vocabulary = [*VOCABULARY[:3], *texts, *VOCABULARY[7:]]
    model = loaded(tmp_path, "gpt-oss", metadata, tensors, vocabulary=vocabulary)
    assert sorted(model.generation_config.eos_token_id) == ends


@pytest.mark.parametrize("architecture", [name for name in ARCHITECTURES if name != "llama"])
def test_the_tokenizer_opens(architecture, tmp_path):
    _, metadata, tensors = tiny_gguf(architecture)
    write_gguf(tmp_path / "tiny.gguf", architecture, metadata, tensors)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path, gguf_file="tiny.gguf")
    assert tokenizer("hi").input_ids == [VOCABULARY.index("hi")]
    # transformers 5.17 reads the others itself, and knows only Qwen's special tokens.
    if architecture in ("granitemoe", "gpt-oss", "qwen35moe"):
        assert tokenizer("hi<end>").input_ids == [VOCABULARY.index("hi"), 0]


def test_the_obvious_names(tmp_path, monkeypatch):
    eager, metadata, tensors = tiny_gguf("llama")
    write_gguf(tmp_path / "tiny.gguf", "llama", metadata, tensors, split_max_tensors=12)
    (tmp_path / "mmproj-f16.gguf").touch()
    first = min(tmp_path.glob("tiny*")).name
    monkeypatch.chdir(tmp_path)
    for name in (tmp_path, first, tmp_path / first, f"{tmp_path}:{first}"):
        assert logit_error(from_pretrained(name), eager) < 1e-4
    assert files.locate("owner/model-GGUF:q4/model.gguf") == ("owner/model-GGUF", "q4/model.gguf")
    (tmp_path / "other.gguf").touch()
    with pytest.raises(
        ValueError, match=f"several GGUF models, so name one of other.gguf, {first}"
    ):
        from_pretrained(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"no file absent\.gguf"):
        from_pretrained("absent.gguf")


def test_without_mapping_the_file_may_change(tmp_path):
    eager, metadata, tensors = tiny_gguf("qwen3moe")
    write_gguf(path := tmp_path / "tiny.gguf", "qwen3moe", metadata, tensors)
    models = from_pretrained(path), from_pretrained(path, pack=False, disable_mmap=True)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert all(logit_error(model, eager) < 1e-4 for model in models)


def test_a_whole_file_that_it_cannot_read_is_not_called_damaged(tmp_path):
    _, metadata, tensors = tiny_gguf("llama", formats={"": "F32"})
    with pytest.raises(ValueError, match="is big-endian"):
        loaded(tmp_path, "llama", metadata, tensors, endianess=gguf.GGUFEndian.BIG)
    write_gguf(path := tmp_path / "tiny.gguf", "llama", metadata, tensors)
    content, name = bytearray(path.read_bytes()), b"output_norm.weight"
    content[content.index(name) + len(name) + 12] = 99  # Past its rank, and its one size.
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"gguf, output_norm\.weight has the type 99, which"):
        from_pretrained(path)
