"""Gives back the memory of a tensor that lies in a mapped checkpoint."""

import contextlib
import ctypes
import mmap
from pathlib import Path

import torch

_MADV_PAGEOUT = 21


def _is_in_a_file(start: int, end: int) -> bool:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, _, _, _, inode, *_ = line.split()
        first, last = (int(address, 16) for address in addresses.split(b"-"))
        if first <= start and end <= last:
            return inode != b"0"
    return False


def page_out(tensor: torch.Tensor) -> None:
    """A checkpoint stays mapped while any of its tensors lives, so dropping one frees nothing.

    This is only advice to the system. The values stay as they are, for whoever else holds them.
    """
    start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
    start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
    with contextlib.suppress(OSError):  # There may be no /proc.
        if start < end and _is_in_a_file(start, end):
            madvise = ctypes.CDLL(None).madvise
            madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), _MADV_PAGEOUT)
