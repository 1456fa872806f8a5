"""Arrays whose memory is missing, is not all of their meaning, or is not ours to write."""

import numpy as np
import pytest
import torch
from test_arrays import OnlyDLPack
from test_promises import OPERATIONS, each_operation

import halmoe
import halmoe.torch as ht
from halmoe import _native

X, SWAP = np.arange(6, dtype=np.float32).reshape(2, 3), [1, 0]


@pytest.fixture(params=["C", "Python"])
def _each_way_into_pytorch(request):
    """Releases of PyTorch that lack its C interfaces are read through Python."""
    _native.use_torch_c_interfaces(request.param == "C")
    yield
    _native.use_torch_c_interfaces(True)


each_way = pytest.mark.usefixtures("_each_way_into_pytorch")


@each_way
@each_operation
def test_a_view_of_a_shrunken_storage_is_refused(name, operation):
    tensors = operation.draw()
    for argument, tensor in tensors.items():
        for bytes_left in (0, 2 * tensor.nbytes - 1):
            pair = torch.stack([tensor, tensor])
            view = pair[1]
            pair.untyped_storage().resize_(bytes_left)
            with pytest.raises(ValueError, match=f"^{name}: {argument} has no data .*resized"):
                operation.call(**tensors | {argument: view})


@each_way
def test_a_freed_tensor_is_refused_as_out_and_by_an_operator():
    view = torch.ones(3, 3)[1:]
    view.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="gather: out has no data"):
        halmoe.gather(X, SWAP, 1, out=view)
    with pytest.raises(ValueError, match="gather: x has no data"):
        ht.gather(view, SWAP, 1)


@each_way
def test_tensors_are_read_alike_in_each_way():
    x = torch.from_numpy(X)
    with torch.no_grad():
        assert torch.equal(halmoe.gather(torch.nn.Parameter(x), SWAP, 1), x.flip(0))
    assert torch.equal(halmoe.gather((1j * x).conj().imag, SWAP, 1), -x.flip(0))
    assert torch.equal(halmoe.gather_mm((1j * x).conj(), 1j * x.T), x @ x.T + 0j)
    assert torch.equal(halmoe.gather(x.T[1:], SWAP, 1, out=torch.empty(2, 2)), x.T[1:].flip(0))
    with pytest.raises(ValueError, match=r"batched by torch\.vmap"):
        torch.vmap(lambda x: halmoe.gather(x, SWAP, 1))(x[None])
    with pytest.raises(ValueError, match="functionalize"):
        torch.func.functionalize(lambda x: halmoe.gather(x[1:], [0], 1))(x)
    for unreadable in (x.to_sparse(), x.to_sparse_csr(), x.to_mkldnn(), x.to(torch.float8_e5m2)):
        with pytest.raises(TypeError, match="gather: x "):
            halmoe.gather(unreadable, SWAP, 1)


def test_a_slice_of_a_distributed_tensor_is_refused_by_name():
    from torch.distributed.tensor import DeviceMesh, DTensor

    torch.distributed.init_process_group("fake", rank=0, world_size=1)
    try:
        tensor = DTensor.from_local(torch.ones(3, 3), DeviceMesh("cpu", [0]))
        with pytest.raises(ValueError, match="gather: x is a DTensor"):
            halmoe.gather(tensor[1:], SWAP, 1)
    finally:
        torch.distributed.destroy_process_group()


@each_operation
def test_masked_elements_are_refused(name, operation):
    arrays = {argument: tensor.numpy() for argument, tensor in operation.draw().items()}
    expected = operation.results(arrays)
    for argument, array in arrays.items():
        masked = np.ma.masked_array(array, mask=False)
        np.testing.assert_equal(operation.results(arrays | {argument: masked}), expected)
        masked.mask.flat[-1] = True
        with pytest.raises(TypeError, match=f"^{name}: {argument} is a masked array"):
            operation.call(**arrays | {argument: masked})


def test_masks_are_found_in_lists_in_out_and_by_operators():
    masked = np.ma.masked_greater(X, 4)
    with pytest.raises(TypeError, match="gather: x is a masked array"):
        halmoe.gather(list(masked), SWAP, 1)
    with pytest.raises(TypeError, match="gather: out is a masked array"):
        halmoe.gather(X, SWAP, 1, out=masked.copy())
    with pytest.raises(TypeError, match="gather: indices has masked elements"):
        ht.gather(torch.ones(2, 3), np.ma.masked_equal(SWAP, 0), 1)


class OldDLPack(OnlyDLPack):
    """Before version 1, which has no flags."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Immutable(OldDLPack):
    """As JAX's arrays are: only what it gives NumPy says so."""

    def __array__(self, dtype=None, copy=None):
        return np.broadcast_to(self.array, self.array.shape)


class FlaggedAsCopy(OnlyDLPack):
    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options | {"copy": True})


@pytest.mark.parametrize(("kind", "reason"), [(Immutable, "read-only"), (FlaggedAsCopy, "a copy")])
def test_an_out_that_is_not_ours_to_write_is_refused(kind, reason):
    out = np.zeros_like(X)
    with pytest.raises(ValueError, match=f"gather: out .*{reason}"):
        halmoe.gather(X, SWAP, 1, out=kind(out))
    assert not out.any()
    assert np.array_equal(halmoe.gather(kind(X), SWAP, 1), X[::-1])


@pytest.mark.parametrize("kind", [OldDLPack, memoryview])
def test_older_protocols_still_take_a_result(kind):
    out = np.zeros_like(X)
    halmoe.gather(X, SWAP, 1, out=kind(out))
    assert np.array_equal(out, X[::-1])
    with pytest.raises(ValueError, match="out is read-only"):
        halmoe.gather(X, SWAP, 1, out=memoryview(out).toreadonly())


@pytest.mark.parametrize("name", [name for name, row in OPERATIONS.items() if row.takes_out])
def test_only_a_call_that_writes_changes_the_version_of_out(name):
    operation = OPERATIONS[name]
    tensors = operation.draw()
    out = operation.call(**tensors)
    argument = next(a for a, tensor in tensors.items() if not tensor.is_floating_point())
    strict = {"out_of_bounds": "error"} if name.startswith("xla") else {}
    with pytest.raises(IndexError):
        operation.call(**tensors | {argument: tensors[argument] + 9}, **strict, out=out)
    assert out._version == 0
    operation.call(**tensors, out=out)
    assert out._version == 1
