"""Importing this registers `experts_implementation="halmoe"` with transformers.

The back end reads a model's expert weights in place. `prepare` packs them, for faster inference.
`from_pretrained` loads a checkpoint straight into that form, at its own bit width.
"""

from transformers.integrations.finegrained_fp8 import FP8ExpertsInterface as _FP8ExpertsInterface
from transformers.integrations.moe import ExpertsInterface as _ExpertsInterface

from halmoe.transformers import _backend
from halmoe.transformers._loading import gguf_config as _gguf_config
from halmoe.transformers._loading.pretrained import from_pretrained
from halmoe.transformers._prepare import prepare

__all__ = ["from_pretrained", "prepare"]

_ExpertsInterface.register("halmoe", _backend.forward)
_FP8ExpertsInterface.register("halmoe", _backend.refuse_fp8)
_gguf_config.register_granite()
