"""Lets `AutoTokenizer` read Granite MoE's GGUF files, whose architecture transformers lacks."""

from __future__ import annotations

from typing import Any

from tokenizers import AddedToken
from transformers.integrations import ggml, gguf

from halmoe.transformers._loading.gguf_config import config_of

_ARCHITECTURE = "granitemoe"
_CONTROL, _USER_DEFINED = 3, 4


def _register_converter() -> None:
    """Older releases choose a converter by the architecture. GPT-2's loses the special tokens."""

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
            return tokenizer

    gguf.GGUF_TOKENIZER_ARCHS.setdefault(_ARCHITECTURE, _ARCHITECTURE)
    ggml.GGUF_TO_FAST_CONVERTERS.setdefault(_ARCHITECTURE, Converter)


def register_granite() -> None:
    # `AutoTokenizer` starts by building the model's configuration.
    gguf.GGUF_CONFIG_ARCHS.setdefault(_ARCHITECTURE, config_of)
    if hasattr(gguf, "GGUF_TOKENIZER_ARCHS"):
        _register_converter()
