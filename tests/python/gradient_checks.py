"""Compares a function's result and gradients with float64 autograd of a plain formula."""

import runpy
from pathlib import Path

import torch
from reference import TOLERANCE


def example(name):
    """The names that a script in examples/ defines."""
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"{name}.py"))


def assert_near(actual, expected, tolerance, what=""):
    assert actual.shape == expected.shape, what
    error, size = (actual.detach() - expected.detach()).norm(), expected.detach().norm()
    assert error <= tolerance * size + 1e-12, f"{what}: off by {error} in {size}"


def widened(tensor):
    return tensor.detach().to(torch.complex128 if tensor.is_complex() else torch.float64)


def assert_same_gradients(function, formula, inputs, wanted=None):
    """Both take `inputs` by keyword. Only the `wanted` ones need a gradient; by default, all."""
    wanted = list(inputs) if wanted is None else wanted
    ours = {name: t.detach().requires_grad_(name in wanted) for name, t in inputs.items()}
    exact = {name: widened(t).requires_grad_() for name, t in inputs.items()}
    tolerance = max(TOLERANCE.get(t.dtype, 1e-5) for t in inputs.values())
    out, expected = function(**ours), formula(**exact)
    assert_near(out, expected, tolerance, "result")
    grad = torch.randn_like(out)
    out.backward(grad)
    expected.backward(widened(grad))
    for name in wanted:
        gradient = torch.zeros_like(exact[name]) if exact[name].grad is None else exact[name].grad
        assert_near(ours[name].grad, gradient, tolerance, name)
