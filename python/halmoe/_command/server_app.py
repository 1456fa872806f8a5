"""transformers' server around one loaded model, with limits on what a request may ask.

It builds on classes that are private to transformers, so the `serve` extra names one release.
"""

from __future__ import annotations

import copy
import inspect
import json
import queue
from types import SimpleNamespace
from typing import Any

from fastapi.responses import JSONResponse
from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase
from transformers.cli.serving.chat_completion import ChatCompletionHandler
from transformers.cli.serving.completion import CompletionHandler
from transformers.cli.serving.model_manager import ModelManager
from transformers.cli.serving.response import ResponseHandler
from transformers.cli.serving.server import build_server
from transformers.cli.serving.utils import (
    BaseHandler,
    GenerateRunner,
    get_response_template,
    prompt_length,
)

from halmoe._command.loading import context_of

#: The others load and unload models, or read media.
_ROUTES = ("/health", "/v1/chat/completions", "/v1/completions", "/v1/models", "/v1/responses")
#: A request's `generation_config` becomes arguments of `generate`, where some name files and code.
_SAMPLING = {"temperature", "top_k", "top_p", "min_p", "typical_p"}
_GENERATION_SETTINGS = _SAMPLING | {"do_sample", "max_new_tokens", "repetition_penalty"}
#: `chat_template_kwargs` is for a template's variables. These would replace it, or its tokenising.
_TEMPLATE_OPTIONS = set(inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters)
_TEXT_PARTS = ("text", "input_text", "output_text")


class _Guards(BaseHandler):  # type: ignore[misc]
    """A ValueError is the fault of the request."""

    async def handle_request(self, body: dict[str, Any], request_id: str) -> Any:
        try:
            return await super().handle_request(body, request_id)
        # The model's own faults arrive as RuntimeError, so these come from reading the request.
        except (AttributeError, LookupError, OverflowError, TemplateError, TypeError) as error:
            raise ValueError(f"The request is malformed: {error!r}") from error

    def _chat_template_kwargs(self, body: dict[str, Any]) -> dict[str, Any]:
        variables = super()._chat_template_kwargs(body)
        if refused := sorted(_TEMPLATE_OPTIONS & variables.keys()):
            raise ValueError(f"chat_template_kwargs cannot set {', '.join(refused)}")
        return variables

    @staticmethod
    def get_processor_inputs_from_messages(messages: list[Any], modality: Any) -> list[Any]:
        """transformers would drop media without a word, and the reply would ignore them."""
        for message in messages:
            for part in content if isinstance(content := message.get("content"), list) else []:
                if part["type"] not in _TEXT_PARTS:
                    raise ValueError(f"A message has {part['type']}, but this server reads text")
        return BaseHandler.get_processor_inputs_from_messages(messages, modality)

    def _build_generation_kwargs(self, body: dict[str, Any], defaults: Any) -> dict[str, Any]:
        asked = json.loads(body.get("generation_config") or "{}")
        if refused := sorted(asked.keys() - _GENERATION_SETTINGS):
            raise ValueError(f"generation_config cannot set {', '.join(refused)}")
        if odd := [name for name, value in asked.items() if not isinstance(value, int | float)]:
            raise ValueError(f"generation_config must have a number for {odd[0]}")
        options = super()._build_generation_kwargs(body, defaults)
        # transformers samples only if the model's defaults do, and a GGUF file has none.
        if "do_sample" not in asked and any((asked | body).get(n) is not None for n in _SAMPLING):
            options["do_sample"] = options["temperature"] != 0
        return options

    def _check_prompt_length(self, engine: Any, inputs: dict[str, Any]) -> None:
        length, context = prompt_length(inputs), context_of(engine.model_config)
        if not 0 < length < context:
            raise ValueError(f"The prompt has {length} tokens, but must have 1 to {context - 1}")


class _Runner(GenerateRunner):  # type: ignore[misc]
    """Runs one request at a time. It stands in for the queue to a model in another process."""

    def put(self, request: tuple[Any, ...]) -> None:
        method, *arguments = request
        getattr(self, method)(*arguments)

    def generate(self, request_id: int, inputs: Any, options: dict[str, Any], stream: bool) -> None:
        # In place, because the handler then tells from it why the reply ended.
        room = context_of(self.model.config) - prompt_length(inputs)
        options["max_new_tokens"] = min(options["max_new_tokens"], room)
        super().generate(request_id, inputs, options, stream)


def _bad_request(_: Any, error: Exception) -> JSONResponse:
    """In OpenAI's form, from which its clients take the message."""
    return JSONResponse({"error": {"message": str(error), "type": "invalid_request_error"}}, 400)


def _config_for_replies(config: Any, tokenizer: Any) -> Any:
    """transformers guesses a reply's markup from the model's type. Under another chat template than
    that type's it would not find the reply's start, and would answer with the prompt too."""
    anchors = (get_response_template(None, config) or {}).get("start_anchor")
    if anchors is None or not tokenizer.chat_template:
        return config
    chat = [{"role": "user", "content": "?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    if not any(anchor in prompt for anchor in ([anchors] if isinstance(anchors, str) else anchors)):
        config = copy.copy(config)
        config.model_type = ""
    return config


def app_of(name: str, model: Any, tokenizer: Any) -> Any:
    results: queue.Queue[Any] = queue.Queue()
    # Two threads must not use one tokenizer.
    runner = _Runner(model, copy.deepcopy(tokenizer), lambda *result: results.put(result))
    loaded = SimpleNamespace(
        load_config=lambda _: (
            _config_for_replies(model.config, tokenizer),
            model.generation_config,
        ),
        load_processor=lambda _: tokenizer,
    )
    manager = ModelManager(loaded, force_model=name, engine_connection=(runner, results, 0))
    handlers = [
        type(kind.__name__, (_Guards, kind), {})(manager, manager.generation_state)
        for kind in (ChatCompletionHandler, CompletionHandler, ResponseHandler)
    ]
    app = build_server(manager, *handlers, transcription_handler=None, systemone_handler=None)
    app.router.routes[:] = [route for route in app.router.routes if route.path in _ROUTES]
    app.add_exception_handler(ValueError, _bad_request)
    return app
