"""Experts whose gate and up alternate, and which a quantiser cut in the middle all the same.

GPTQModel calls the first half of gpt-oss's rows `gate_proj` and the second `up_proj`, and joins
their results again. Other tools store the true gate and up projection under those names.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from halmoe import QuantizedTensor
from halmoe.transformers._conversion import Weight
from halmoe.transformers._loading.mixed import in_one_format
from halmoe.transformers._loading.stored import Piece, Stored, plain


def _joined(first: Stored, second: Stored) -> Stored:
    if not first.is_quantized and not second.is_quantized:
        return plain(first.name, torch.cat([first.planes[0], second.planes[0]]))

    def read() -> Weight:
        halves: Any = in_one_format(first.name, [first.read(), second.read()], torch.float32)
        if isinstance(halves[0], Tensor):
            return torch.cat(halves)
        planes = (
            None if parts[0] is None else torch.cat(parts)
            for parts in zip(*((h.data, h.scales, h.zeros) for h in halves), strict=True)
        )
        return getattr(QuantizedTensor, f"from_{halves[0].format}")(
            *planes, halves[0].scale_block[1]
        )

    shape = (first.shape[0] + second.shape[0], *first.shape[1:])
    return first._replace(shape=shape, planes=first.planes + second.planes, read=read)


def rejoined(pieces: list[Piece], model: Any, writer: str | None) -> list[Piece]:
    """`writer` is the tool of a GPTQ or AWQ checkpoint, "" if that is unknown, or else None."""
    halves: dict[tuple[str, int | None], dict[int, Piece]] = {}
    kept = []
    for piece in pieces:
        module = model.get_submodule(piece.parameter.rpartition(".")[0])
        if piece.half is None or writer in (None, "auto-round") or module.is_concatenated:
            kept.append(piece)
        elif writer == "gptqmodel":
            halves.setdefault((piece.parameter, piece.expert), {})[piece.half] = piece
        else:
            raise ValueError(
                f"{piece.stored.name} could be the gate or half of the interleaved rows, and the "
                "quantization_config does not say which tool wrote it"
            )
    for pair in halves.values():
        if len(pair) < 2 or pair[0].stored.shape != pair[1].stored.shape:
            raise ValueError(f"{pair[min(pair)].stored.name} has no other half of its shape")
        kept.append(pair[0]._replace(stored=_joined(pair[0].stored, pair[1].stored), half=None))
    return kept
