"""Threads, the instruction set and the workspace."""

from halmoe import _native

__version__: str = _native.version
"""The release, as "major.minor.patch"."""


def set_num_threads(n: int) -> None:
    """Use at most `n` threads. Beside PyTorch, `torch.set_num_threads` is a second cap."""
    _native.set_num_threads(n)


def get_num_threads() -> int:
    """The threads that a call would use now."""
    return _native.get_num_threads()


def isa() -> str:
    """The instruction set in use, such as "avx2"."""
    return _native.isa()


def workspace_bytes() -> int:
    """The memory that the calling thread keeps between calls."""
    return _native.workspace_bytes()


def release_workspace() -> None:
    """Free the calling thread's workspace. Its next call allocates it again."""
    _native.release_workspace()
