"""Where `from_pretrained` puts a model's experts. The decision needs no GPU."""

import logging

import pytest
import torch
from published import write_checkpoint
from test_gguf import written

import halmoe
from halmoe.transformers import cache_counts, from_pretrained
from halmoe.transformers._loading import card, pretrained
from halmoe.transformers._loading.residence import (
    LayerSize,
    Needs,
    Room,
    checked_expert_memory,
    residence_for,
)

GIB = 2**30
#: 16 GiB of experts, in layers of two sizes.
NEEDS = Needs({f"{n}": LayerSize(128, (3, 5)[n % 2] * GIB // 8) for n in range(32)}, others=GIB)


def cached_bytes(slots):
    return sum(slots[name] * nbytes / count for name, (count, nbytes) in NEEDS.layers.items())


@pytest.mark.parametrize(
    ("card_gib", "host_gib", "asked", "kind"),
    [
        (19, 1, None, "resident"),
        (18.9, 64, None, "paged"),
        (18, 64, 16 * GIB, "resident"),
        (80, 64, 15 * GIB, "paged"),
        (80, 64, 1000 * GIB, "resident"),
        (80, 64, "cpu", "cpu"),
        (10, 17, None, "cpu"),
        (1.1, 64, None, "paged"),
        (0.9, 64, None, "too large"),
        (0.9, 64, "cpu", "too large"),
    ],
)
def test_what_goes_where(card_gib, host_gib, asked, kind):
    residence = residence_for(NEEDS, Room(int(card_gib * GIB), host_gib * GIB), asked)
    assert residence.kind == kind
    assert (residence.slots is not None) == (kind == "paged")
    assert "16.00 GiB of experts" in residence.account
    assert "1.00 GiB of other weights" in residence.account


@pytest.mark.parametrize(
    ("card_gib", "asked", "budget_gib"),
    [(10, None, 7), (4, None, 2), (1.1, None, 0), (10, 9 * GIB, 9), (10, 12 * GIB, 7), (10, 0, 0)],
)
def test_the_caches_fill_their_budget_evenly(card_gib, asked, budget_gib):
    slots = residence_for(NEEDS, Room(int(card_gib * GIB), 64 * GIB), asked).slots
    assert budget_gib * GIB - 5 * 2**20 < cached_bytes(slots) <= budget_gib * GIB
    assert max(slots.values()) - min(slots.values()) <= 1


def test_what_is_left_of_a_share_becomes_slots():
    budget = 5 * GIB + 100 * 2**20
    slots = residence_for(NEEDS, Room(80 * GIB, 64 * GIB), budget).slots
    assert set(slots.values()) == {40, 41}
    assert budget - 3 * 2**20 < cached_bytes(slots) <= budget


def test_sizes():
    given = ["6GiB", "1.5 GB", "512MiB", "123", 0, "cpu", None]
    assert list(map(checked_expert_memory, given)) == [
        *(6 * GIB, 15 * 10**8, GIB // 2, 123, 0, "cpu", None)
    ]
    for bad in (-1, 0.5, True, "6G", "1.5", "gpu", "-1GB"):
        with pytest.raises(ValueError, match=r"expert_memory is .*, but must be a whole number"):
            checked_expert_memory(bad)


def test_a_size_needs_a_card(tmp_path):
    with pytest.raises(ValueError, match="expert_memory needs device_map='cuda'"):
        from_pretrained(tmp_path, expert_memory="1GiB")


@pytest.fixture
def pretend_card(monkeypatch):
    """Loads stop once they have decided for a card with this much room."""

    def pretend(room):
        monkeypatch.setattr(pretrained, "_device_of", lambda _: torch.device("cuda"))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 6))
        monkeypatch.setattr(card, "room_on", lambda _: room)
        monkeypatch.setattr(pretrained, "fill_layers", stop_on_a_card)

    def stop_on_a_card(model, held, settings, device, residence, fill=pretrained.fill_layers):
        if device.type == "cuda":
            raise InterruptedError(model.dtype, residence)
        fill(model, held, settings, device, residence)

    return pretend


def write_model(folder):
    written(folder, "qwen3moe", moe_intermediate_size=128)


def decision(folder, **options):
    with pytest.raises(InterruptedError) as stopped:
        from_pretrained(folder, device_map="cuda", **options)
    return stopped.value.args


def test_one_line_says_what_went_where(pretend_card, tmp_path, caplog):
    write_model(tmp_path)
    pretend_card(Room(GIB, GIB))
    with caplog.at_level(logging.WARNING, "halmoe"):
        dtype, residence = decision(tmp_path, expert_memory="0.5MiB")
    assert (dtype, residence.kind) == (torch.bfloat16, "paged")
    assert caplog.messages == [f"halmoe: {residence.account}"]
    assert decision(tmp_path, dtype=torch.float32)[0] == torch.float32
    assert decision(tmp_path, pack=False)[1].kind == "cpu"


def test_a_host_that_cannot_pin_them_runs_the_experts(pretend_card, tmp_path):
    write_model(tmp_path)
    pretend_card(Room(GIB, 2**18))
    with pytest.warns(UserWarning, match=r"run on the CPU, .* the host can pin only 0\.2"):
        assert decision(tmp_path, expert_memory=0)[1].kind == "cpu"


def test_a_card_that_is_too_small_is_refused_unless_it_was_not_asked_for(pretend_card, tmp_path):
    write_model(tmp_path)
    pretend_card(Room(2**16, GIB))
    with pytest.raises(ValueError, match=r"has 0\.06 MiB free, which is too little for"):
        from_pretrained(tmp_path, device_map="cuda")
    with pytest.warns(UserWarning, match="so the whole model runs on the CPU"):
        model = from_pretrained(tmp_path, device_map="auto")
    assert (model.device.type, model.dtype) == ("cpu", torch.float32)
    assert cache_counts(model) == halmoe.CacheCounts(0, 0)


def test_the_estimate_has_codebooks_at_their_width_on_the_card(pretend_card, tmp_path):
    written(tmp_path, "qwen3moe", formats={"exps": "IQ2_XXS"}, moe_intermediate_size=256)
    pretend_card(Room(GIB, GIB))
    # The file has 0.39 MiB of experts, and packing adds a tenth.
    assert decision(tmp_path, expert_memory="0.41MiB")[1].kind == "paged"
    assert decision(tmp_path, expert_memory="0.45MiB")[1].kind == "resident"


@pytest.mark.parametrize(
    ("layout", "options"),
    [("gguf", {}), ("gguf", {"quantize": "q4_0"}), ("fp8 blocks", {}), ("mxfp4 of gpt-oss", {})],
)
def test_the_estimate_is_near_the_packed_size(layout, options, pretend_card, tmp_path, monkeypatch):
    write_model(tmp_path) if layout == "gguf" else write_checkpoint(tmp_path, layout)
    model = from_pretrained(tmp_path, **options)
    packed = [module._halmoe_packed for module in model.modules() if hasattr(module, "has_gate")]
    pretend_card(Room(GIB, GIB))
    seen = []
    monkeypatch.setattr(card, "residence_for", lambda *a: seen.append(a[0]) or residence_for(*a))
    decision(tmp_path, **options)
    estimates = [layer.nbytes for layer in seen[0].layers.values()]
    assert estimates == pytest.approx([experts.nbytes for experts in packed], rel=0.15)
