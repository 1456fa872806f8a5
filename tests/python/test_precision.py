"""`precision`, wherever Python takes it, and the choice of a matrix unit."""

import subprocess
import sys
from functools import partial

import pytest
import reference
import torch
from reference import random_layer, relative_error
from tiny_models import batch, experts_in, tiny_model

import halmoe
import halmoe.torch
import halmoe.transformers

HAS_UNIT = halmoe.isa() in ("amx", "avx512_bf16")
LAYERS = {
    "moe": halmoe.moe,
    "halmoe.torch": halmoe.torch.moe,
    "Experts": lambda x, ids, weights, *matrices, **options: halmoe.Experts(*matrices, **options)(
        x, ids, weights
    ),
}


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("precision", [None, "float32", "bfloat16", "int8"])
def test_rounds_float32_only_where_it_may(layer, precision):
    x, *others = random_layer(40, 96, 64, dtype=torch.bfloat16)
    error = relative_error(
        layer(x.float(), *others, precision=precision), reference.moe(x, *others)
    )
    assert (error > 1e-5) == (HAS_UNIT and precision in ("bfloat16", "int8"))
    assert error < 4e-3


@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_keeps_bfloat16_within_its_bound(layer):
    arguments = random_layer(70, 96, 160, dtype=torch.bfloat16)
    assert relative_error(layer(*arguments), reference.moe(*arguments)) < 4e-3


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_reaches_the_backward_pass(precision):
    x, *others = random_layer(40, 96, 64, dtype=torch.bfloat16)

    def gradient(layer, rows):
        return torch.autograd.grad(layer(rows.requires_grad_(), *others).square().sum(), rows)[0]

    ours = gradient(partial(halmoe.torch.moe, precision=precision), x.float())
    error = relative_error(ours, gradient(reference.moe, x.double()))
    assert (error > 1e-5) == (HAS_UNIT and precision == "bfloat16")
    assert error < 8e-3


def test_int8_rounds_under_quantised_weights():
    x, ids, weights, *matrices = random_layer(9, 64, 32)
    layer = partial(halmoe.moe, x, ids, weights, *(halmoe.quantize(m, "q4_0") for m in matrices))
    assert 1e-4 < relative_error(layer(precision="int8"), layer().double()) < 2e-2


def test_prepare_passes_it_on():
    arguments = batch(5)

    def result(**options):
        model = halmoe.transformers.prepare(
            tiny_model("gpt_oss", intermediate_size=32), "q4_0", **options
        )
        return experts_in(model)[0](*arguments)

    assert not torch.equal(result(precision="int8"), result())


def test_refuses_a_bad_precision():
    arguments, model = random_layer(), tiny_model()
    calls = [partial(layer, *arguments) for layer in LAYERS.values()]
    calls.append(partial(halmoe.transformers.prepare, model))
    for call in calls:
        with pytest.raises(ValueError, match="precision is 'half', but must be one of"):
            call(precision="half")
    halmoe.transformers.prepare(model)
    with pytest.raises(RuntimeError, match="precision cannot change"):
        halmoe.transformers.prepare(model, precision="int8")


SMALL_SIGNAL_STACK = """
import ctypes, ml_dtypes, numpy as np
memory = ctypes.create_string_buffer(8192)
stack = (ctypes.c_size_t * 3)(ctypes.addressof(memory), 0, len(memory))
assert ctypes.CDLL(None).syscall(131, stack, None) == 0  # sigaltstack
import halmoe
ones = np.ones((1, 64, 64), ml_dtypes.bfloat16)
print(halmoe.isa(), halmoe.grouped_mm(ones[0], ones, [64]).astype(int).min())
"""


@pytest.mark.skipif(halmoe.isa() != "amx", reason="this CPU has no AMX")
def test_takes_the_next_path_if_linux_refuses_the_tiles():
    """It refuses a process with a signal stack that is too small for them."""
    printed = subprocess.check_output([sys.executable, "-c", SMALL_SIGNAL_STACK])
    assert printed.split() == [b"avx512_vnni", b"64"]
