"""Absurd sizes are refused before anything is built, so within little memory and time."""

import contextlib
import resource
import time
from pathlib import Path

import pytest
from gguf_models import tiny_gguf, write_gguf
from published import edit_config
from tiny_models import tiny_model

from halmoe.transformers import from_pretrained


@contextlib.contextmanager
def within_limits():
    """Half a gigabyte more than the process has now, and two seconds of its own time."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 2**29, before[1]))
    start = time.thread_time()
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert time.thread_time() - start < 2


@pytest.mark.parametrize(
    ("key", "size", "text"),
    [
        ("num_hidden_layers", 10**6, "from 1 to 1024"),
        ("num_attention_heads", 2**30, "from 1 to 4096"),
        ("num_attention_heads", 0, "from 1 to 4096"),
        ("num_key_value_heads", 0, "from 1 to 4096"),
        ("num_local_experts", 10**9, "to 16384"),
        ("head_dim", 2**33, "to 1048576"),
        ("vocab_size", 2**40, "to 16777216"),
        ("hidden_size", 2**20, "holds values of the shape"),
        ("num_hidden_layers", 64, "the checkpoint lacks"),
    ],
)
def test_in_a_configuration(key, size, text, tmp_path):
    tiny_model().save_pretrained(tmp_path)
    from_pretrained(tmp_path)  # It imports what it needs.
    edit_config(tmp_path, lambda config: config.update({key: size}))
    with within_limits(), pytest.raises(ValueError, match=text):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("key", "size"),
    [
        ("block_count", 10**6),
        ("attention.head_count", 2**30),
        ("attention.head_count", 0),
        ("attention.key_length", 2**30),
        ("expert_count", 2**30),
        ("expert_used_count", 0),
        ("ssm.time_step_rank", 0),
        ("ssm.group_count", 0),
        ("full_attention_interval", 0),
    ],
)
def test_in_a_gguf_file(key, size, tmp_path):
    _, metadata, tensors = tiny_gguf("qwen35moe")
    write_gguf(tmp_path / "tiny.gguf", "qwen35moe", metadata | {key: size}, tensors)
    with within_limits(), pytest.raises(ValueError, match=f"{key} is {size}, but must be from"):
        from_pretrained(tmp_path)
