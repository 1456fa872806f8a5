"""The tokens at which llama.cpp ends a reply. It knows most of them by their text alone."""

from __future__ import annotations

from typing import Any

#: Where `read_gguf` leaves the id of each of `KNOWN_TOKENS` that a vocabulary has.
FOUND_TOKENS = "halmoe.known_tokens"

_ENDS = {"<|eot_id|>", "<|eot|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<|flush|>"}
_ENDS |= {"<|calls|>", "<end_of_turn>", "<|endoftext|>", "</s>", "<|eom_id|>", "<EOT>", "_<EOT>"}
_ENDS |= {"[EOT]", "[EOS]", "<|end_of_text|>", "<end_of_utterance>", "<eos>", "<turn|>", "[e~["}
_ENDS |= {"<|tool_response>", "<\uff5cend\u2581of\u2581sentence\uff5c>", "<|ifm|im_end|>"}
#: By the file's key for an end, with the texts that are looked for if the key is absent.
_KEYS: dict[str, tuple[str, ...]] = {
    "eos": (),
    "eot": (),
    "eom": (),
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>", "<|plamo:file_separator|>"),
}
#: A token that is no end in a vocabulary that has all of these others.
_EXCEPTIONS = [
    ("<|end|>", {"<|return|>", "<|call|>"}),
    ("<|end|>", {"<|flush|>", "<|calls|>"}),
    ("</s>", {"<|tool_response>"}),
]
KNOWN_TOKENS = _ENDS.union(*_KEYS.values())


def end_tokens(metadata: dict[str, Any]) -> list[int]:
    found: dict[str, int] = metadata.get(FOUND_TOKENS, {})
    ends: list[Any] = []
    for key, texts in _KEYS.items():
        guess = next((found[text] for text in texts if text in found), None)
        ends.append(metadata.get(f"tokenizer.ggml.{key}_token_id", guess))
    ends += [token for text, token in found.items() if text in _ENDS]
    ordinary = {found.get(text) for text, others in _EXCEPTIONS if others <= found.keys()}
    return [token for token in dict.fromkeys(ends) if token not in {None, *ordinary}]
