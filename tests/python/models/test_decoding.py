"""The parts of a replayed step that need no card."""

import pytest
import torch
from published import TOKENS
from tiny_models import MODELS, tiny_model

from halmoe.transformers import prepare
from halmoe.transformers._decoding.norms import fuse_norms
from halmoe.transformers._decoding.twin import dissolve, twin_of


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_a_twin_with_fused_norms_has_the_logits_and_leaves_the_model_alone(kind):
    model = prepare(tiny_model(kind))
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.uniform_(0.5, 1.5)
    expected, classes = model(TOKENS).logits, [type(module) for module in model.modules()]
    twin = twin_of(model)
    fuse_norms(twin)
    if kind in ("qwen3_moe", "gpt_oss"):  # The second rounds in another order.
        assert (type(twin.model.norm) is type(model.model.norm)) == (kind == "gpt_oss")
    torch.testing.assert_close(twin(TOKENS).logits, expected, atol=1e-4, rtol=1e-4)
    dissolve(twin)
    assert [type(module) for module in model.modules()] == classes
    assert torch.equal(model(TOKENS).logits, expected)
