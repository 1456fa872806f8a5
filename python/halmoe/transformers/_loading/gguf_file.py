"""The metadata and the mapped tensors of a GGUF file, which may be split into several."""

from __future__ import annotations

import re
import struct
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from halmoe.transformers._loading.files import GGUF_PART, Files, start_of
from halmoe.transformers._loading.gguf_ends import FOUND_TOKENS, KNOWN_TOKENS

try:
    import gguf
except ImportError as error:
    raise ImportError("from_pretrained: gguf_file needs `pip install gguf`") from error

#: A longer array is a part of the vocabulary.
_LONGEST_SETTING = 1024
_KNOWN_TOKENS = {text.encode(): text for text in KNOWN_TOKENS}


class _UnknownTypeError(Exception):
    """The file is whole, but newer than the `gguf` package."""


class _Reader(gguf.GGUFReader):
    """Reads the vocabulary as its length. Two arrays for each token would take a gigabyte."""

    def __init__(self, path: str) -> None:
        self.found_tokens: dict[str, int] = {}
        super().__init__(path)

    def _skip_strings(self, start: int, count: int, is_vocabulary: bool) -> int:
        """Returns their end."""
        content = self.data.data
        for token in range(count):
            end = start + 8 + struct.unpack_from("<Q", content, start)[0]
            if is_vocabulary and (text := _KNOWN_TOKENS.get(bytes(content[start + 8 : end]))):
                self.found_tokens[text] = token
            start = end
        return start

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        kinds = gguf.GGUFValueType
        if raw_type == kinds.ARRAY:
            content = self.data.data
            kind, count = struct.unpack_from("<IQ", content, orig_offs)
            if kind == kinds.STRING or (count > _LONGEST_SETTING and kind != kinds.ARRAY):
                end = orig_offs + struct.calcsize("<IQ")
                if kind == kinds.STRING:
                    key = bytes(content[: orig_offs - 4][-32:])  # It ends before the value's type.
                    end = self._skip_strings(end, count, key.endswith(b"tokenizer.ggml.tokens"))
                else:
                    end += count * np.dtype(self.gguf_scalar_to_np[kinds(kind)]).itemsize
                return end - orig_offs, [np.array([count])], [0], [kinds.UINT64]
        return super()._get_field_parts(orig_offs, raw_type)

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        """Names the tensor that is at fault, which the package's own errors do not."""
        for field in fields:
            *_, shape, (kind,), (offset,) = field.parts
            if kind not in gguf.GGML_QUANT_SIZES:
                raise _UnknownTypeError(f"{field.name} has the type {kind}")
            values, size = gguf.GGML_QUANT_SIZES[kind]
            if int(start_offs) + int(offset) + int(shape.prod()) // values * size > self.data.size:
                raise ValueError(f"it ends before the end of {field.name}")
        super()._build_tensors(start_offs, fields)


def _open(path: str) -> _Reader:
    if re.match(rb"GGUF\0\0\0[^\0]", start_of(path)):  # The version follows the magic.
        raise ValueError(f"{path} is big-endian, but halmoe reads only little-endian files")
    try:
        return _Reader(path)
    except _UnknownTypeError as error:
        raise ValueError(f"in {path}, {error}, which the `gguf` package does not know") from None
    except (ValueError, IndexError, KeyError, OverflowError, struct.error) as error:
        raise ValueError(f"{path} is truncated, damaged or no GGUF file: {error}") from None


def read_gguf(files: Files, file: str) -> tuple[dict[str, Any], dict[str, gguf.ReaderTensor]]:
    """`file` may be any part of a split file."""
    names = [file]
    if split := GGUF_PART.search(file):
        stem, count = file[: split.start()], int(split[1])
        names = [f"{stem}-{part:05}-of-{count:05}.gguf" for part in range(1, count + 1)]
    readers = [_open(files.path(name)) for name in names]
    metadata = {key: field.contents() for key, field in readers[0].fields.items()}
    metadata[FOUND_TOKENS] = readers[0].found_tokens
    if (parts := metadata.get("split.count", 1)) > len(readers):
        raise ValueError(f"{file} is one of {parts} parts, whose names must end in -0000N-of-0000M")
    tensors = {tensor.name: tensor for reader in readers for tensor in reader.tensors}
    if len(tensors) < sum(len(reader.tensors) for reader in readers):
        raise ValueError(f"two parts of {file} hold a tensor of the same name")
    return metadata, tensors


def mapped_bytes(tensor: gguf.ReaderTensor) -> Tensor:
    """Its shape is the tensor's, with the last axis in bytes. Writing to it would crash."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(tensor.data.view(np.uint8))


def decoder(tensor: gguf.ReaderTensor) -> Callable[[Tensor], Tensor]:
    """The `gguf` package's own, from blocks of the tensor's format to float32."""
    kind = tensor.tensor_type
    try:
        gguf.dequantize(np.zeros((1, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), kind)
    except NotImplementedError:
        raise ValueError(f"{tensor.name} is {kind.name}, which `gguf` cannot decode") from None
    return lambda blocks: torch.from_numpy(gguf.dequantize(blocks.contiguous().numpy(), kind))
