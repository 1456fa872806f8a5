"""A PyTorch operator cannot take a Python object, such as packed weights, so it takes a key."""

from __future__ import annotations

import secrets
import sys
import weakref
from typing import Any

_OWNERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Key:
    """Finds its owner while that lives. It is random, so a saved graph cannot find another."""

    def __init__(self, owner: Any) -> None:
        self.number = secrets.randbits(62)
        #: The same number, as an input for torch.compile.
        self.tensor: Any = None
        _OWNERS[self.number] = owner
        if "torch" in sys.modules:
            self.make_tensor()

    def make_tensor(self) -> None:
        """An ordinary one, whatever mode or transform is active."""
        import torch
        from torch.utils._python_dispatch import _disable_current_modes

        with torch.inference_mode(False), torch._C._DisableFuncTorch(), _disable_current_modes():
            self.tensor = torch.full((), self.number, dtype=torch.int64, device="cpu")


def owner_of(number: int) -> Any:
    owner = _OWNERS.get(number)
    if owner is None:
        raise RuntimeError(
            "halmoe: this graph was traced from packed or quantised weights, or from a prepared "
            "model, which no longer exists in this process. Keep that alive, or trace one with "
            "float weights."
        )
    return owner
