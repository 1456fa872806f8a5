"""Between its packed layers, a model on the CPU runs faster forms of transformers' functions."""

import copy
import pickle
import sys

import pytest
import torch
from published import write_checkpoint
from reference import relative_error
from tiny_models import MODELS, tiny_model

import halmoe
from halmoe.transformers import from_pretrained
from halmoe.transformers._host.modules import speed_up

#: With these, the rotary embedding takes both of its paths.
TOKENS = torch.randint(3, 99, (3, 100), generator=torch.Generator().manual_seed(0))
SETTINGS = {kind: {"num_key_value_heads": 2} for kind in MODELS} | {
    "deepseek_v3": {},
    "gpt_oss": {"num_key_value_heads": 2, "sliding_window": 24},
    "minimax_m2": {"num_key_value_heads": 2, "partial_rotary_factor": 0.5},
}


@pytest.fixture(autouse=True)
def _long_contexts(monkeypatch):
    monkeypatch.setattr("halmoe.transformers._host.attention._FEW_KEYS", 98)  # The first step's.


def eager_and_faster(kind, dtype=torch.float32):
    eager = tiny_model(kind, "eager", **SETTINGS[kind])
    for name, weight in eager.named_parameters():
        if "norm" in name or "sinks" in name:
            weight.data.uniform_(0.5, 1.5)
        elif "self_attn" in name:  # Else every key would get the same weight.
            weight.data.normal_(std=0.15)
    faster = copy.deepcopy(eager).to(dtype)
    speed_up(faster)
    return eager, faster


@torch.no_grad()
def prompt_and_steps(model, is_padded=False):
    mask = torch.ones_like(TOKENS)
    mask[1, :7] = not is_padded
    output = model(TOKENS[:, :-3], attention_mask=mask[:, :-3])
    logits, cache = [output.logits[:, 7:]], output.past_key_values
    for end in range(98, 101):
        step = model(TOKENS[:, end - 1 : end], attention_mask=mask[:, :end], past_key_values=cache)
        logits.append(step.logits)
    return torch.cat(logits, 1)


def operators_of(model):
    with torch.profiler.profile() as profile:
        prompt_and_steps(model)
    return {event.name.removeprefix("aten::") for event in profile.events()}


