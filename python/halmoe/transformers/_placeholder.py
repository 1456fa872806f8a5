"""The tensor that a module shows in the place of a packed weight."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_NO_VALUES = "halmoe: this weight is packed, and its values cannot be read in this way"
_VIEWS = {"data", "T", "mT", "H", "mH", "real", "imag"}
_QUESTIONS = {"__len__", "dim", "element_size", "is_complex", "is_floating_point", "size"}
_QUESTIONS |= {"__hash__", "ndimension", "nelement", "numel", "new_empty", "new_ones", "new_zeros"}


def _needs_values(function: Any, arguments: Sequence[Any]) -> bool:
    name = function.__name__
    attribute = function.__self__.__name__ if name in ("__get__", "__set__") else None
    if name == "__get__":
        return attribute in _VIEWS
    if name == "requires_grad_" or attribute == "requires_grad":
        return len(arguments) < 2 or arguments[1]
    return name not in _QUESTIONS


class Placeholder(Tensor):
    """Has a shape, a dtype and a device. Whatever else is done to it is done to `_values()`."""

    _values: Callable[[], Tensor]

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not _needs_values(function, args):
            with torch._C.DisableTorchFunctionSubclass():
                if function.__name__.startswith("new_"):
                    like = torch.empty(0, dtype=args[0].dtype, device=args[0].device)
                    args = (like, *args[1:])
                return function(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(cls, lambda weight: weight._values(), (args, kwargs or {}))
        return function(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, function: Any, *unused: Any, **options: Any) -> NoReturn:  # type: ignore[override]
        raise RuntimeError(_NO_VALUES)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError("halmoe: a packed weight cannot be pickled; use save_pretrained")

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<packed weight of shape {tuple(self.shape)}>"


def placeholder(shape: Sequence[int], like: Tensor, values: Callable[[], Tensor]) -> Tensor:
    """`values` makes the real weight and returns it, or raises."""
    weight: Any = Tensor._make_wrapper_subclass(
        Placeholder, shape, dtype=like.dtype, device=like.device
    )
    # DLPack and extensions would otherwise read from an address that holds something else.
    torch._C._set_storage_access_error_msg(weight, _NO_VALUES)
    weight._values = values
    return weight
