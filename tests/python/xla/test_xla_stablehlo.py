"""The StableHLO authors' own cases, from the folder that HALMOE_TEST_STABLEHLO_DIR names."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from xla_cases import HALVES, assert_same

import halmoe


def array_of(tensor):
    dtype = ml_dtypes.bfloat16 if tensor["dtype"] == "bfloat16" else tensor["dtype"]
    return np.frombuffer(bytes.fromhex(tensor["hex"]), dtype).reshape(tensor["shape"])


def result_of(case):
    attributes = dict(case["attrs"])
    arrays = array_of(case["operand"]), array_of(case["indices"])
    if case["op"] == "gather":
        return halmoe.xla_gather(*arrays, **attributes)
    attributes["scattered_dims_to_operand_dims"] = attributes.pop("scatter_dims_to_operand_dims")
    mode = None if case["combiner"] == "replace" else case["combiner"]
    return halmoe.xla_scatter(*arrays, array_of(case["updates"]), reduce_mode=mode, **attributes)


def test_stablehlo_cases():
    folder = os.environ.get("HALMOE_TEST_STABLEHLO_DIR")
    if not folder:
        pytest.skip("HALMOE_TEST_STABLEHLO_DIR is not set")
    if not Path(folder).is_dir():
        pytest.skip("HALMOE_TEST_STABLEHLO_DIR names no folder of StableHLO cases")
    cases = [json.loads(line) for line in Path(folder, "cases.jsonl").read_text().splitlines()]
    assert len(cases) == 706
    for case in cases:
        actual, expected = result_of(case), array_of(case["expected"])
        if expected.dtype in HALVES and case["combiner"] in ("sum", "prod"):
            # Theirs were rounded after every update.
            assert actual.dtype == expected.dtype
            steps = np.abs(actual.view(np.int16).astype(int) - expected.view(np.int16))
            assert steps.max() <= 2, case["source"]
        else:
            assert_same(actual, expected, case["source"])
