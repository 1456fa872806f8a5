import torch
import transformers
from reference import relative_error

import halmoe.transformers  # noqa: F401


@torch.no_grad()
def test_a_tiny_model_matches_eager():
    config = transformers.Qwen3MoeConfig(
        vocab_size=99,
        hidden_size=64,
        moe_intermediate_size=40,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_experts=8,
        num_experts_per_tok=2,
        initializer_range=0.2,
    )
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="halmoe")
    tokens = torch.randint(99, (2, 11))
    ours = model(tokens).logits
    model.set_experts_implementation("eager")
    assert 0 < relative_error(ours, model(tokens).logits.double()) < 1e-4
