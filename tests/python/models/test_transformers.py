import copy
import functools
import inspect
import types
import weakref
from unittest import mock

import pytest
import torch
import transformers
from reference import relative_error
from tiny_models import MODELS, batch, experts_in, tiny_model
from transformers.activations import ACT2CLS, ACT2FN
from transformers.integrations.moe import grouped_mm_experts_forward

import halmoe
from halmoe.transformers import _backend, _formula, prepare

TOKENS = torch.randint(3, 99, (2, 19), generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def logits(model):
    return model(TOKENS, use_cache=False).logits.double()


@torch.no_grad()
def error_beside_transformers(experts):
    inputs = batch(13, scale=4)
    return relative_error(experts(*inputs), grouped_mm_experts_forward(experts, *inputs).double())


@pytest.mark.parametrize("kind", MODELS)
def test_float32_matches_eager(kind):
    expected = logits(tiny_model(kind, "eager"))
    model = tiny_model(kind)
    assert all(_formula.fused_options(experts) for experts in experts_in(model))
    # Equal bits would not show that eager ran instead: on some CPUs the two round alike.
    with mock.patch.object(_backend, "_run", wraps=_backend._run) as back_end:
        assert relative_error(logits(model), expected) < 1e-4
        assert relative_error(logits(prepare(model)), expected) < 1e-4
    assert back_end.call_count == 2 * len(experts_in(model))


@pytest.mark.parametrize("kind", MODELS)
def test_bfloat16_is_as_close_to_float32_as_eager_is(kind):
    def token_error(model):
        # The median, because rounding anywhere can send a single token to another expert.
        return ((logits(model) - exact).norm(dim=-1) / exact.norm(dim=-1)).median()

    exact = logits(tiny_model(kind, "eager"))
    eager, model = tiny_model(kind, "eager").bfloat16(), tiny_model(kind).bfloat16()
    for step in (lambda model: model, prepare):
        assert token_error(step(model)) <= 1.5 * token_error(eager)
        assert relative_error(logits(model), exact) <= 1.5 * relative_error(logits(eager), exact)


@pytest.mark.parametrize("kind", ["mixtral", "nemotron_h"])
def test_every_activation_is_the_models_own(kind):
    experts = experts_in(tiny_model(kind))[0]
    for name in ACT2CLS:
        experts.act_fn = ACT2FN[name].float()
        assert error_beside_transformers(experts) < 1e-5, name


@pytest.mark.parametrize(
    ("kind", "name", "is_fused"),
    [
        ("bailing_hybrid", "BailingHybridExperts", False),
        ("beam", "BeamExperts", True),
        ("deepseek_v4", "DeepseekV4Experts", True),
        ("glm5_next", "Glm5NextTextExperts", True),
        ("hy_v4", "HYV4Experts", True),
        ("hy_v4_vl", "HYV4VLExperts", True),
        ("minimax_m3_vl", "MiniMaxM3VLExperts", True),
        ("openai_privacy_filter", "OpenAIPrivacyFilterExperts", True),
        ("step3p7", "Step3p7Experts", False),
    ],
)
def test_clamped_gates(kind, name, is_fused, monkeypatch):
    module = pytest.importorskip(f"transformers.models.{kind}.modeling_{kind}")
    experts = experts_in(tiny_model())[0]
    monkeypatch.setattr(type(experts), "_apply_gate", getattr(module, name)._apply_gate)
    experts.limit = experts.swiglu_limit = 3.0
    experts.alpha = experts.swiglu_alpha = 1.5
    assert (_formula.fused_options(experts) is not None) == is_fused
    assert error_beside_transformers(experts) < 1e-5


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
@pytest.mark.parametrize("how", ["instance", "class", "wrapped", "same name"])
def test_an_overridden_gate_runs(kind, how, monkeypatch):
    experts = experts_in(tiny_model(kind))[0]
    original = type(experts)._apply_gate

    def gate(self, projected):
        return original(self, projected).sin()

    if how == "instance":
        experts._apply_gate = types.MethodType(gate, experts)
    else:
        if how != "class":
            functools.update_wrapper(gate, original)
        if how == "same name":
            del gate.__wrapped__
        monkeypatch.setattr(type(experts), "_apply_gate", gate)
    assert error_beside_transformers(experts) < 1e-5


def test_a_hook_on_the_activation_runs():
    experts = experts_in(tiny_model())[0]
    experts.act_fn.register_forward_hook(lambda module, inputs, output: output + 1)
    assert error_beside_transformers(experts) < 1e-5


def test_a_norm_after_the_experts_runs_and_is_not_packed():
    if not hasattr(experts := experts_in(tiny_model())[0], "has_post_expert_norm"):
        pytest.skip("this release of transformers has no such norm")
    experts.has_post_expert_norm = True
    if "_apply_post_expert_norm" in inspect.getsource(grouped_mm_experts_forward):
        experts._apply_post_expert_norm = lambda rows, ids: rows.tanh() * (ids[:, None] + 1)
    else:
        experts.post_expert_norm = torch.tanh
    with pytest.warns(UserWarning, match="MixtralExperts is not packed"):
        prepare(experts)
    assert error_beside_transformers(experts) < 1e-5


@torch.no_grad()
@pytest.mark.parametrize("path", ["fused", "in steps", "prepared"])
def test_sentinel_ids_add_nothing(path):
    experts = experts_in(tiny_model("gpt_oss"))[0]
    x, ids, weights = batch(13, scale=4)
    is_remote = torch.rand(ids.shape) < 0.4
    expected = grouped_mm_experts_forward(experts, x, ids, weights * ~is_remote)
    if path == "in steps":
        experts._apply_gate = experts._apply_gate
    if path == "prepared":
        prepare(experts)
    actual = experts(x, ids + 8 * is_remote, weights.masked_fill(is_remote, torch.nan))
    assert relative_error(actual, expected.double()) < 1e-5


@torch.no_grad()
def test_edits_to_the_weights_are_seen():
    experts, inputs = experts_in(tiny_model())[0], batch(13, scale=4)
    before = experts(*inputs)
    experts.down_proj.data *= 2
    assert torch.equal(experts(*inputs), 2 * before)


def test_prepare_frees_the_originals_and_packs_tied_weights_once():
    model = tiny_model(implementation="eager")
    first, second = experts_in(model)
    second.gate_up_proj, second.down_proj = first.gate_up_proj, first.down_proj
    expected = logits(model)
    originals = [weakref.ref(parameter) for parameter in first.parameters()]
    assert prepare(prepare(model)) is model
    assert [original() for original in originals] == [None, None]
    assert first._halmoe_packed is second._halmoe_packed
    assert relative_error(logits(copy.deepcopy(model)), expected) < 1e-4


@torch.no_grad()
def test_prepare_leaves_mapped_weights_as_they_were_for_other_holders(tmp_path):
    tiny_model("granitemoe").save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    held = experts_in(model)[0].gate_up_proj
    held[3] += 1
    expected = held.clone()
    prepare(model)
    assert torch.equal(held, expected)


def test_a_prepared_model_refuses_what_needs_the_originals(tmp_path):
    model = tiny_model()
    model.save_pretrained(tmp_path)
    state, expected = model.state_dict(), logits(model)
    prepare(model)
    with pytest.raises(RuntimeError, match="state_dict would lack them"):
        model.state_dict()
    model.save_pretrained(tmp_path)
    assert relative_error(logits(type(model).from_pretrained(tmp_path)), expected) < 1e-4
    with pytest.raises(RuntimeError, match="cannot be loaded"):
        model.load_state_dict(state, strict=False)

    experts_in(model)[0].act_fn = torch.nn.ReLU()
    with pytest.raises(RuntimeError, match="activation cannot change"):
        logits(model)
    model.set_experts_implementation("eager")
    with pytest.raises(RuntimeError, match="'eager' cannot run them"):
        logits(model)


def test_prepare_refuses_bad_arguments():
    with pytest.raises(ValueError, match="no module uses transformers' experts interface"):
        prepare(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="quantize is 'q9'"):
        prepare(tiny_model(), quantize="q9")


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
@pytest.mark.parametrize("format", ["q8_0", "q4_0", "mxfp4"])
def test_a_quantised_model_is_eager_on_the_dequantised_weights(kind, format):
    eager = tiny_model(kind, "eager", intermediate_size=32)
    for experts in experts_in(eager):
        for weight in (experts.gate_up_proj.data, experts.down_proj.data):
            rows = weight.mT if experts.is_transposed else weight
            rows.copy_(halmoe.quantize(rows, format).dequantize())
    model = prepare(tiny_model(kind, intermediate_size=32), quantize=format)
    assert relative_error(logits(model), logits(eager)) < 1e-4
    with pytest.raises(RuntimeError, match="cannot be quantised now"):
        prepare(model, quantize=format)


def test_widths_that_fit_no_block_stay_in_floats():
    with pytest.warns(UserWarning, match=r"2 weights, such as .*down_proj, are not converted"):
        model = prepare(tiny_model(), quantize={"down": "q4_0"})
    assert relative_error(logits(model), logits(tiny_model(implementation="eager"))) < 1e-4
