"""The command's words, and the chat. tests/ggml runs `halmoe llama-cpp` on programs with ggml."""

import io
import itertools
import re
import sys

import pytest
import torch
import transformers
from gguf_models import tiny_gguf, write_gguf

import halmoe.transformers
from halmoe._command import llama_cpp, main
from halmoe._command.conversation import Conversation


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*words, text=""):
        monkeypatch.setattr(sys, "argv", ["halmoe", *map(str, words)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8"))
        main()
        return capsys.readouterr().out

    return run


def write_model(folder, architecture):
    _, metadata, tensors = tiny_gguf(architecture)
    write_gguf(folder / "tiny.gguf", architecture, metadata, tensors)


@pytest.mark.parametrize(
    "words",
    ["chta", "--fast", "chat", "llama-cpp", "llama-cpp --", "serve m --port x"]
    + [f"chat m --{o}" for o in ("max-tokens=0", "temperature=-1", "temperature=nan", "top-p=2")],
)
def test_a_wrong_word_exits_with_2(words, run):
    with pytest.raises(SystemExit) as exit:
        run(*words.split())
    assert exit.value.code == 2


@pytest.mark.parametrize(
    ("architecture", "is_static"),
    [*itertools.product(["granitemoe", "gpt-oss"], [False, True]), ("qwen35moe", False)],
)
def test_a_kept_cache_gives_the_logits_of_a_new_one(architecture, is_static, tmp_path):
    can_be_cut = architecture != "qwen35moe"
    write_model(tmp_path, architecture)
    model = halmoe.transformers.from_pretrained(
        tmp_path, gguf_file="tiny.gguf", dtype=torch.float32
    )
    conversation, seen = Conversation(model, is_static), []
    model.register_forward_hook(
        lambda _, args, kwargs, out: seen.append((kwargs["input_ids"].shape[1], out.logits[0, -1])),
        with_kwargs=True,
    )

    def ask(prompt, cached):
        seen.clear()
        reply = conversation.generate(prompt, min_new_tokens=3, max_new_tokens=3)
        assert seen[0][0] == len(prompt) - cached
        logits = torch.stack([row for _, row in seen])
        whole = model(input_ids=torch.tensor([prompt + reply[:-1]])).logits[0, -3:]
        torch.testing.assert_close(logits, whole, atol=1e-3, rtol=1e-3)
        return prompt + reply

    first = ask(list(range(3, 23)), 0)  # Past gpt-oss's window.
    second = ask([*first, 7, 8, 9], len(first) - 1)
    rewritten = [*second[:15], 50, 51]
    ask(rewritten, 15 * can_be_cut)
    ask(rewritten, 16 * can_be_cut)

    def interrupt(*_):
        raise KeyboardInterrupt

    with (
        model.model.layers[-1].register_forward_pre_hook(interrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        conversation.generate([*rewritten, 4, 5], max_new_tokens=3)
    ask([*rewritten, 4, 5], 0)


def test_a_static_cache_compiles_once_and_grows(tmp_path, monkeypatch):
    monkeypatch.setattr("halmoe._command.conversation._FIRST_LENGTH", 32)
    torch.compiler.reset()
    write_model(tmp_path, "qwen3moe")
    model = halmoe.transformers.from_pretrained(tmp_path, dtype=torch.float32, dense=False)
    graphs = []

    def record(graph, inputs):
        graphs.append(graph)
        return graph

    config = transformers.CompileConfig(fullgraph=True, mode=None, backend=record)
    config._compile_all_devices = True
    static, plain, prompt = Conversation(model, is_static=True), Conversation(model), [3, 4, 5]
    for more, count in (([6], 1), ([7, 8], 1), ([9] * 20, 2)):
        prompt += more
        reply = static.generate(prompt, min_new_tokens=4, max_new_tokens=4, compile_config=config)
        assert reply == plain.generate(prompt, min_new_tokens=4, max_new_tokens=4)
        assert len(graphs) == count
        prompt += reply


def test_the_chat_takes_a_system_prompt_and_sampling_options(tmp_path, run):
    write_model(tmp_path, "granitemoe")

    def chat(*options):
        words = [tmp_path, "--gguf-file=tiny.gguf", "--max-tokens=12", *options]
        return run("chat", *words, text="hi\nhi\n")

    def replies(*options):
        return re.sub(r"\[(weights|prompt of) .*\]\n", "", chat(*options))

    first, second = re.findall(r"prompt of (\d+)(?: \((\d+) cached\))?", chat("--system=abc"))
    assert first == ("9", "")
    assert int(second[1]) >= 8
    sampled = replies("--temperature=2", "--seed=1")
    assert (
        sampled == replies("--temperature=2", "--seed=1") != replies("--temperature=2", "--seed=2")
    )
    assert replies("--temperature=0") == replies("--temperature=2", "--top-k=1") != sampled


@pytest.mark.parametrize(
    ("program", "message"),
    [("no-such-program", "there is no program"), ("true", "does not link libggml")],
)
def test_llama_cpp_says_why_it_cannot_run_a_program(program, message, run):
    with pytest.raises(SystemExit, match=message):
        run("llama-cpp", "--", program)


@pytest.mark.parametrize(
    ("is_linked", "gpus", "given", "expected"),
    [
        (False, [], {}, {}),
        (True, [], {}, {"OVERRIDE_TENSOR": "^$=CPU"}),
        (True, [], {"OVERRIDE_TENSOR": "exps=CPU"}, {"OVERRIDE_TENSOR": "exps=CPU"}),
        (True, ["CUDA0", "CUDA1"], {}, {"DEVICE": "CUDA0,CUDA1"}),
        (True, ["CUDA0"], {"DEVICE": "none"}, {"OVERRIDE_TENSOR": "^$=CPU"}),
    ],
)
def test_llama_cpp_sets_what_makes_a_program_load(is_linked, gpus, given, expected, monkeypatch):
    monkeypatch.setattr("os.environ", {f"LLAMA_ARG_{name}": v for name, v in given.items()})
    host = {"back_end": "a.so", "has_linked_back_ends": is_linked, "gpus": gpus}
    expected = {f"LLAMA_ARG_{name}": value for name, value in expected.items()}
    assert llama_cpp._variables(host, []) == {"GGML_BACKEND_PATH": "a.so"} | expected
