"""`halmoe serve` on a tiny GGUF file, through OpenAI's client."""

import json
import re
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from gguf_models import tiny_gguf, write_gguf
from transformers import AutoTokenizer

import halmoe.transformers

CONTEXT = 200


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("served")
    _, metadata, tensors = tiny_gguf("qwen3moe")
    write_gguf(folder / "tiny.gguf", "qwen3moe", metadata | {"context_length": CONTEXT}, tensors)
    return str(folder)


def command(name):
    return [sys.executable, "-m", "halmoe", "serve", name, "--gguf-file=tiny.gguf", "--port=0"]


@pytest.fixture(scope="module")
def client(name):
    with subprocess.Popen(command(name), stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/v1", server.stdout.readline())[0]
            yield openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=120)
            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()


@pytest.fixture
def ask(client, name):
    def ask(content="hi", **options):
        messages = [{"role": "user", "content": content}]
        defaults = {"model": name, "messages": messages, "max_tokens": 8}
        return client.chat.completions.create(**defaults | options)

    return ask


def text_of(reply):
    if isinstance(reply, openai.Stream):
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


def test_plain_and_streamed_replies_are_the_models(ask, client, name):
    model = halmoe.transformers.from_pretrained(name, gguf_file="tiny.gguf")
    tokenizer = AutoTokenizer.from_pretrained(name, gguf_file="tiny.gguf")
    prompt = "<user>hi<end><bot>"
    tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=8)[0, 4:]
    expected = tokenizer.decode(tokens, skip_special_tokens=True)
    assert expected.strip("\ufffd")
    assert text_of(ask()) == expected
    # A stream holds back the bytes of a character that is not whole.
    assert text_of(ask(stream=True)).rstrip("\ufffd") == expected.rstrip("\ufffd")
    completion = client.completions.create(model=name, prompt=prompt, max_tokens=8)
    assert completion.choices[0].text == expected
    assert (
        client.responses.create(model=name, input="hi", max_output_tokens=8).output_text == expected
    )
    assert [each.id for each in client.models.list()] == [name]


def test_eight_clients_get_the_replies_that_they_get_alone(ask):
    def reply(number):
        options = {"temperature": 1.0, "seed": number} if number < 4 else {}
        return text_of(ask("abcdefgh"[number] * (number + 1), stream=number % 2 == 1, **options))

    alone = [reply(number) for number in range(8)]
    assert len(set(alone)) > 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(reply, range(8))) == alone


def test_a_temperature_samples(ask):
    assert len({text_of(ask(temperature=2.0, seed=seed)) for seed in range(3)}) == 3


def test_a_client_that_hangs_up_does_not_stop_the_server(ask):
    expected = text_of(ask())
    endless = {"max_tokens": CONTEXT, "logit_bias": {"0": -100.0}}
    with ask(stream=True, **endless) as stream:
        next(stream)
    with pytest.raises(openai.APITimeoutError):
        ask(timeout=0.02, **endless)
    assert text_of(ask()) == expected


def test_the_context_bounds_prompts_and_replies(ask):
    for stream in (False, True):
        with pytest.raises(openai.BadRequestError, match=f"has {CONTEXT} tokens"):
            ask("a" * (CONTEXT - 3), stream=stream)
    reply = ask("a" * (CONTEXT - 5), logit_bias={"0": -100.0})
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (CONTEXT, "length")


def test_media_are_refused_and_never_fetched(ask, client, name, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as own:
        address = f"http://127.0.0.1:{own.getsockname()[1]}/a.png"
        for url in (address, str(tmp_path / "a.png"), "data:image/png;base64,AAAA"):
            with pytest.raises(openai.BadRequestError, match="reads text"):
                ask([{"type": "image_url", "image_url": {"url": url}}])
            with pytest.raises(openai.BadRequestError, match="reads text"):
                client.responses.create(
                    model=name, input=[{"type": "input_image", "image_url": url}]
                )
        assert select.select([own], [], [], 0)[0] == []


def test_a_request_cannot_load_anything(ask, client, tmp_path):
    with pytest.raises(openai.BadRequestError, match="pinned"):
        ask(model=str(tmp_path))
    with pytest.raises(openai.BadRequestError, match="cannot set custom_generate"):
        ask(extra_body={"generation_config": json.dumps({"custom_generate": str(tmp_path)})})
    with pytest.raises(openai.BadRequestError, match="cannot set chat_template"):
        ask(extra_body={"chat_template_kwargs": {"chat_template": "a"}})
    for path in ("/load_model", "/reset", "/v1/systemone", "/v1/audio/transcriptions"):
        with pytest.raises(openai.NotFoundError):
            client.post(str(client.base_url.join(path)), body={}, cast_to=object)


@pytest.mark.parametrize(
    "body",
    [{}, {"messages": []}, {"messages": "hi"}, {"messages": [{}]}]
    + [
        {"messages": [{"role": "user", "content": "hi"}]} | odd
        for odd in (
            {"max_tokens": 0},
            {"temperature": -1},
            {"temperature": "warm"},
            {"generation_config": "[]"},
            {"generation_config": '{"top_k": "a"}'},
        )
    ],
    ids=json.dumps,
)
def test_a_malformed_request_gets_400(body, client):
    with pytest.raises(openai.BadRequestError):
        client.post("/chat/completions", body=body, cast_to=object)
