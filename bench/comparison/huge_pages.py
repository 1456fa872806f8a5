"""Tensors in huge pages, so that a peer has them as `Experts` does."""

import ctypes
import math
import mmap

import torch


def advise_huge_pages(address: int, size: int) -> None:
    start = address // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, mmap.MAP_PRIVATE)
    advise_huge_pages(torch.frombuffer(memory, dtype=torch.uint8).data_ptr(), len(memory))
    return torch.frombuffer(memory, dtype=dtype).view(shape)


def take_rows(pool: torch.Tensor, picks: torch.Tensor) -> torch.Tensor:
    """`pool[picks]`."""
    rows = empty((picks.numel(), pool.shape[1]), pool.dtype)
    return torch.index_select(pool, 0, picks.flatten(), out=rows).view(*picks.shape, -1)
