"""Whole models on a card: loaded, prepared and paged."""

import pytest
import torch
from on_device import DEVICE, needs_device
from published import TOKENS, logit_error, logits, write_checkpoint
from reference import relative_error
from test_gguf import written
from tiny_models import experts_in, tiny_model

from halmoe.transformers import cache_counts, from_pretrained, prepare

pytestmark = needs_device
FORMATS = {"gate_exps": "Q4_K", "up_exps": "Q4_K", "down_exps": "Q5_0", "attn_k": "Q4_0"}


def write_model(folder, architecture="qwen3moe"):
    width = "moe_intermediate_size" if architecture == "qwen3moe" else "intermediate_size"
    return written(folder, architecture, formats=FORMATS, **{width: 256})


def devices_of_packed(model):
    packed = [vars(module).get("_halmoe_packed") for module in model.modules()]
    return [each.device.partition(":")[0] for each in packed if each is not None]


@pytest.mark.parametrize("architecture", ["qwen3moe", "granitemoe", "gpt-oss"])
def test_a_gguf_file(architecture, tmp_path):
    eager = write_model(tmp_path, architecture)
    exact = from_pretrained(tmp_path, device_map=DEVICE, dtype=torch.float32)
    assert logit_error(exact, eager) < 1e-4
    model = from_pretrained(tmp_path, device_map=DEVICE)
    assert model.dtype == torch.bfloat16
    assert logit_error(model, eager) < 0.2  # Rounding may send a token to another expert.
    assert {parameter.device.type for parameter in model.parameters()} == {DEVICE}
    assert set(devices_of_packed(model)) == {DEVICE}
    assert len(devices_of_packed(model)) > 4 * len(experts_in(model))
    assert model.get_memory_footprint() < 1.35 * (tmp_path / "tiny.gguf").stat().st_size


@pytest.mark.parametrize("layout", ["fp8 blocks", "mxfp4 of gpt-oss", "gptq"])
def test_a_checkpoint_resident_paged_and_split(layout, tmp_path):
    eager = write_checkpoint(tmp_path, layout)
    eager(TOKENS, labels=TOKENS).loss.backward()
    expected, results = eager.get_input_embeddings().weight.grad.double(), {}
    for memory in (None, 0, "cpu"):
        model = from_pretrained(tmp_path, device_map=DEVICE, dtype="float32", expert_memory=memory)
        assert logit_error(model, eager) < 1e-4, memory
        assert (cache_counts(model).misses > 0) == (memory == 0)
        assert ("cpu" in devices_of_packed(model)) == (memory == "cpu")
        model(TOKENS.to(DEVICE), labels=TOKENS.to(DEVICE)).loss.backward()
        gradient = model.get_input_embeddings().weight.grad.cpu()
        assert relative_error(gradient, expected) < 1e-4, memory
        results[memory] = logits(model)
    assert torch.equal(results[0], results[None])


def test_expert_memory_bounds_what_the_card_holds(tmp_path):
    write_model(tmp_path)

    def expert_bytes(**options):
        model = from_pretrained(tmp_path, device_map=DEVICE, **options)
        return sum(experts._halmoe_packed.nbytes for experts in experts_in(model))

    half = expert_bytes() // 2
    assert 0.6 * half < expert_bytes(expert_memory=half) < 1.1 * half


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
@pytest.mark.parametrize("options", [{}, {"quantize": {"down": "q8_0", "dense": "q8_0"}}], ids=str)
def test_prepare_packs_a_model_where_it_is(kind, options):
    on_host, on_card = (
        prepare(tiny_model(kind, intermediate_size=32).to(device), dense=True, **options)
        for device in ("cpu", DEVICE)
    )
    assert set(devices_of_packed(on_card)) == {DEVICE}
    assert logit_error(on_card, on_host) < 1e-4


def test_moving_a_prepared_model_leaves_its_experts_on_the_host():
    model = prepare(tiny_model()).to(DEVICE)
    assert set(devices_of_packed(model)) == {"cpu"}
    assert logit_error(model, tiny_model()) < 1e-4
