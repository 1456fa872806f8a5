"""What is done to a packed model is applied or refused, and a refusal changes nothing."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from gguf_models import tiny_gguf, write_gguf
from published import logit_error, write_checkpoint
from tiny_models import experts_in
from unrounded import from_pretrained

pytestmark = pytest.mark.filterwarnings("ignore:halmoe. a packed layer's weight")


def assign_data(module):
    module.weight.data = torch.ones(module.weight.shape) / 9


def assign(module):
    module.weight = torch.nn.Parameter(torch.ones(module.weight.shape) / 9)


def edit_a_view(module):
    module.weight.data[::2] *= 3


def load_state(module):
    module.load_state_dict({"weight": torch.ones(module.weight.shape) / 9})


@pytest.mark.parametrize("edit", [assign_data, assign, edit_a_view, load_state])
@pytest.mark.parametrize(
    "name", ["lm_head", "model.embed_tokens", "model.layers.0.self_attn.q_proj"]
)
def test_an_edit_of_a_dense_layer_is_applied(name, edit, tmp_path):
    eager, metadata, tensors = tiny_gguf("granitemoe")  # Its head is tied to its embedding.
    write_gguf(tmp_path / "tiny.gguf", "granitemoe", metadata, tensors)
    model = from_pretrained(tmp_path)
    edit(eager.get_submodule(name))
    assert logit_error(model, eager) > 1e-3
    edit(model.get_submodule(name))
    assert logit_error(model, eager) < 1e-4


def test_the_experts_refuse_every_edit_and_read(tmp_path):
    eager = write_checkpoint(tmp_path, "mxfp4 of gpt-oss")
    model = from_pretrained(tmp_path)
    experts, weight = experts_in(model)[0], experts_in(eager)[0].down_proj
    assert (experts.down_proj.shape, experts.down_proj.dtype) == (weight.shape, weight.dtype)
    for attempt in (
        lambda: setattr(experts, "down_proj", weight),
        lambda: setattr(experts, "down_proj_bias", torch.zeros(8, 256)),
        lambda: setattr(experts.down_proj, "data", weight.data),
        lambda: experts.gate_up_proj.zero_(),
        lambda: experts.requires_grad_(True),
        lambda: np.from_dlpack(experts.down_proj),
    ):
        with pytest.raises(RuntimeError, match="cannot be read or changed"):
            attempt()
    experts.requires_grad_(False)
    assert logit_error(model, eager) < 1e-4


@pytest.mark.parametrize("read", [np.from_dlpack, np.asarray])
def test_a_dense_weight_reads_as_its_values(read, tmp_path):
    eager = write_checkpoint(tmp_path, "int4 rows")
    query = from_pretrained(tmp_path).model.layers[0].self_attn.q_proj
    with pytest.raises(RuntimeError, match="weight is packed"):
        torch.utils.dlpack.to_dlpack(query.weight)
    with pytest.warns(UserWarning, match="now an ordinary one"):
        values = read(query.weight)
    np.testing.assert_array_equal(values, eager.model.layers[0].self_attn.q_proj.weight.data)


@pytest.mark.parametrize("size", [50, 120])
def test_the_vocabulary_can_be_resized(size, tmp_path):
    eager = write_checkpoint(tmp_path, "fp8 blocks")
    model, tokens = from_pretrained(tmp_path), torch.arange(50)[None]
    model.resize_token_embeddings(size)
    actual, kept = model(tokens).logits, min(size, 99)
    assert actual.shape[-1] == len(model.get_input_embeddings().weight) == size
    torch.testing.assert_close(
        actual[..., :kept], eager(tokens).logits[..., :kept], atol=1e-4, rtol=0
    )


def test_other_models_are_untouched(tmp_path):
    write_checkpoint(tmp_path, "int4 rows")
    from_pretrained(tmp_path)
    for name in ("experts", "base_layer", "original_module"):
        module = torch.nn.ModuleDict({name: torch.nn.ReLU()})
        setattr(module, name, None)
        assert getattr(module, name) is None


def test_the_back_end_survives_the_loss_of_transformers_private_names():
    program = """
import sys, torch, transformers.integrations.moe
from transformers import MixtralConfig, MixtralForCausalLM
import transformers.core_model_loading as loading
del loading.rename_source_key
sys.modules["transformers.integrations.ggml"] = None
vars(transformers.integrations).pop("ggml", None)  # Older releases have imported it by now.
import halmoe.transformers
sizes = dict(hidden_size=32, intermediate_size=8, num_hidden_layers=1, vocab_size=9)
model = MixtralForCausalLM(MixtralConfig(head_dim=8, **sizes))
model.set_experts_implementation("halmoe")
print(model(torch.tensor([[1]])).logits.shape)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "[1, 1, 9]" in run.stdout, run.stderr
    assert "could not register GGUF tokenizers" in run.stderr