def attention_types(model, monkeypatch):
    """Of the prompt, and of a step."""
    seen, kernel = {}, torch.nn.functional.scaled_dot_product_attention

    def watched(query, *others, **options):
        seen[query.shape[2]] = query.dtype
        return kernel(query, *others, **options)

    with monkeypatch.context() as patch:
        patch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
        prompt_and_steps(model)
    return [seen[max(seen)], seen[min(seen)]]


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("kind", MODELS)
def test_a_prompt_and_its_steps_have_eagers_logits(kind, is_padded):
    eager, faster = eager_and_faster(kind)
    expected = prompt_and_steps(eager, is_padded)
    torch.testing.assert_close(prompt_and_steps(faster, is_padded), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("threads", [1, 12, 64])
@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
def test_heads_find_their_keys_however_the_threads_divide_them(kind, threads, monkeypatch):
    monkeypatch.setitem(SETTINGS, kind, SETTINGS[kind] | {"num_attention_heads": 12, "head_dim": 8})
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    expected, own = (prompt_and_steps(model, is_padded=True) for model in eager_and_faster(kind))
    torch.testing.assert_close(own, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss", "minimax_m2"])
def test_a_narrow_model_is_as_close_to_float32_as_eager_is(kind, dtype):
    eager, faster = eager_and_faster(kind, dtype)
    exact = prompt_and_steps(eager, is_padded=True)
    own, theirs = (prompt_and_steps(model.to(dtype), is_padded=True) for model in (faster, eager))
    assert own.dtype == dtype
    # The median, because any rounding sends a few tokens to other experts.
    assert (own - exact).abs().median() < 1.1 * (theirs - exact).abs().median()


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
@pytest.mark.parametrize(
    ("kind", "operators"),
    [
        ("qwen3_moe", {"linalg_vector_norm", "addcmul_"}),
        ("minimax_m2", {"addcmul_"}),
        ("gpt_oss", {"linalg_vector_norm", "_scaled_dot_product_flash_attention_for_cpu"}),
    ],
)
def test_the_faster_forms_run_and_other_models_keep_their_own(kind, operators):
    eager, faster = eager_and_faster(kind)
    assert operators <= operators_of(faster) - operators_of(eager)
    assert repr(faster) == repr(eager)


@pytest.mark.parametrize(
    ("isa", "layout", "options", "prompts_type"),
    [
        ("amx", "fp8 blocks", {}, torch.bfloat16),
        ("amx", "fp8 blocks", {"dtype": torch.float16}, torch.bfloat16),
        ("amx", "fp8 blocks", {"dtype": torch.float32}, torch.float32),
        ("amx", "fp8 blocks", {"precision": "float32"}, torch.float32),
        ("amx", "fp8 blocks", {"dense": False}, torch.float32),
        ("amx", None, {}, torch.float32),
        ("avx2", "fp8 blocks", {}, torch.float32),
        ("avx2", "fp8 blocks", {"dtype": torch.float16}, torch.float32),
    ],
)
def test_attention_rounds_a_prompt_only_where_its_projections_do(
    isa, layout, options, prompts_type, tmp_path, monkeypatch
):
    if layout:
        write_checkpoint(tmp_path, layout)
    else:
        tiny_model().save_pretrained(tmp_path)
    monkeypatch.setattr(halmoe, "isa", lambda: isa)
    model = from_pretrained(tmp_path, **options)
    assert attention_types(model, monkeypatch) == [prompts_type, torch.float32]


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
def test_rounded_attention_errs_less_than_a_bfloat16_model(kind, is_padded, monkeypatch):
    monkeypatch.setattr("halmoe.transformers._host.modules._rounds", lambda module: True)
    eager, faster = eager_and_faster(kind)
    exact, rounded = prompt_and_steps(eager, is_padded), prompt_and_steps(faster, is_padded)
    narrow = prompt_and_steps(eager.bfloat16(), is_padded)
    assert rounded.dtype == torch.float32
    assert 1e-5 < (rounded - exact).abs().median() < (narrow - exact).abs().median()


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
@torch.no_grad()
def test_a_narrow_router_runs_on_halmoe_unless_its_weight_is_misaligned(kind, monkeypatch):
    models = eager_and_faster(kind, torch.bfloat16)
    blocks = [model.bfloat16().model.layers[0].mlp for model in models]
    theirs, own = (block.router if kind == "gpt_oss" else block.gate for block in blocks)
    x, calls, linear = torch.randn(5, 64).bfloat16(), [], halmoe.linear
    monkeypatch.setattr(halmoe, "linear", lambda *a, **k: calls.append(a) or linear(*a, **k))
    torch.testing.assert_close(own(x)[0], theirs(x)[0])
    file = bytearray(1) + own.weight.view(torch.uint8).numpy().tobytes()
    own.weight.data = torch.frombuffer(file, dtype=torch.bfloat16, offset=1).view(8, 64)
    torch.testing.assert_close(own(x)[0], theirs(x)[0])
    assert len(calls) == 1


def test_a_deep_copy_stays_fast_and_a_pickle_has_transformers_classes():
    eager, faster = eager_and_faster("qwen3_moe")
    copied, pickled = copy.deepcopy(faster), pickle.loads(pickle.dumps(faster))
    for copy_, like in ((copied, faster), (pickled, eager)):
        assert [type(m) for m in copy_.modules()] == [type(m) for m in like.modules()]
        assert torch.equal(prompt_and_steps(copy_), prompt_and_steps(like))
    assert copied.model.norm.weight is not faster.model.norm.weight


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
@torch.no_grad()
def test_the_compiler_takes_transformers_forms_in_one_graph(kind):
    eager, faster = eager_and_faster(kind)
    for model in (eager, faster):
        model.set_experts_implementation("halmoe")
    compiled = torch.compile(faster, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(TOKENS).logits, eager(TOKENS).logits)


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
@pytest.mark.parametrize("is_training", [False, True])
def test_gradients_have_eagers_bits(kind, is_training):
    models = eager_and_faster(kind)
    for model in models:
        model.train(is_training)
        if is_training:  # Its first pass records no gradient.
            model.gradient_checkpointing_enable({"use_reentrant": True})
        model(TOKENS[:1, :20], labels=TOKENS[:1, :20], use_cache=False).loss.backward()
    for theirs, own in zip(*(model.parameters() for model in models), strict=True):
        assert torch.equal(own.grad, theirs.grad)


@torch.no_grad()
def test_whoever_asks_for_the_attention_weights_gets_them():
    eager, faster = eager_and_faster("gpt_oss")
    expected = eager(TOKENS, output_attentions=True).attentions
    torch.testing.assert_close(faster(TOKENS, output_attentions=True).attentions, expected)
    faster.config.output_attentions = True
    torch.testing.assert_close(faster(TOKENS).attentions, expected)
    faster.config.output_attentions, seen = False, []
    faster.model.layers[0].self_attn.register_forward_hook(lambda *call: seen.append(call[2][1]))
    faster(TOKENS)
    torch.testing.assert_close(seen[0], expected[0])


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        (None, "apply_rotary_pos_emb", lambda q, k, cos, sin: (q, k)),
        (None, "rotate_half", lambda x: x),
        ("Qwen3MoeRMSNorm", "forward", lambda module, x: x.tanh()),
    ],
)
def test_a_later_patch_of_transformers_is_obeyed(owner, name, patch, monkeypatch):
    eager, faster = eager_and_faster("qwen3_moe")
    before, source = prompt_and_steps(faster), sys.modules[type(eager).__module__]
    monkeypatch.setattr(getattr(source, owner) if owner else source, name, patch)
    assert relative_error(prompt_and_steps(eager), before.double()) > 1e-2
    torch.testing.assert_close(prompt_and_steps(faster), prompt_and_steps(eager), atol=2e-5, rtol=0)


@pytest.mark.parametrize("scale", [0, 1e-4, 1, 1e4])
@torch.no_grad()
def test_a_norm_leaves_its_input_and_keeps_its_epsilon(scale):
    eager, faster = eager_and_faster("qwen3_moe")
    x = scale * (torch.randn(5, 64) + 3)
    original = x.clone()
    torch.testing.assert_close(faster.model.norm(x), eager.model.norm(original))
    assert torch.equal(x, original)
