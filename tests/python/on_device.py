"""What the CUDA tests share. The CPU, which is tested against float64, gives the right results."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from reference import TOLERANCE

DEVICE = "cuda"
needs_device = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64]
INTEGERS += [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
WILD = [-2, -(2**31), 2**31 - 1, 10**6]


def moved(value):
    """On the device, with the same strides and the same neighbours in memory."""
    if not isinstance(value, torch.Tensor):
        return value
    storage = torch.empty(0, dtype=value.dtype).set_(value.untyped_storage())
    return storage.to(DEVICE).as_strided(value.shape, value.stride(), value.storage_offset())


def layouts(tensor):
    """The same values under other strides, cut from storage that is full of NaN."""
    *batch, rows, columns = tensor.shape

    def storage(*shape):
        return torch.full((*batch, *shape), torch.nan, dtype=tensor.dtype)

    yield tensor
    yield storage(rows, columns + 8)[..., :columns].copy_(tensor)
    yield storage(rows, columns + 1)[..., 1:].copy_(tensor)
    yield storage(columns, rows).mT.copy_(tensor)
    yield storage(rows, 2 * columns)[..., ::2].copy_(tensor)


def assert_close(actual, expected, slack=1):
    assert actual.device.type == DEVICE
    tolerance = slack * TOLERANCE.get(actual.dtype, 0)
    size = (
        float(expected.detach().double().nan_to_num(0, 0, 0).abs().max()) if expected.numel() else 0
    )
    torch.testing.assert_close(
        actual.cpu().double(),
        expected.cpu().double(),
        rtol=0,
        atol=tolerance * size,
        equal_nan=True,
    )


def assert_as_on_cpu(operation, *arguments, layout=0, **options):
    """The result is written over NaN, in the given one of `layouts`."""
    expected = operation(*arguments, **options)
    blank = torch.full_like(expected, torch.nan)
    out = moved(list(layouts(blank))[layout] if layout else blank)
    operation(*map(moved, arguments), **{k: moved(v) for k, v in options.items()}, out=out)
    assert_close(out, expected)


def with_checks(run):
    """A new thread has a new context, which reads the variable."""
    with mock.patch.dict(os.environ, HALMOE_CHECK="1"), ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


@contextlib.contextmanager
def captured():
    """Capture fails on any synchronisation, and on memory that is not PyTorch's."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        yield graph
