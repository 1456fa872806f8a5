import numpy as np
import pytest
import torch

import halmoe

SWAP = np.array([1, 0])


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_dlpack_input_and_output():
    x, out = np.arange(6, dtype=np.float32).reshape(2, 3), np.empty((2, 3), np.float32)
    assert np.array_equal(halmoe.gather(OnlyDLPack(x[:, ::-1]), SWAP, 1), x[::-1, ::-1])
    halmoe.gather(x, SWAP, 1, out=OnlyDLPack(out))
    assert np.array_equal(out, x[::-1])


def test_out_is_written_in_place_and_returned():
    both = torch.arange(12.0).view(2, 6)
    out = both[:, 3:]
    version = both._version
    assert halmoe.gather(both[:, :3], SWAP, 1, out=out) is out
    assert both.tolist() == [[0, 1, 2, 6, 7, 8], [6, 7, 8, 0, 1, 2]]
    assert both._version > version


def test_read_only_arrays_are_inputs_alone():
    x = np.broadcast_to(np.float32(2), (2, 3))
    assert (halmoe.gather(x, SWAP, 1) == 2).all()
    with pytest.raises(ValueError, match="gather: out is read-only"):
        halmoe.gather(x.copy(), SWAP, 1, out=x)


def test_a_lazily_negated_tensor_keeps_its_sign():
    x = torch.full((2, 3), 1j).conj().imag
    assert x.is_neg()
    assert (halmoe.gather(x, SWAP, 1) == -1).all()


def test_a_tensor_that_needs_a_gradient_is_refused():
    x = torch.nn.Parameter(torch.ones(2, 3))
    with pytest.raises(ValueError, match=r"gather: x needs a gradient.*halmoe\.torch"):
        halmoe.gather(x, SWAP, 1)
    with torch.no_grad():
        assert torch.equal(halmoe.gather(x, SWAP, 1), x)


@pytest.mark.parametrize(
    "x",
    [
        np.ones((2, 3), ">f4"),
        np.ones((2, 3), "V2"),
        np.ones((2, 3), object),
        np.ones((2, 3), "M8[s]"),
        np.zeros(25, np.uint8)[1:].view(np.float32).reshape(2, 3),
        np.ones((1,) * 17, np.float32),
        torch.ones(2, 3).to(torch.float8_e4m3fn),
        torch.ones(2, 3).to_sparse(),
        torch.ones(2, 3, device="meta"),
        "text",
    ],
    ids=lambda x: type(x).__name__,
)
def test_what_cannot_be_read_is_refused_by_name(x):
    with pytest.raises((TypeError, ValueError), match="gather: x "):
        halmoe.gather(x, SWAP, 1)


@pytest.mark.parametrize("rows", [2, 2**18])
def test_a_result_is_an_ordinary_tensor(rows):
    x, order = torch.ones(rows, 3), torch.arange(rows)
    out = halmoe.gather(x, order, 1)
    assert type(out) is torch.Tensor
    assert out.stride() == (3, 1)
    assert out.resize_(2 * rows, 3).share_memory_()[:rows].equal(x)
    assert not out.is_inference()
    with torch.inference_mode(), torch.device("meta"):
        out = halmoe.gather(x, order, 1)
    assert out.is_inference()
    assert out.equal(x)
