"""An embedding whose table stays in GGUF's blocks. Only the rows that are looked up are decoded."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import halmoe
from halmoe.torch._operator import fake, operator
from halmoe.transformers._frozen import PackedDense, take_over


@operator("dequantize_rows")
def _dequantize_rows(blocks: Tensor, format: str, width: int) -> Tensor:
    shape = (*blocks.shape[:-1], width)
    return halmoe.QuantizedTensor(blocks, format, shape).dequantize()  # type: ignore[arg-type]


@fake(_dequantize_rows)
def _(blocks: Tensor, format: str, width: int) -> Tensor:
    return blocks.new_empty((*blocks.shape[:-1], width), dtype=torch.float32)


class QuantizedEmbedding(PackedDense, torch.nn.Embedding):  # type: ignore[override]
    #: [vocabulary, bytes of a row]. It is no buffer, because it has to stay on the CPU.
    _halmoe_packed: Tensor
    _halmoe_format: str

    def decoded(self) -> Tensor:
        return _dequantize_rows(self._halmoe_packed, self._halmoe_format, self.embedding_dim)

    def forward(self, input: Tensor) -> Tensor:
        blocks = torch.nn.functional.embedding(input.cpu(), self._halmoe_packed)
        rows = _dequantize_rows(blocks, self._halmoe_format, self.embedding_dim).to(self._like)
        return rows * self.embed_scale.to(rows.dtype) if hasattr(self, "embed_scale") else rows


def can_stay_quantized(module: torch.nn.Module) -> bool:
    """Gemma's class only multiplies the rows by its `embed_scale`."""
    kind = type(module)
    return kind is torch.nn.Embedding or kind.__name__ == "Gemma4TextScaledWordEmbedding"


def keep_quantized(embedding: Any, table: halmoe.QuantizedTensor) -> None:
    embedding._halmoe_plain_class = type(embedding)
    take_over(embedding, QuantizedEmbedding, ["weight"])
    embedding._halmoe_packed, embedding._halmoe_format = table.data, table.format


def widen_onto(embedding: Any, table: halmoe.QuantizedTensor, device: torch.device) -> None:
    """For a card, where a lookup that went through the host could not be captured in a graph."""
    weight = torch.empty_like(
        embedding.weight, device=device, memory_format=torch.contiguous_format
    )
    step = max(2**22 // embedding.embedding_dim, 1)  # The host never holds it all in float32.
    for first in range(0, len(weight), step):
        values = torch.as_tensor(table[first : first + step].dequantize())
        weight[first : first + step] = values.to(device)
    embedding.weight = torch.nn.Parameter(weight, requires_grad=False)
