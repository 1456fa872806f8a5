"""The rules that the binding keeps, on every operation. tests/promises has those of the library."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from reference import FLOATS, to_numpy
from test_arrays import OnlyDLPack

import halmoe

SWAP = [[1, 0], [0, 1]]
ROWS = ((1,), (0,), (0,))


@dataclass
class Operation:
    """A tuple stands for random floats of that shape, and a list for indices."""

    call: Callable
    arguments: dict
    takes_out: bool = True

    def draw(self, dtype=torch.float32):
        return {
            name: torch.tensor(value) if isinstance(value, list) else torch.randn(value).to(dtype)
            for name, value in self.arguments.items()
        }

    def results(self, arguments):
        result = self.call(**arguments)
        return result if isinstance(result, tuple) else (result,)


def fields_of(plan):
    return plan.indices, plan.counts, plan.offsets


def packed(gate_up, down, **batch):
    return halmoe.Experts(gate_up, down)(**batch)


def through_packed_weights(w):
    identity = torch.eye(5) if isinstance(w, torch.Tensor) else np.eye(5, dtype=np.float32)
    return halmoe.linear(identity, halmoe.PackedWeights(w))


LAYER = {
    "x": (2, 5),
    "expert_ids": SWAP,
    "weights": (2, 2),
    "gate_up": (2, 6, 5),
    "down": (2, 5, 3),
}
ORDER = [2, 0, 3, 1]
OPERATIONS = {
    "route": Operation(
        lambda **a: halmoe.route(top_k=2, **a), {"logits": (3, 4), "bias": (4,)}, False
    ),
    "plan": Operation(
        lambda **a: fields_of(halmoe.plan(num_experts=2, **a)), {"expert_ids": SWAP}, False
    ),
    "gather": Operation(
        lambda indices, **a: halmoe.gather(routing=indices, top_k=2, **a),
        {"x": (2, 5), "indices": ORDER, "weights": (4,)},
    ),
    "scatter": Operation(
        lambda indices, **a: halmoe.scatter(routing=indices, top_k=2, **a),
        {"routed": (4, 5), "indices": ORDER, "weights": (2, 2)},
    ),
    "scatter_wgrad": Operation(
        lambda indices, **a: halmoe.scatter_wgrad(routing=indices, top_k=2, **a),
        {"routed": (4, 5), "grad": (2, 5), "indices": ORDER},
    ),
    "gather_mm": Operation(
        halmoe.gather_mm,
        {"lhs": (2, 3, 5), "rhs": (2, 5, 4), "lhs_indices": [1, 1], "rhs_indices": SWAP},
    ),
    "grouped_mm": Operation(halmoe.grouped_mm, {"x": (4, 5), "w": (2, 5, 3), "offsets": [1, 3]}),
    "grouped_mm_wgrad": Operation(
        halmoe.grouped_mm_wgrad, {"x": (4, 5), "grad": (4, 3), "offsets": [1, 3]}
    ),
    "moe": Operation(halmoe.moe, LAYER | {"addend": (2, 5)}),
    "Experts": Operation(packed, LAYER | {"addend": (2, 5)}),
    "linear": Operation(
        halmoe.linear, {"x": (2, 5), "w": (2, 3, 5), "expert_ids": SWAP, "bias": (2, 3)}
    ),
    "PackedWeights": Operation(through_packed_weights, {"w": (3, 5)}, False),
    "quantize": Operation(lambda w: halmoe.quantize(w, "q8_0").dequantize(), {"w": (2, 64)}, False),
    "xla_scatter": Operation(
        lambda dst, index, src, **a: halmoe.xla_scatter(dst, index, src, *ROWS, **a),
        {"dst": (3, 5), "index": [[2], [0]], "src": (2, 5)},
    ),
    "xla_gather": Operation(
        lambda src, index, **a: halmoe.xla_gather(src, index, (1, 5), *ROWS, **a),
        {"src": (3, 5), "index": [[2], [0]]},
    ),
}

each_operation = pytest.mark.parametrize(("name", "operation"), OPERATIONS.items(), ids=OPERATIONS)


def bits_of(array):
    array = to_numpy(array) if isinstance(array, torch.Tensor) else array
    return array.dtype, array.shape, array.tobytes()


def turned_and_shifted(tensor):
    """The same values, in column-major order, backwards, and one element into their memory."""
    values = to_numpy(tensor)
    view = np.empty(values.size + 1, values.dtype)[:0:-1].reshape(values.shape[::-1]).T
    view[...] = values
    view.flags.writeable = False
    return view


@each_operation
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_any_array_serves_and_the_first_decides_the_kind_of_result(name, operation, dtype):
    tensors = operation.draw(dtype)
    before = [bits_of(tensor) for tensor in tensors.values()]
    expected = operation.results(tensors)
    assert all(isinstance(result, torch.Tensor) for result in expected)
    first = next(iter(tensors))
    for convert in (to_numpy, OnlyDLPack, turned_and_shifted):
        for argument, tensor in tensors.items():
            results = operation.results(tensors | {argument: convert(tensor)})
            kind = np.ndarray if argument == first else torch.Tensor
            assert all(isinstance(result, kind) for result in results), argument
            assert list(map(bits_of, results)) == list(map(bits_of, expected)), argument
    assert [bits_of(tensor) for tensor in tensors.values()] == before


@each_operation
def test_errors_have_their_python_type_and_leave_out_untouched(name, operation):
    tensors = operation.draw()
    out = torch.full_like(operation.results(tensors)[0], 7)
    given = tensors | ({"out": out} if operation.takes_out else {})

    def assert_refused(error, argument, value, **options):
        with pytest.raises(error, match=rf"^{name}: .*\b{argument}\b"):
            operation.call(**given | {argument: value} | options)
        assert (out == 7).all()

    for argument, tensor in tensors.items():
        assert_refused(TypeError, argument, tensor.to(torch.float8_e5m2))
        assert_refused(ValueError, argument, tensor.flatten()[0].expand(2**31))
        assert_refused(ValueError, argument, tensor.flatten()[0].expand([1] * 17))
        if tensor.is_floating_point():
            assert_refused(ValueError, argument, tensor.clone().requires_grad_())
        else:
            strict = {"out_of_bounds": "error"} if name.startswith("xla") else {}
            assert_refused(IndexError, argument, tensor + 2**32, **strict)


@pytest.mark.parametrize("name", [name for name, row in OPERATIONS.items() if row.takes_out])
def test_out_is_filled_and_returned_unless_it_overlaps(name):
    operation = OPERATIONS[name]
    tensors = operation.draw()
    expected = operation.call(**tensors)
    out = torch.full((*expected.shape, 2), torch.nan)[..., 1]
    assert operation.call(**tensors, out=out) is out
    assert torch.equal(out, expected)

    first, tensor = next(iter(tensors.items()))
    memory = torch.zeros(tensor.numel() + expected.numel() - 1)
    tensors[first] = memory[: tensor.numel()].view(tensor.shape)
    with pytest.raises(ValueError, match=f"^{name}: out overlaps {first}"):
        operation.call(**tensors, out=memory[-expected.numel() :].view(expected.shape))
    with pytest.raises(ValueError, match=f"^{name}: out overlaps itself"):
        operation.call(**tensors, out=torch.zeros(()).expand(expected.shape))


@each_operation
def test_calls_are_safe_from_any_thread(name, operation):
    tensors = operation.draw()
    expected = list(map(bits_of, operation.results(tensors)))
    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(lambda _: operation.results(tensors), range(32)):
            assert list(map(bits_of, results)) == expected


def test_the_table_has_every_operation():
    settings = {"__version__", "isa", "get_num_threads", "set_num_threads"}
    settings |= {"workspace_bytes", "release_workspace", "CacheCounts"}
    assert set(halmoe.__all__) - settings - {"Plan", "QuantizedTensor"} == set(OPERATIONS)


def test_flushing_subnormals_keeps_the_bits_alike_at_every_thread_count():
    x = torch.full((2048, 512), 1e-30)
    order, weights = torch.arange(2048), torch.full((2048,), 1e-10)
    assert halmoe.gather(x, order, 1, weights=weights).view(torch.int32).all()
    if not torch.set_flush_denormal(True):
        pytest.skip("PyTorch cannot flush subnormals on this CPU")
    try:
        flushed = halmoe.gather(x, order, 1, weights=weights)
    finally:
        torch.set_flush_denormal(False)
    assert not flushed.view(torch.int32).any()
