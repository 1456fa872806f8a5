"""The back end among hooks, global settings, adapters and unusual weights."""

import contextlib
import gc
import json

import pytest
import torch
import transformers
from reference import relative_error
from test_transformers import TOKENS, error_beside_transformers, logits
from tiny_models import batch, experts_in, tiny_model
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.modules import module as every_module
from transformers.integrations.moe import grouped_mm_experts_forward

from halmoe.transformers import _formula, prepare


def halved_first(tensors):
    return (tensors[0] / 2,)


#: For each kind, a hook that changes the gradient.
HOOKS = {
    "forward_pre_hook": halved_first,
    "forward_hook": lambda inputs, output: output / 2,
    "full_backward_pre_hook": halved_first,
    "full_backward_hook": lambda of_inputs, of_outputs: (0 * of_inputs[0],),
}


@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize(("kind", "change"), HOOKS.items(), ids=HOOKS)
def test_any_hook_on_the_activation_runs(kind, change, is_global):
    x, ids, weights = batch(9)

    def gradient(implementation, is_hooked=True):
        experts = experts_in(tiny_model(implementation=implementation))[0]

        def hook(module, *values):
            return change(*values) if is_hooked and module is experts.act_fn else None

        register = getattr(every_module, f"register_module_{kind}")
        with (register if is_global else getattr(experts.act_fn, f"register_{kind}"))(hook):
            return torch.autograd.grad(experts(x.requires_grad_(), ids, weights).sum(), x)[0]

    expected = gradient("eager").double()
    assert relative_error(gradient("halmoe"), expected) < 1e-5
    assert relative_error(gradient("eager", is_hooked=False), expected) > 0.1


@torch.no_grad()
def test_a_prepared_model_refuses_a_hook_that_it_would_skip():
    experts, inputs = prepare(experts_in(tiny_model())[0]), batch(9)
    expected = experts(*inputs)
    with experts.act_fn.register_full_backward_hook(lambda *unused: None):
        assert torch.equal(experts(*inputs), expected)
    with (
        every_module.register_module_forward_hook(lambda *unused: None),
        pytest.raises(RuntimeError, match="or run a hook"),
    ):
        experts(*inputs)


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "float16": lambda: default_dtype(torch.float16),
    "float64": lambda: default_dtype(torch.float64),
    "meta": lambda: torch.device("meta"),
    "fake": FakeTensorMode,
    "autocast": lambda: torch.autocast("cpu"),
    "inference": torch.inference_mode,
    "dual level": torch.autograd.forward_ad.dual_level,
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss", "nemotron_h"])
def test_the_probe_ignores_the_callers_settings(kind, setting):
    experts = experts_in(tiny_model(kind))[0]
    _formula._probe.cache_clear()
    with SETTINGS[setting]():
        assert _formula.fused_options(experts) is not None


def test_a_patched_activation_class_is_probed_again(monkeypatch):
    experts = experts_in(tiny_model())[0]
    assert _formula.fused_options(experts) is not None
    monkeypatch.setattr(type(experts.act_fn), "forward", lambda self, rows: rows.tanh())
    assert error_beside_transformers(experts) < 1e-5


def test_export_may_be_a_models_first_call():
    model = tiny_model(num_hidden_layers=1)
    _formula._probe.cache_clear()
    program = torch.export.export(model, (TOKENS.flip(1),), {"use_cache": False})
    assert "halmoe.moe" in str(program.graph)
    expected = logits(tiny_model(implementation="eager", num_hidden_layers=1))
    assert relative_error(program.module()(TOKENS, use_cache=False).logits, expected) < 1e-4


def test_a_model_runs_on_the_meta_device():
    _formula._probe.cache_clear()
    out = tiny_model().to("meta")(TOKENS.to("meta")).logits
    assert (out.device.type, out.shape) == ("meta", (*TOKENS.shape, 99))


def test_a_graph_that_outlived_its_prepared_model_says_so():
    experts, inputs = prepare(experts_in(tiny_model())[0]), batch(9)
    graph = make_fx(experts)(*inputs)
    assert torch.equal(graph(*inputs), experts(*inputs))
    del experts
    gc.collect()
    with pytest.raises(RuntimeError, match="no longer exists"):
        graph(*inputs)


class Adapter(torch.nn.Module):
    """As PEFT wraps a module whose parameter it adapts."""

    def __init__(self, base_layer, merged):
        super().__init__()
        self.base_layer, self.merged = base_layer, merged

    def forward(self, *inputs):
        changed = {} if self.merged else {"down_proj": 2 * self.base_layer.down_proj}
        return torch.func.functional_call(self.base_layer, changed, inputs)


