"""`generate` on a card, whose steps are replayed as a CUDA graph."""

import gc
import weakref
from multiprocessing.pool import ThreadPool

import peft
import pytest
import torch
import transformers
from on_device import DEVICE, needs_device
from published import TOKENS
from test_cuda_models import write_model
from tiny_models import MODELS, experts_in, tiny_model

from halmoe import _native
from halmoe._command.conversation import Conversation, can_be_compiled
from halmoe.transformers import cache_counts, from_pretrained, prepare

pytestmark = needs_device
STEPS = 12


@pytest.fixture
def replays(monkeypatch):
    """Gains an entry for each replay of a graph."""
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: (seen.append(1), replay(g))[1])
    return seen


def loaded(folder, share=None, **options):
    """The card holds a `share` of the experts."""
    model = from_pretrained(folder, device_map=DEVICE, dtype="float32", **options)
    if share is None:
        return model
    return loaded(
        folder, expert_memory=int(share * sum(e._halmoe_packed.nbytes for e in experts_in(model)))
    )


def scores_of(model, prompt=TOKENS[:1], **options):
    """Of each step. The tokens are fixed, so that a near tie cannot part two runs."""
    seen = []

    def follow(_, scores):
        seen.append(scores.clone())
        return scores.index_fill(1, torch.tensor(3 + len(seen), device=DEVICE), 1e9)

    options |= {"max_new_tokens": STEPS, "eos_token_id": None, "pad_token_id": 0}
    model.generate(prompt.to(DEVICE), logits_processor=[follow], **options)
    return torch.stack(seen)


