"""Tuning, merging and saving a model on a card, against the same on the CPU."""

import copy

import pytest
from on_device import DEVICE, needs_device
from published import LAYOUTS, TOKENS, float_model, logit_error, write_checkpoint
from reference import relative_error
from test_cuda_models import devices_of_packed, write_model
from test_tuning import EXPERTS, ON_EXPERTS, adapted, load, trained, write
from tiny_models import experts_in

from halmoe.transformers import merge_and_unload

pytestmark = [needs_device, pytest.mark.filterwarnings("ignore:halmoe. merging rounds")]
SOURCES = ["gptq", "int4 rows", "granitemoe", "mxfp4 of gpt-oss", "gpt-oss"]


def adapted_on_both(folder, memory, **settings):
    on_host = adapted(load(folder), **settings)
    on_card = adapted(load(folder, device_map=DEVICE, expert_memory=memory), **settings)
    for name, parameter in trained(on_card).items():
        parameter.data.copy_(trained(on_host)[name])
    return on_host, on_card


def slots_of(model):
    return [experts._halmoe_packed.cache_slots for experts in experts_in(model)]


@pytest.mark.parametrize("memory", [None, 0, "cpu"])
@pytest.mark.parametrize("source", SOURCES)
def test_logits_and_gradients(source, memory, tmp_path):
    write(tmp_path, source)
    on_host, on_card = adapted_on_both(tmp_path, memory, **ON_EXPERTS)
    assert logit_error(on_card, on_host) < 1e-4
    for model, tokens in ((on_host, TOKENS), (on_card, TOKENS.to(DEVICE))):
        model(tokens, labels=tokens, use_cache=False).loss.backward()
    for name, parameter in trained(on_card).items():
        expected = trained(on_host)[name].grad.double()
        assert relative_error(parameter.grad.cpu(), expected) < 1e-4, name


@pytest.mark.parametrize("memory", [None, 0])
@pytest.mark.parametrize("targets", [EXPERTS, EXPERTS[:1], EXPERTS[1:]], ids=str)
@pytest.mark.parametrize("source", SOURCES)
def test_merging_leaves_a_model_where_it_was(source, targets, memory, tmp_path):
    write(tmp_path, source)
    on_host, on_card = adapted_on_both(
        tmp_path, memory, **ON_EXPERTS | {"target_parameters": targets}
    )
    base = on_card.get_base_model()
    before, places = copy.deepcopy(on_card), (devices_of_packed(base), slots_of(base))
    on_card.merge_adapter()
    on_card.unmerge_adapter()
    assert logit_error(on_card, before) < 1e-5

    formats = dict.fromkeys(("gate_up", "down"), "q8_0")
    expected, merged = (merge_and_unload(model, formats) for model in (on_host, on_card))
    assert (devices_of_packed(merged), slots_of(merged)) == places
    assert logit_error(merged, expected) < 2e-3  # A sum in another order may round the other way.
    merged.save_pretrained(tmp_path / "merged")
    assert logit_error(load(tmp_path / "merged"), merged) < 1e-4


def test_merging_keeps_a_format_that_unpacks_as_floats(tmp_path):
    write_model(tmp_path)
    settings = {"target_modules": [], "target_parameters": EXPERTS[1:]}
    on_host, on_card = adapted_on_both(tmp_path, None, **settings)
    size = on_card.get_memory_footprint()
    with pytest.warns(UserWarning, match="from q4_k to q4_k"):
        merged = on_card.merge_and_unload()
    assert merged.get_memory_footprint() <= size
    assert logit_error(merged, on_host.merge_and_unload()) < 0.1


@pytest.mark.parametrize("memory", [None, 0])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_saved_model_has_the_bytes_that_the_cpu_writes(layout, memory, tmp_path):
    write_checkpoint(tmp_path / "source", layout)
    saved = []
    for options in ({}, {"device_map": DEVICE, "expert_memory": memory}):
        load(tmp_path / "source", **options).save_pretrained(tmp_path / "saved")
        saved.append({path: path.read_bytes() for path in (tmp_path / "saved").iterdir()})
    assert [path for path in saved[0] if saved[0][path] != saved[1][path]] == []


@pytest.mark.parametrize("quantize", [None, "q4_0", "fp8"])
def test_a_gate_and_an_up_that_came_as_one_matrix(quantize, tmp_path):
    float_model("granitemoe").save_pretrained(tmp_path)
    model = load(tmp_path, device_map=DEVICE, quantize=quantize)
    model.save_pretrained(tmp_path / "saved")
    assert logit_error(load(tmp_path / "saved"), model) < 1e-4
