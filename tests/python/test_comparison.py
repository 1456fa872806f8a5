"""The peer comparison, on a model too small for its times to mean anything."""

import importlib
import importlib.util
import json
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import halmoe


@pytest.fixture
def bench(monkeypatch):
    """Imports a module of bench/."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    tiny = importlib.import_module("comparison.models").Model("Tiny", 256, 256, 8, 4)
    monkeypatch.setitem(sys.modules["comparison.models"].MODELS, "tiny", tiny)
    threads = torch.get_num_threads()
    yield importlib.import_module
    torch.set_num_threads(threads)


@pytest.fixture
def compare(bench, monkeypatch, tmp_path):
    ceilings = tmp_path / "ceilings"
    ceilings.write_text("""#!/bin/sh\necho '{"flops_per_second": 1e9, "bytes_per_second": 1e15}'""")
    ceilings.chmod(0o755)

    def run(options, out="run"):
        common = f"--models tiny --seconds 0.01 --ceilings {ceilings} --out {tmp_path / out}"
        monkeypatch.setattr(sys, "argv", ["", *common.split(), *options.split()])
        bench("compare").main()
        return json.loads((tmp_path / f"{out}.json").read_text())

    return run


def test_times_the_layer_beside_transformers(compare, tmp_path):
    cells = compare("--tokens 70 1 --routing uniform skewed hot --peers transformers")
    assert [cell["tokens"] for cell in cells] == [1, 70] * 3
    assert {"Experts", "moe", "eager bf16", "grouped_mm f32"} < cells[0]["sides"].keys()
    assert cells[0]["roofline_ms"] == pytest.approx(6 * 256 * 256 * 4 / 1e6)
    assert cells[0]["sides"]["eager f32"]["error"] < 1e-5 < cells[0]["sides"]["moe"]["error"]
    assert "| Tiny | 70 | 110 |" in (tmp_path / "run.md").read_text()


@pytest.mark.skipif(not importlib.util.find_spec("llama_cpp"), reason="needs llama-cpp-python")
def test_times_the_layer_beside_ggml(compare):
    cells = compare("--tokens 3 --routing uniform hot --weights f16 q4_0 q6_k --peers ggml")
    assert ["ggml" in cell["sides"] for cell in cells] == [True] * 6


def test_times_the_layer_beside_vllm(compare, capfd):
    (cell,) = compare("--tokens 70 --peers vllm")
    if "vllm" not in cell["sides"]:
        assert "no vllm: " in capfd.readouterr().err
        pytest.skip("needs vLLM, and a CPU with AMX")
    assert cell["sides"]["vllm"]["error"] < 4e-3
    assert cell["sides"]["vllm"]["ms"] > 0


def test_takes_the_ceiling_of_the_unit_in_use(bench):
    ceilings = {"flops_per_second": 1e3, "bfloat16_flops_per_second": 4e3, "bytes_per_second": 1e9}
    for weights, milliseconds in [("bf16", 2), ("f16", 8), ("q4_0", 8)]:
        cell = {"weights": weights, "ceilings": ceilings, "work": [(8, 1)], "sides": {}}
        bench("comparison.results").summarise(cell)
        assert cell["roofline_ms"] == pytest.approx(milliseconds)


def test_times_the_other_operations(compare, monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
    cells = compare("--operations gather gather_mm matmul --weights f32 --tokens 3 --peers torch")
    assert [list(cell["sides"]) for cell in cells] == [
        ["gather", "index_select"],
        ["gather_mm", "torch._grouped_mm"],
        ["gather_mm"],
    ]


def test_a_wrong_result_stops_the_run(compare, monkeypatch):
    moe = halmoe.moe
    monkeypatch.setattr(halmoe, "moe", lambda *batch, **weights: 1.1 * moe(*batch, **weights))
    with pytest.raises(SystemExit, match="moe differs from the reference"):
        compare("--tokens 2 --peers")


def test_merging_keeps_the_later_cell(compare, tmp_path):
    first, second = compare("--tokens 1 2 --peers", "a"), compare("--tokens 2 3 --peers", "b")
    assert compare(f"--merge {tmp_path}/a.json {tmp_path}/b.json") == [first[0], *second]


def test_hot_routing_gives_one_expert_half_the_routes(bench):
    cases = bench("comparison.cases")
    for model in bench("comparison.models").MODELS.values():
        ids = cases.draw_ids(model, 50, "hot")
        assert 2 * ids.flatten().bincount().max() == ids.numel()


def test_every_operation_s_call_matches_its_reference(bench):
    calls = bench("comparison.calls")
    tiny = calls.Calls(bench("comparison.models").MODELS["tiny"], "f32", 70)
    for name in calls.OPERATIONS:
        case = getattr(tiny, name)()
        assert calls.relative_error(*map(calls.flat, (case.call(), case.reference()))) < 1e-4, name


@pytest.mark.parametrize(("large", "passes"), [(10.9, True), (11.1, False)])
def test_the_scaling_check_allows_eleven_times(large, passes, bench, monkeypatch):
    scaling = bench("scaling")
    monkeypatch.setattr(sys, "argv", ["", "--model=tiny", "--tokens=2", "--operations=gather"])
    monkeypatch.setattr(scaling, "in_turns", lambda *_: {"small": 1, "large": large})
    with nullcontext() if passes else pytest.raises(SystemExit, match="time: gather"):
        scaling.main()
