"""Importing this registers `experts_implementation="halmoe"` with transformers.

The back end reads a model's expert weights in place. `prepare` packs them, for faster inference.
`from_pretrained` loads a checkpoint straight into that form, at its own bit width.
"""

from transformers.integrations.moe import ExpertsInterface as _ExpertsInterface

from halmoe.transformers import _advice, _backend
from halmoe.transformers._loading import gguf_tokenizer as _gguf_tokenizer
from halmoe.transformers._loading.pretrained import from_pretrained
from halmoe.transformers._prepare import prepare

__all__ = ["from_pretrained", "prepare"]

_ExpertsInterface.register("halmoe", _backend.forward)
_advice.register()
_gguf_tokenizer.register_granite()
