"""Importing this registers `experts_implementation="halmoe"` with transformers.

The back end reads a model's expert weights in place. `prepare` packs them, for faster inference.
"""

from transformers.integrations.moe import ExpertsInterface as _ExpertsInterface

from halmoe.transformers import _backend
from halmoe.transformers._prepare import prepare

__all__ = ["prepare"]

_ExpertsInterface.register("halmoe", _backend.forward)
