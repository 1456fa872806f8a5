"""Pooled weights, as tensors that the peers can take too."""

import math
from typing import Any

import torch

import halmoe
from comparison.huge_pages import take_rows
from comparison.pools import POOL_ROWS, quantize

FLOATS = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


def encode(values: torch.Tensor, kind: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows as they are stored, and the float32 values that they then hold."""
    if kind in FLOATS:
        stored = values.to(FLOATS[kind])
        return stored, stored.float()
    blocks, decoded = quantize(values.numpy(), kind)
    return torch.tensor(blocks), torch.tensor(decoded)


class Matrices:
    """A [rows, columns] matrix for each expert, scaled so that a product keeps x's size."""

    def __init__(self, experts: int, rows: int, columns: int, kind: str) -> None:
        self.kind = kind
        self.shape = experts, rows, columns
        stored, self._pool = encode(torch.randn(POOL_ROWS, columns) / math.sqrt(columns), kind)
        self._picks = torch.randint(POOL_ROWS, (experts, rows))
        #: Floats, or the bytes of each row's blocks.
        self.data = take_rows(stored, self._picks)

    def for_halmoe(self) -> Any:
        if self.kind in FLOATS:
            return self.data
        return halmoe.QuantizedTensor(self.data.numpy(), self.kind, self.shape)

    def as_pool(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The arguments of `take_rows` that give float weights. They are small enough to send."""
        return self._pool.to(self.data.dtype), self._picks

    def as_float32(self) -> torch.Tensor:
        return take_rows(self._pool, self._picks)

    def times(self, x: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        """`matrix[ids[t, j]] @ x[t, j]` in float64, where `x` may have one j for all."""
        products = x.double() @ self._pool.double().T
        return products.expand(*ids.shape, -1).gather(2, self._picks[ids])