def assert_decodes_as_eager(model, *prompt, **options):
    expected = scores_of(model, *prompt, **options | {"cache_implementation": "dynamic"})
    torch.testing.assert_close(scores_of(model, *prompt, **options), expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("share", [None, 0.75])
@pytest.mark.parametrize("cache", [None, "static"])
def test_all_steps_but_the_first_few_are_replayed(share, cache, tmp_path, replays):
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    write_model(tmp_path)
    assert_decodes_as_eager(loaded(tmp_path, share), cache_implementation=cache)
    assert len(replays) == STEPS - (3 if cache else 2)
    assert bool(torch._dynamo.utils.counters["stats"]["unique_graphs"]) == (cache == "static")


@pytest.mark.filterwarnings("ignore:halmoe. decoding cannot")
@pytest.mark.parametrize("kind", MODELS)
def test_every_kind_of_model(kind):
    assert_decodes_as_eager(prepare(tiny_model(kind).to(DEVICE)))


@pytest.mark.parametrize("architecture", ["qwen3moe", "gpt-oss"])
def test_guesses_fetch_experts_and_change_no_bit(architecture, tmp_path, monkeypatch):
    write_model(tmp_path, architecture)
    resident, paged, guesses = loaded(tmp_path), loaded(tmp_path, 0.75), []
    fetch = _native.fetch_early
    monkeypatch.setattr(_native, "fetch_early", lambda *given: guesses.append(fetch(*given)))
    assert torch.equal(scores_of(paged), scores_of(resident))
    assert guesses
    assert min(cache_counts(paged)) > 0


def test_a_padded_batch_and_a_beam_search(tmp_path):
    write_model(tmp_path)
    model, mask = loaded(tmp_path, 0.75), torch.ones_like(TOKENS[:2], device=DEVICE)
    mask[0, :3] = 0
    assert_decodes_as_eager(model, TOKENS[:2], attention_mask=mask)
    assert_decodes_as_eager(model, num_beams=2, cache_implementation="static")


def test_a_change_to_the_model_and_its_hooks_are_seen(tmp_path, replays):
    write_model(tmp_path)
    model, calls = loaded(tmp_path), []
    scores_of(model)
    model.model.norm.weight = torch.nn.Parameter(2 * model.model.norm.weight)
    assert_decodes_as_eager(model)
    replays.clear()
    model.model.norm.register_forward_hook(lambda *_: calls.append(1))
    scores_of(model)
    assert (len(calls), len(replays)) == (STEPS, 0)


def test_adapters_are_replayed_until_they_are_disabled(tmp_path, replays):
    write_model(tmp_path)
    targets = {"target_modules": ["q_proj"], "target_parameters": ["gate_up_proj", "down_proj"]}
    model = peft.get_peft_model(
        loaded(tmp_path, 0.75), peft.LoraConfig(init_lora_weights=False, **targets)
    ).eval()
    assert_decodes_as_eager(model)
    with model.disable_adapter():
        assert_decodes_as_eager(model)
    assert len(replays) == 2 * (STEPS - 2)


def test_a_step_that_waits_for_the_card_runs_in_python(tmp_path):
    write_model(tmp_path)
    model = loaded(tmp_path, 0.75)
    norm = model.model.layers[-1].input_layernorm

    class Waiting(type(norm)):
        def forward(self, x):
            return super().forward(x) * float(x.abs().max() > 0)

    norm.__class__ = Waiting
    with pytest.warns(UserWarning, match="cannot be one CUDA graph"):
        assert_decodes_as_eager(model, do_sample=True)


def test_threads_share_a_paged_model(tmp_path, replays):
    write_model(tmp_path)
    model = loaded(tmp_path, 0.5)
    expected = scores_of(model)

    def on_a_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            return [scores_of(model).cpu() for _ in range(4)]

    with ThreadPool(1) as pool:  # Its threads are daemons, beside which this one still replays.
        other = pool.apply_async(on_a_stream)
        own = [scores_of(model).cpu() for _ in range(8)]
        theirs = other.get()
    assert len(replays) == 9 * (STEPS - 2)
    for scores in own + theirs:
        torch.testing.assert_close(scores, expected.cpu(), atol=2e-3, rtol=2e-3)


def test_generating_keeps_nothing(tmp_path):
    write_model(tmp_path)
    model, taken = loaded(tmp_path, 0.75), []
    gc.collect()
    gc.disable()
    try:
        for _ in range(4):
            scores_of(model)
            taken.append((torch.cuda.memory_allocated(), torch.cuda.memory_reserved()))
        packed = weakref.ref(experts_in(model)[0]._halmoe_packed)
        del model
        assert packed() is None
    finally:
        gc.enable()
    assert taken[1] == taken[-1]


@pytest.mark.parametrize("memory", [None, "0.3MiB"])
def test_a_compile_config_compiles_the_whole_step(memory, tmp_path):
    torch.compiler.reset()
    torch._dynamo.utils.counters.clear()
    write_model(tmp_path)
    model = from_pretrained(tmp_path, device_map=DEVICE, dtype="float32", expert_memory=memory)
    prompt, options = TOKENS[:1].to(DEVICE), {"min_new_tokens": 8, "max_new_tokens": 8}
    compiled = model.generate(
        prompt,
        cache_implementation="static",
        compile_config=transformers.CompileConfig(fullgraph=True),
        **options,
    )
    assert torch.equal(compiled, model.generate(prompt, **options))
    counters = torch._dynamo.utils.counters
    assert (counters["stats"]["unique_graphs"], counters["inductor"]["cudagraph_skips"]) == (1, 0)


def test_the_chat_compiles_where_the_experts_are_on_the_card(tmp_path):
    torch.compiler.reset()
    write_model(tmp_path)
    assert not can_be_compiled(from_pretrained(tmp_path, device_map=DEVICE, expert_memory="cpu"))
    model = from_pretrained(tmp_path, device_map=DEVICE, dtype="float32")
    assert can_be_compiled(model)
    static, plain, prompt = Conversation(model, is_static=True), Conversation(model), [3, 4, 5]
    for _ in range(2):
        reply = static.generate(prompt, min_new_tokens=6, max_new_tokens=6)
        assert reply == plain.generate(prompt, min_new_tokens=6, max_new_tokens=6)
        prompt = [*prompt, *reply[:4], 7]
