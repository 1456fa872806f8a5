"""Gives back the memory of tensors that lie in a mapped checkpoint.

A checkpoint stays mapped while any of its tensors lives, so dropping one frees nothing.
"""

import contextlib
import ctypes
import mmap
from collections.abc import Iterable
from pathlib import Path

import torch

_MADV_PAGEOUT = 21


def _mapped_files() -> list[tuple[int, int]]:
    """The first address of each mapping of a file, and the one past its last."""
    ranges = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, _, _, _, inode, _ = (line + b" -").split(maxsplit=5)
        if inode != b"0":
            first, last = addresses.split(b"-")
            ranges.append((int(first, 16), int(last, 16)))
    return ranges


def _advise(tensors: Iterable[torch.Tensor], advice: int) -> None:
    with contextlib.suppress(OSError):  # There may be no /proc.
        files, madvise = _mapped_files(), ctypes.CDLL(None).madvise
        for tensor in tensors:
            start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
            start, end = start + -start % mmap.PAGESIZE, end - end % mmap.PAGESIZE
            if start < end and any(first <= start and end <= last for first, last in files):
                madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), advice)


def page_out(tensor: torch.Tensor) -> None:
    """This is only advice to the system. The values stay as they are, for whoever holds them."""
    _advise([tensor], _MADV_PAGEOUT)


def unmap_pages(tensors: Iterable[torch.Tensor]) -> None:
    """For tensors that nobody has written to, since they read as the file again afterwards.

    Unlike `page_out`, it leaves the pages in the system's cache, where the next load finds them.
    """
    _advise(tensors, mmap.MADV_DONTNEED)
