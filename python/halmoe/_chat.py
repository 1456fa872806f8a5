"""`python -m halmoe chat` talks with a model in the terminal. It needs transformers."""

from __future__ import annotations

import argparse
import resource
import sys
import time
from collections.abc import Iterator
from typing import Any, get_args

from halmoe._types import Precision, WrittenFormat

Chat = list[dict[str, str]]


def _parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m halmoe chat", description=__doc__)
    parser.add_argument("name", help="a model on the Hugging Face Hub, or a folder")
    parser.add_argument("--gguf-file", help="a GGUF file in it")
    parser.add_argument("--quantize", choices=get_args(WrittenFormat), help="convert the weights")
    parser.add_argument("--precision", choices=get_args(Precision), help="of the activations")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--device", help="cuda puts all but the experts on a card")
    parser.add_argument("--no-pack", action="store_true", help="run from the mapped file")
    parser.add_argument("--max-tokens", type=int, default=1024, help="in one reply")
    arguments = parser.parse_args(words)
    if arguments.max_tokens < 1:
        parser.error("--max-tokens must be at least 1")
    return arguments


def _questions() -> Iterator[str]:
    """One for each line of the standard input."""
    while True:
        print("> " if sys.stdin.isatty() else "", end="", flush=True)
        try:
            if not (line := sys.stdin.buffer.readline()):
                return
            if (question := line.decode(sys.stdin.encoding).rstrip("\r\n")).strip():
                yield question
        except UnicodeDecodeError as error:
            print(f"[skipped a line that is not {error.encoding}]")
        except KeyboardInterrupt:
            return


def _memory(model: Any) -> str:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in KiB.
    return f"weights {model.get_memory_footprint() / 2**30:.2f} GiB, peak memory {peak:.2f} GiB"


def _prompt(tokenizer: Any, chat: Chat) -> Any:
    return tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )


def _context_of(model: Any) -> int:
    """The most tokens in a prompt and its reply together."""
    config = model.config.get_text_config(decoder=True)
    return getattr(config, "max_position_embeddings", None) or sys.maxsize


def _fitted(tokenizer: Any, chat: Chat, context: int) -> Chat | None:
    """The latest turns that leave room for a reply. None if the question alone is too long."""
    for first in range(0, len(chat), 2):
        length = _prompt(tokenizer, chat[first:])["input_ids"].shape[1]
        if length < context:
            if first:
                print(f"[forgot the {first} oldest messages, to fit the context of {context}]")
            return chat[first:]
    print(f"[skipped a question of {length} tokens: the model's context is {context}]")
    return None


def _reply(model: Any, tokenizer: Any, chat: Chat, max_tokens: int) -> str:
    from transformers import TextStreamer

    times: list[float] = []  # The prompt's arrival, and then each new token's.

    class TimedStreamer(TextStreamer):  # type: ignore[misc]
        def put(self, tokens: Any) -> None:
            times.append(time.perf_counter())
            super().put(tokens)

    inputs = _prompt(tokenizer, chat).to(model.device)
    prompt_length = inputs["input_ids"].shape[1]
    max_tokens = min(max_tokens, _context_of(model) - prompt_length)
    streamer = TimedStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    tokens = model.generate(**inputs, streamer=streamer, max_new_tokens=max_tokens)

    start, first, *later = times
    speed = f" at {len(later) / (later[-1] - first):.1f} tokens/s" if later else ""
    print(
        f"[prompt of {prompt_length} at {prompt_length / (first - start):.1f} tokens/s, "
        f"reply of {len(later) + 1}{speed}; {_memory(model)}]"
    )
    return tokenizer.decode(tokens[0, prompt_length:], skip_special_tokens=True)


def _load(arguments: argparse.Namespace) -> tuple[Any, Any]:
    from transformers import AutoTokenizer

    import halmoe.transformers

    model = halmoe.transformers.from_pretrained(
        arguments.name,
        gguf_file=arguments.gguf_file,
        quantize=arguments.quantize,
        precision=arguments.precision,
        pack=not arguments.no_pack,
        dtype=arguments.dtype,
        device_map=arguments.device,
    )
    source = {"gguf_file": arguments.gguf_file} if arguments.gguf_file else {}
    tokenizer = AutoTokenizer.from_pretrained(arguments.name, **source)
    if not tokenizer.chat_template:
        raise ValueError(f"{arguments.name} has no chat template")
    return model, tokenizer


def main(words: list[str]) -> None:
    arguments = _parse(words)
    try:
        model, tokenizer = _load(arguments)
    except ImportError as error:
        sys.exit(f"halmoe chat: {error}. It needs halmoe's `transformers` extra.")
    except (OSError, ValueError) as error:
        sys.exit(f"halmoe chat: {error}")
    print(f"[{_memory(model)}; Ctrl-C stops a reply, and Ctrl-D ends the chat]")
    history: Chat = []
    for question in _questions():
        asked = [*history, {"role": "user", "content": question}]
        if (fitted := _fitted(tokenizer, asked, _context_of(model))) is None:
            continue
        try:
            answer = _reply(model, tokenizer, fitted, arguments.max_tokens)
        except KeyboardInterrupt:
            print("\n[stopped]")
        else:
            history = [*fitted, {"role": "assistant", "content": answer}]
