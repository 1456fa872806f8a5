"""A transformers configuration from a GGUF file's metadata.

Every size comes from the file, since a configuration's defaults are those of one checkpoint.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

from halmoe.transformers._loading.gguf_architectures import ARCHITECTURES
from halmoe.transformers._loading.gguf_ends import end_tokens
from halmoe.transformers._loading.gguf_metadata import Config, Metadata, rope_of
from halmoe.transformers._loading.limits import check_sizes


def _with_still_frequencies(config: Config, factors: list[float]) -> Config:
    """Gemma's full attention turns only the first frequencies. A huge factor stops the others."""
    turning, rope = factors.count(1.0), config["rope_parameters"]
    if 2 * len(factors) != config["global_head_dim"] or min(factors[turning:], default=1e30) < 1e20:
        raise ValueError("halmoe does not know how to apply the GGUF file's rope_freqs.weight")
    full = rope["full_attention"] | {"partial_rotary_factor": turning / len(factors)}
    return config | {"rope_parameters": rope | {"full_attention": full}}


def with_rope_factors(config: Config, factors: list[float]) -> Config:
    """Divides each frequency by its factor, as LongRoPE does when both its lists are the same."""
    if config["model_type"] == "gemma4_text":
        return _with_still_frequencies(config, factors)
    rope = config["rope_parameters"]
    if config["model_type"] not in ("mixtral", "granitemoe") or rope["rope_type"] == "yarn":
        raise ValueError("halmoe does not know how to apply the GGUF file's rope_freqs.weight")
    if len(factors) != config["head_dim"] // 2:
        raise ValueError(f"rope_freqs.weight must have {config['head_dim'] // 2} values")
    factors = [factor * rope.get("factor", 1.0) for factor in factors]
    rope = rope | {"rope_type": "longrope", "short_factor": factors, "long_factor": factors}
    rope |= {"original_max_position_embeddings": config["max_position_embeddings"]}
    return config | {"rope_parameters": rope | {"factor": 1.0, "attention_factor": 1.0}}


def _refuse_other_formulas(file: Metadata, own: Config) -> None:
    """llama.cpp obeys these in every architecture."""
    file.require("attention.causal", True)
    if "v_head_dim" not in own:
        file.require("attention.value_length", file.head_width)
    file.require("embedding_length_out", file("embedding_length"), 0)
    if "n_group" not in own:
        file.require("expert_group_count", 0, 1)
    if "prism.hadamard.version" in file.everything:
        raise ValueError("the GGUF setting prism.hadamard rotates activations; halmoe does not")


def _with_common(file: Metadata, own: Config) -> Config:
    token = {
        name: file.everything.get(f"tokenizer.ggml.{name}_token_id") for name in ("bos", "padding")
    }
    ends, heads = end_tokens(file.everything), file.uniform("attention.head_count")
    # An architecture that gives one of these has no such setting, or one of another kind.
    unless_given: dict[str, Callable[[], Any]] = {
        "num_key_value_heads": lambda: file.uniform("attention.head_count_kv", heads),
        "rms_norm_eps": lambda: file("attention.layer_norm_rms_epsilon"),
        "rope_parameters": lambda: rope_of(file),
    }
    common = {key: read() for key, read in unless_given.items() if key not in own} | {
        # The vocabulary is read as its length.
        "vocab_size": file.everything.get("tokenizer.ggml.tokens") or file("vocab_size"),
        "max_position_embeddings": file("context_length"),
        "num_hidden_layers": file.layers,
        "hidden_size": file("embedding_length"),
        "num_attention_heads": heads,
        "head_dim": file.head_width,
        "num_experts_per_tok": file.uniform("expert_used_count"),
        "tie_word_embeddings": "output.weight" not in file.tensor_names,
        "bos_token_id": token["bos"],
        "eos_token_id": ends[0] if len(ends) == 1 else ends or None,
        "pad_token_id": token["padding"],
    }
    return common | own


def config_of(metadata: dict[str, Any], tensor_names: Collection[str]) -> Config:
    file = Metadata(metadata, tensor_names)
    if file.architecture not in ARCHITECTURES:
        raise ValueError(
            f"the GGUF file's general.architecture is {file.architecture!r}, but halmoe reads only "
            + ", ".join(ARCHITECTURES)
        )
    check_sizes(metadata)
    own = ARCHITECTURES[file.architecture](file)
    _refuse_other_formulas(file, own)
    config = _with_common(file, own)
    check_sizes(config)
    return config