def test_experts_under_an_unmerged_adapter_are_not_packed():
    model = tiny_model()
    for layer, merged in zip(model.model.layers, (False, True), strict=True):
        layer.mlp.experts = Adapter(layer.mlp.experts, merged)
    expected = logits(model)
    with pytest.warns(UserWarning, match="an adapter that is not merged wraps it"):
        prepare(model)
    assert ["down_proj" in experts._parameters for experts in experts_in(model)] == [True, False]
    assert relative_error(logits(model), expected) < 1e-4


class Opaque(torch.Tensor):
    """As a quantised weight is: it has no memory of its own, and knows few operators."""

    @staticmethod
    def __new__(cls, shape):
        return torch.Tensor._make_wrapper_subclass(cls, shape)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        if function is not torch.ops.aten.detach.default:
            raise NotImplementedError(str(function))
        return cls(args[0].shape)


@torch.no_grad()
@pytest.mark.parametrize("activation", ["silu", "tanh"])
def test_weights_of_a_class_that_lacks_our_operators_are_refused_by_name(activation):
    experts = experts_in(tiny_model(hidden_act=activation))[0]
    experts.down_proj = torch.nn.Parameter(Opaque(experts.down_proj.shape), requires_grad=False)
    with pytest.warns(UserWarning, match="down_proj is a Opaque"):
        prepare(experts)
    with pytest.raises(TypeError, match="cannot run on a Opaque"):
        experts(*batch(9))


@torch.no_grad()
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda experts: experts.down_proj[-1, -1].fill_(torch.nan), "finite"),
        (lambda experts: experts.gate_up_proj[-1, -1].fill_(-1e6), "q4_0"),
        (lambda experts: setattr(experts.down_proj, "data", experts.down_proj[:7]), "down"),
    ],
)
def test_prepare_checks_every_layer_before_it_changes_one(spoil, reason):
    model = tiny_model(implementation="eager", intermediate_size=32)
    spoil(experts_in(model)[-1])
    with pytest.raises(ValueError, match=rf"prepare: model\.layers\.1\..* cannot be .*{reason}"):
        prepare(model, "q4_0")
    assert all("down_proj" in experts._parameters for experts in experts_in(model))
    assert model.config._experts_implementation == "eager"


def with_an_odd_header(path):
    """MLX writes safetensors files without the padding that aligns their tensors."""
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end])).encode()
    header += b" " * (1 - len(header) % 2)
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])


def at_an_odd_address(tensor):
    memory = bytearray(b"-" + tensor.detach().numpy().tobytes())
    return torch.frombuffer(memory, dtype=tensor.dtype, offset=1).view(tensor.shape)


def test_a_checkpoint_with_an_odd_header_gives_eagers_logits(tmp_path):
    eager = tiny_model("gpt_oss", "eager")
    eager.save_pretrained(tmp_path)
    with_an_odd_header(tmp_path / "model.safetensors")
    load = transformers.AutoModelForCausalLM.from_pretrained
    model = load(tmp_path, experts_implementation="halmoe")
    assert relative_error(logits(model), logits(eager)) < 1e-4


@pytest.mark.parametrize("how", ["in place", "traced", "prepared", "quantised"])
def test_weights_at_an_odd_address(how):
    inputs = batch(9)

    def run(place):
        experts = experts_in(tiny_model("gpt_oss", intermediate_size=32))[0]
        for parameter in experts.parameters():
            parameter.data = place(parameter.data)
        if how in ("prepared", "quantised"):
            prepare(experts, "q8_0" if how == "quantised" else None)
        with torch.inference_mode(how == "in place"):
            out = (make_fx(experts)(*inputs) if how == "traced" else experts)(*inputs)
        assert not any(parameter.is_inference() for parameter in experts.parameters())
        return out

    assert torch.equal(run(at_an_odd_address), run(torch.clone))


@pytest.mark.parametrize("is_grad_on", [False, True])
@pytest.mark.parametrize("of_x", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("of_weights", [torch.float32, torch.bfloat16], ids=str)
def test_mixed_dtypes_in_steps(of_weights, of_x, is_grad_on):
    experts = experts_in(tiny_model(hidden_act="tanh"))[0].to(of_weights)
    x, ids, weights = batch(9)
    with torch.set_grad_enabled(is_grad_on):
        out = experts(x.to(of_x), ids, weights)
    expected = grouped_mm_experts_forward(experts, x.to(of_x), ids, weights)
    assert out.dtype == expected.dtype
    assert relative_error(out, expected.double()) < 2e-2
