"""Lets `AutoTokenizer` read the GGUF files of the architectures on which transformers fails."""

from __future__ import annotations

from typing import Any

from tokenizers import AddedToken, Regex, pre_tokenizers
from transformers.integrations import ggml, gguf

from halmoe.transformers._loading.gguf_config import config_of

_CONTROL, _USER_DEFINED = 3, 4
_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
#: How each architecture's text is cut into words, where that is not as GPT-2 does it.
_WORDS = {
    "granitemoe": None,
    "gpt-oss": rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}?|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + _SPACES,
    "qwen35moe": f"{_SUFFIX}|{_LEAD}"
    + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|"
    + _SPACES,
}


def _converter(words: str | None) -> type:
    """Older releases choose one by the architecture. GPT-2's loses the special tokens."""

    class Converter(ggml.GGUFGPTConverter):  # type: ignore[misc]
        def converted(self) -> Any:
            tokenizer, file = super().converted(), self.original_tokenizer
            tokenizer.add_tokens(
                [
                    AddedToken(token, normalized=False, special=kind == _CONTROL)
                    for token, kind in zip(file.tokens, file.token_type, strict=True)
                    if kind in (_CONTROL, _USER_DEFINED)
                ]
            )
            if words is not None:
                split = pre_tokenizers.Split(Regex(words), "isolated")
                in_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
                tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, in_bytes])
            return tokenizer

    return Converter


def register() -> None:
    # Newer releases cut text as the file says, and lack only the configuration and GLM's rule.
    rules = getattr(gguf, "gguf_tokenizer_mapping", None)
    if splits := getattr(rules, "GGUF_PRE_TOKENIZER_SPLITS", None):
        splits.setdefault("glm4", splits["llama3"])
        for name in ("gemma4", "glm4moe", "lfm2moe", "nemotron_h_moe", "olmoe", "qwen3next"):
            gguf.GGUF_CONFIG_ARCHS.setdefault(name, config_of)
    for architecture, words in _WORDS.items():
        # `AutoTokenizer` starts by building the model's configuration.
        gguf.GGUF_CONFIG_ARCHS.setdefault(architecture, config_of)
        if hasattr(gguf, "GGUF_TOKENIZER_ARCHS") and architecture not in gguf.GGUF_TOKENIZER_ARCHS:
            gguf.GGUF_TOKENIZER_ARCHS[architecture] = architecture
            ggml.GGUF_TO_FAST_CONVERTERS[architecture] = _converter(words)
