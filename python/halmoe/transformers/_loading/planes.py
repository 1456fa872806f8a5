"""The named tensors of a safetensors checkpoint, from which each layout takes those it needs."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float16, torch.bfloat16)


class Planes(dict[str, Tensor]):
    """What is left here at the end belongs to no quantised weight."""

    def take(self, name: str, dtypes: Sequence[torch.dtype], *shapes: Sequence[int]) -> Tensor:
        """Removes a tensor, which must have one of the dtypes, and one of any shapes given."""
        if name not in self:
            raise ValueError(f"the checkpoint lacks {name}")
        tensor = self.pop(name)
        if tensor.dtype not in dtypes:
            expected = " or ".join(map(str, dtypes))
            raise ValueError(f"{name} is {tensor.dtype}, but must be {expected}")
        if shapes and list(tensor.shape) not in map(list, shapes):
            expected = " or ".join(dict.fromkeys(str(list(shape)) for shape in shapes))
            raise ValueError(f"{name} has the shape {list(tensor.shape)}, but must be {expected}")
        return tensor

    def take_codes(self, name: str, dtypes: Sequence[torch.dtype], *ranks: int) -> Tensor:
        """Removes the tensor whose shape sets the others'."""
        tensor = self.take(name, dtypes)
        if tensor.ndim not in ranks:
            expected = " or ".join(map(str, ranks))
            raise ValueError(f"{name} has {tensor.ndim} axes, but must have {expected}")
        return tensor
