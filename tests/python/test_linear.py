"""PackedWeights and linear, and the layer on shared packed weights."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import reference
import torch
from reference import FLOATS, TOLERANCE, random_layer, relative_error

import halmoe

FORMS = ["in place", "packed", "q8_0", "packed q4_0"]


def in_form(w, form, **options):
    """The weights in one of FORMS, and their values."""
    if form.endswith("_0"):
        w = halmoe.quantize(w, form.split()[-1])
    values = w.dequantize() if form.endswith("_0") else w
    return halmoe.PackedWeights(w, **options) if form.startswith("packed") else w, values


def formula(x, w, expert_ids=None, bias=None):
    x, w = x.double(), w.double()
    if expert_ids is None:
        return x @ w.T + (0 if bias is None else bias.double())
    rows = x if x.dim() > expert_ids.dim() else x[..., None, :]
    out = (w[expert_ids] @ rows[..., None])[..., 0]
    return (out + (0 if bias is None else bias.double()[expert_ids])) * (expert_ids >= 0)[..., None]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("tokens", [(), (1,), (300,), (2, 3, 4)], ids=str)
def test_one_matrix(form, dtype, tokens):
    x, bias = torch.randn(*tokens, 1088).to(dtype), torch.randn(203).to(dtype)
    w, values = in_form(torch.randn(203, 1088).to(dtype), form)
    out = halmoe.linear(x, w, bias=bias)
    assert out.dtype == dtype
    assert relative_error(out, formula(x, values, bias=bias)) < TOLERANCE[dtype]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("tokens", [(1,), (40,), (2, 5)], ids=str)
@pytest.mark.parametrize("slots", [(), (3,)], ids=["by token", "by slot"])
def test_a_matrix_for_each_expert(form, tokens, slots):
    x, bias = torch.randn(*tokens, *slots, 96), torch.randn(4, 70)
    ids = torch.randint(0, 4, (*tokens, 3))
    ids[..., 0, 1] = -1
    w, values = in_form(torch.randn(4, 70, 96), form)
    out = halmoe.linear(x, w, ids, bias=bias)
    assert relative_error(out, formula(x, values, ids, bias)) < 1e-5
    assert not out[..., 0, 1, :].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_prompts_rows_are_rounded_as_a_few_are(dtype):
    """On AMX, many rows are rounded before the tasks start, and few by each task."""
    w = halmoe.PackedWeights(halmoe.quantize(torch.randn(96, 256), "q8_0"), precision="bfloat16")
    x = torch.randn(256, 200).to(dtype).T
    pieces = torch.cat([halmoe.linear(rows, w) for rows in x.split(20)])
    assert torch.equal(halmoe.linear(x, w), pieces)
    assert torch.equal(halmoe.linear(x.contiguous(), w), pieces)


def test_lists_are_rows_or_matrices():
    x, w = np.float32([[1, 2]]), np.float32([[1, 0], [0, 1], [1, 1]])
    assert halmoe.linear(x, list(w)).tolist() == [[1, 2, 3]]
    assert halmoe.linear(x, [w, 2 * w], [[1, 0]]).tolist() == [[[2, 4, 6], [1, 2, 3]]]
    assert halmoe.PackedWeights(list(w)).shape == (3, 2)
    assert halmoe.PackedWeights([w]).shape == (1, 3, 2)


@pytest.mark.parametrize("form", ["packed", "packed q4_0"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_a_row_has_the_same_bits_in_any_batch(form, precision):
    x = torch.randn(300, 1056)
    w, values = in_form(torch.randn(130, 1056).bfloat16(), form, precision=precision)
    out = halmoe.linear(x, w)
    assert relative_error(out, formula(x, values)) < (1e-5 if precision == "float32" else 2e-2)
    for rows in (slice(0, 1), slice(7, 12), slice(100, 140)):
        assert torch.equal(halmoe.linear(x[rows], w, precision=precision), out[rows])


@pytest.mark.parametrize("form", ["packed", "packed q4_0"])
@pytest.mark.parametrize("gating", ["concat", "apart", "interleaved", "none"])
@pytest.mark.parametrize("hidden", [32, 96, 128])
def test_the_layer_has_the_same_bits_on_shared_weights(form, gating, hidden):
    *batch, gate_up, down = random_layer(70, 64, hidden)
    weights = {"gate_up": gate_up[:, :hidden] if gating in ("apart", "none") else gate_up}
    weights |= {"down": down} | ({"up": gate_up[:, hidden:]} if gating == "apart" else {})
    bias = torch.randn(4, hidden if gating == "none" else 2 * hidden)
    options = {"gating": "concat" if gating == "apart" else gating, "gate_up_bias": bias}
    if form == "packed q4_0":
        weights = {name: halmoe.quantize(w, "q4_0") for name, w in weights.items()}
    packed = {name: halmoe.PackedWeights(w) for name, w in weights.items()}
    expected = halmoe.Experts(**weights, **options)(*batch)

    shared = halmoe.Experts(**packed, **options)
    assert shared.nbytes == sum(w.nbytes for w in packed.values()) + bias.nbytes
    assert torch.equal(halmoe.moe(*batch, **packed, **options), expected)
    mixed = halmoe.Experts(**weights | {"gate_up": packed["gate_up"]}, **options)
    del packed
    gc.collect()
    assert torch.equal(shared(*batch), expected)
    assert torch.equal(mixed(*batch), expected)


def test_halves_of_any_width_are_shared():
    *batch, gate_up, down = random_layer(9, 40, 25)
    layer = halmoe.Experts(halmoe.PackedWeights(gate_up), halmoe.PackedWeights(down))
    assert relative_error(layer(*batch), reference.moe(*batch, gate_up, down)) < 1e-5


def test_packed_weights_are_an_immutable_copy():
    w, x = torch.randn(128, 64).bfloat16(), torch.randn(3, 64)
    packed, expected, original = halmoe.PackedWeights(w), formula(x, w), weakref.ref(w)
    w.zero_()
    del w
    assert original() is None
    assert (packed.shape, packed.nbytes, packed.precision) == ((128, 64), 128 * 64 * 2, None)
    assert relative_error(halmoe.linear(x, halmoe.PackedWeights(packed)), expected) < 1e-5
    assert copy.copy(packed) is copy.deepcopy(packed) is packed
    with pytest.raises(TypeError, match="memory only"):
        pickle.dumps(packed)


def test_the_precision_is_that_of_the_packed_weights():
    x, ids, weights, *matrices = random_layer(5, 64, 32)
    gate_up, down = (halmoe.quantize(w, "q4_0") for w in matrices)
    rounding, default = halmoe.PackedWeights(gate_up, precision="int8"), halmoe.PackedWeights(down)
    expected = halmoe.Experts(gate_up, down, precision="int8")(x, ids, weights)
    assert torch.equal(halmoe.Experts(rounding, down)(x, ids, weights), expected)
    assert halmoe.PackedWeights(rounding).precision == "int8"
    for call, message in [
        (
            lambda: halmoe.linear(x, rounding, ids, precision="float32"),
            "asks for precision float32",
        ),
        (lambda: halmoe.PackedWeights(default, precision="int8"), "with the default precision"),
        (lambda: halmoe.Experts(rounding, default), "down was packed with .* but gate_up with"),
        (lambda: halmoe.moe(x, ids, weights, rounding, down, precision="bfloat16"), "asks for"),
        (lambda: halmoe.PackedWeights(down, precision="int4"), "must be one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    ("x", "w", "ids", "bias", "message"),
    [
        ((), (3, 4), None, None, "x has shape"),
        ((2, 5), (3, 4), None, None, "last axis must be K = 4"),
        ((2, 4), (2, 3, 4), None, None, "there are no expert_ids"),
        ((2, 4), (3, 4), (2, 1), None, "there are expert_ids"),
        ((2, 4), (2, 3, 4), (2,), None, r"must be \[T, k\]"),
        ((3, 4), (2, 3, 4), (2, 1), None, r"\[T, K\] = \[2, 4\] or \[T, k, K\] = \[2, 1, 4\]"),
        ((2, 4), (3, 4), None, (4,), r"bias .* \[N\] = \[3\]"),
        ((2, 4), (2, 3, 4), (2, 1), (3,), r"bias .* \[E, N\] = \[2, 3\]"),
    ],
)
@pytest.mark.parametrize("form", ["in place", "packed"])
def test_shapes_that_do_not_fit(x, w, ids, bias, message, form):
    ids = ids and torch.zeros(ids, dtype=torch.int64)
    with pytest.raises(ValueError, match=f"^linear: .*{message}"):
        halmoe.linear(
            torch.ones(x), in_form(torch.ones(w), form)[0], ids, bias=bias and torch.ones(bias)
        )


def test_other_places_refuse_packed_weights():
    x, packed = torch.ones(2, 4), halmoe.PackedWeights(torch.ones(1, 4, 4))
    for call in (
        lambda: halmoe.grouped_mm(x, packed, [2]),
        lambda: halmoe.gather_mm(x, packed),
        lambda: halmoe.linear(packed, x),
        lambda: halmoe.linear(x, [packed], [[0], [0]]),
    ):
        with pytest.raises(TypeError, match="only moe and Experts"):
            call()
    with pytest.raises(ValueError, match=r"^PackedWeights: w .* \[N, K\] or \[E, N, K\]"):
        halmoe.PackedWeights(torch.ones(4))
