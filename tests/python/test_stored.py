"""What a release has stored opens whole in every later one."""

import pickle

import numpy as np
import pytest
import torch
from shared_data import each_of

import halmoe.torch


@pytest.mark.parametrize("path", each_of("stored/*.pickle"))
def test_a_pickle(path):
    stored = pickle.loads(path.read_bytes())
    assert stored["weights"]
    for format, (weights, values) in stored["weights"].items():
        assert weights.format == format
        np.testing.assert_array_equal(weights.dequantize(), values)
    plan, indices = stored["plan"]
    assert isinstance(plan, halmoe.Plan)
    np.testing.assert_array_equal(plan.indices, indices)


@pytest.mark.parametrize("path", each_of("stored/*.pt2"))
def test_an_exported_graph(path):
    example = np.load(path.with_suffix(".npz"))
    y = torch.export.load(path).module()(torch.from_numpy(example["x"]))
    np.testing.assert_allclose(y.detach(), example["y"], rtol=1e-5, atol=1e-6)
