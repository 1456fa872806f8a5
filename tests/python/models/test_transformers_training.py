"""The back end wherever it has to go through halmoe.torch."""

import pytest
import torch
from reference import relative_error
from tiny_models import batch, experts_in, tiny_model

from halmoe.transformers import prepare

TOKENS = torch.randint(3, 99, (2, 9), generator=torch.Generator().manual_seed(0))
KINDS = [("mixtral", {}), ("gpt_oss", {}), ("nemotron_h", {}), ("mixtral", {"hidden_act": "prelu"})]
FUSED_AND_NOT = pytest.mark.parametrize(("kind", "settings"), KINDS)


@FUSED_AND_NOT
def test_gradients_match_eager(kind, settings):
    models = tiny_model(kind, **settings), tiny_model(kind, "eager", **settings)
    for model in models:
        model(TOKENS, labels=TOKENS, use_cache=False).loss.backward()
    for ours, eager in zip(*(model.parameters() for model in models), strict=True):
        assert relative_error(ours.grad, eager.grad.double()) < 1e-4


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss", "nemotron_h"])
def test_the_rest_of_a_prepared_model_trains(kind):
    models = prepare(tiny_model(kind)), tiny_model(kind, "eager")
    for model in models:
        model(TOKENS, labels=TOKENS, use_cache=False).loss.backward()
    for name, ours in models[0].named_parameters():
        assert relative_error(ours.grad, models[1].get_parameter(name).grad.double()) < 1e-4


@torch.no_grad()
@FUSED_AND_NOT
def test_autocast_computes_in_half_precision(kind, settings):
    experts, inputs = experts_in(tiny_model(kind, **settings))[0], batch(9)
    exact = experts(*inputs).double()
    with torch.autocast("cpu", torch.bfloat16):
        out = experts(*inputs)
    assert out.dtype == torch.float32
    assert 1e-4 < relative_error(out, exact) < 2e-2


@pytest.mark.parametrize(("kind", "settings"), [*KINDS, ("lfm2_moe", {})])
def test_compiles_as_one_graph(kind, settings):
    torch.compiler.reset()
    experts = experts_in(tiny_model(kind, **settings))[0]
    compiled = torch.compile(experts, fullgraph=True, backend="aot_eager")
    for inputs in (batch(9), batch(5)):
        assert relative_error(compiled(*inputs), experts(*inputs).double()) < 1e-6


@torch.no_grad()
def test_a_prepared_model_compiles_and_changes_dtype():
    torch.compiler.reset()
    experts, (x, ids, weights) = prepare(experts_in(tiny_model())[0]), batch(9)
    expected = experts(x, ids, weights)
    assert torch.equal(torch.compile(experts, backend="aot_eager")(x, ids, weights), expected)
    assert relative_error(experts.half()(x.half(), ids, weights), expected.double()) < 2e-3
