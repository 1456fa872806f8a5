"""An embedding whose table stays in GGUF's blocks. Only the rows that are looked up are decoded."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import halmoe
from halmoe.torch._operator import fake, operator
from halmoe.transformers._linear import unreadable_weight


@operator("dequantize_rows")
def _dequantize_rows(blocks: Tensor, format: str, width: int) -> Tensor:
    shape = (*blocks.shape[:-1], width)
    return halmoe.QuantizedTensor(blocks, format, shape).dequantize()  # type: ignore[arg-type]


@fake(_dequantize_rows)
def _(blocks: Tensor, format: str, width: int) -> Tensor:
    return blocks.new_empty((*blocks.shape[:-1], width), dtype=torch.float32)


class QuantizedEmbedding(torch.nn.Embedding):
    #: [vocabulary, bytes of a row]. It is no buffer, because it has to stay on the CPU.
    _halmoe_packed: Tensor
    _format: str
    #: An empty buffer, which follows `model.to`.
    _like: Tensor

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return unreadable_weight((self.num_embeddings, self.embedding_dim), self._like)

    def forward(self, input: Tensor) -> Tensor:
        blocks = torch.nn.functional.embedding(input.cpu(), self._halmoe_packed)
        return _dequantize_rows(blocks, self._format, self.embedding_dim).to(self._like)


def keep_quantized(embedding: Any, table: halmoe.QuantizedTensor) -> None:
    embedding.register_buffer("_like", embedding.weight.new_empty(0).detach(), persistent=False)
    del embedding.weight
    embedding.__class__ = QuantizedEmbedding
    embedding._halmoe_packed, embedding._format = table.data, table.format
