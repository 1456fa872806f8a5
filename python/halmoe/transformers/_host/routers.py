"""A router's product in a 16-bit model.

PyTorch's takes longer to start than to multiply on AMX, and is not vectorised on older processors.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import halmoe
from halmoe.torch._modes import is_ordinary


class Functional:
    """Stands for `torch.nn.functional`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.nn.functional, name)

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        is_plain = (
            input.dtype == weight.dtype in (torch.bfloat16, torch.float16)
            and input.is_cpu
            and weight.dim() == 2
            and is_ordinary(input)
            # A mapped file may leave a parameter at an odd address.
            and all(t is None or (is_ordinary(t) and t.data_ptr() % 2 == 0) for t in (weight, bias))
        )
        linear: Any = halmoe.linear if is_plain else torch.nn.functional.linear
        return linear(input, weight, bias=bias)
