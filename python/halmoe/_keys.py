"""A PyTorch operator cannot take a Python object, such as packed weights, so it takes a key.

On the CPU, a key is an int64 tensor that holds the owner's number. On CUDA, reading a value would
wait for the device, and a tensor on the host would keep torch.compile from using CUDA graphs. So
there it is an empty int64 tensor, whose shape is [0, number].
"""

from __future__ import annotations

import itertools
import secrets
import sys
import weakref
from typing import Any

_OWNERS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_SERIALS = itertools.count(2)  # torch.compile treats sizes of 0 and 1 specially.


def key_tensor(number: int, device: Any) -> Any:
    import torch

    if torch.device(device).type == "cuda":
        return torch.empty((0, number), dtype=torch.int64, device=device)
    return torch.full((), number, dtype=torch.int64, device=device)


class Key:
    """Finds its owner while that lives. It is random, so a saved graph cannot find another."""

    def __init__(self, owner: Any) -> None:
        self.number = secrets.randbits(62)
        #: A key as an input for torch.compile.
        self.tensor: Any = None
        self._device = owner.device
        # Shapes are part of what torch.compile caches, so a random one would compile anew in every
        # process. An input is never saved with a graph, and so need not be random.
        self._in_tensor = self.number if owner.device == "cpu" else next(_SERIALS)
        _OWNERS[self.number] = _OWNERS[self._in_tensor] = owner
        if "torch" in sys.modules:
            self.make_tensor()

    def make_tensor(self) -> None:
        """An ordinary one, whatever mode or transform is active."""
        import torch
        from torch.utils._python_dispatch import _disable_current_modes

        with torch.inference_mode(False), torch._C._DisableFuncTorch(), _disable_current_modes():
            self.tensor = key_tensor(self._in_tensor, self._device)
        if self.tensor.is_cuda:
            # As `mark_static_address` does, without the seconds that its import takes. Otherwise
            # each replay of a CUDA graph copies every key.
            self.tensor._dynamo_static_input_type = "unguarded"


def owner_of(number: int) -> Any:
    owner = _OWNERS.get(number)
    if owner is None:
        raise RuntimeError(
            "halmoe: this graph was traced from packed or quantised weights, or from a prepared "
            "model, which no longer exists in this process. Keep that alive, or trace one with "
            "float weights."
        )
    return owner
