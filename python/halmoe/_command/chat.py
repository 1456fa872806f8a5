"""`halmoe chat`."""

from __future__ import annotations

import argparse
import math
import resource
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from halmoe._command import loading

if TYPE_CHECKING:
    from halmoe._command.conversation import Conversation

HELP = "talk with a model in the terminal"

Chat = list[dict[str, str]]

_SAMPLING = ("temperature", "top_k", "top_p", "min_p")


def _number(kind: type, least: float, most: float = math.inf) -> Callable[[str], Any]:
    def number(word: str) -> Any:
        if not least <= (value := kind(word)) <= most or math.isinf(value):
            limit = f"at least {least}" if math.isinf(most) else f"from {least} to {most}"
            raise argparse.ArgumentTypeError(f"must be {limit}")
        return value

    return number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loading.add_arguments(parser)
    parser.add_argument("--system", metavar="TEXT", help="a system prompt")
    parser.add_argument("--max-tokens", type=_number(int, 1), default=1024, help="in one reply")
    parser.add_argument(
        "--no-compile", action="store_true", help="on a card: start sooner, and decode slower"
    )
    group = parser.add_argument_group("sampling", "The defaults are the model's.")
    group.add_argument("--temperature", type=_number(float, 0), help="0 takes the likeliest token")
    group.add_argument("--top-k", type=_number(int, 0), help="0 sets no limit")
    group.add_argument("--top-p", type=_number(float, 0, 1))
    group.add_argument("--min-p", type=_number(float, 0, 1))
    group.add_argument("--repetition-penalty", type=_number(float, 0.01), help="1 is none")
    group.add_argument("--seed", type=_number(int, 0, 2**64 - 1))


def _sampling(arguments: argparse.Namespace) -> dict[str, Any]:
    """Options of `generate`, which ignores those of sampling unless it is told to sample."""
    options = {name: value for name in _SAMPLING if (value := getattr(arguments, name)) is not None}
    if options:
        is_greedy = arguments.temperature == 0
        options = {"do_sample": False} if is_greedy else options | {"do_sample": True}
    if arguments.repetition_penalty is not None:
        options["repetition_penalty"] = arguments.repetition_penalty
    return options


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


def _prompt(tokenizer: Any, chat: Chat) -> list[int]:
    from jinja2 import TemplateError

    try:
        return tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    except TemplateError as error:  # Some refuse a system prompt.
        raise ValueError(f"the model's chat template says: {error}") from None


def _fitted(tokenizer: Any, system: Chat, turns: Chat, context: int) -> Chat | None:
    """The latest turns that leave room for a reply. None if the question alone is too long."""
    for first in range(0, len(turns), 2):
        length = len(_prompt(tokenizer, system + turns[first:]))
        if length < context:
            if first:
                print(f"[forgot the {first} oldest messages, to fit the context of {context}]")
            return turns[first:]
    print(f"[skipped a question of {length} tokens: the model's context is {context}]")
    return None


def _reply(
    conversation: Conversation, tokenizer: Any, prompt: list[int], **options: Any
) -> tuple[str, str]:
    """Prints it as it comes, and returns it and its figures."""
    from transformers import TextStreamer

    times: list[float] = []  # The prompt's arrival, and then each new token's.

    class TimedStreamer(TextStreamer):  # type: ignore[misc]
        def put(self, tokens: Any) -> None:
            times.append(time.perf_counter())
            super().put(tokens)

    cached = conversation.keep_what_starts(prompt, options["max_new_tokens"])
    streamer = TimedStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    tokens = conversation.generate(prompt, streamer=streamer, **options)

    start, first, *later = times
    read = f"{len(prompt)} ({cached} cached)" if cached else len(prompt)
    speed = f" at {len(later) / (later[-1] - first):.1f} tokens/s" if later else ""
    return tokenizer.decode(tokens, skip_special_tokens=True), (
        f"prompt of {read} at {(len(prompt) - cached) / (first - start):.1f} tokens/s, "
        f"reply of {len(later) + 1}{speed}"
    )


def run(arguments: argparse.Namespace) -> None:
    import torch

    from halmoe._command.conversation import Conversation, can_be_compiled

    model, tokenizer = loading.load(arguments)
    if not tokenizer.chat_template:
        raise ValueError(f"{arguments.name} has no chat template")
    if arguments.seed is not None:
        torch.manual_seed(arguments.seed)
    system = [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
    is_static, compiles = can_be_compiled(model), not arguments.no_compile
    conversation, context = (
        Conversation(model, is_static, compiles),
        loading.context_of(model.config),
    )
    if is_static and compiles:
        print("[the first reply waits for torch.compile]")

    print(f"[{_memory(model)}; Ctrl-C stops a reply, and Ctrl-D ends the chat]")
    history: Chat = []
    for question in _questions():
        asked = [*history, {"role": "user", "content": question}]
        if (turns := _fitted(tokenizer, system, asked, context)) is None:
            continue
        prompt = _prompt(tokenizer, system + turns)
        room = min(arguments.max_tokens, context - len(prompt))
        try:
            answer, figures = _reply(
                conversation, tokenizer, prompt, max_new_tokens=room, **_sampling(arguments)
            )
        except KeyboardInterrupt:
            print("\n[stopped]")
        else:
            print(f"[{figures}; {_memory(model)}]")
            history = [*turns, {"role": "assistant", "content": answer}]
