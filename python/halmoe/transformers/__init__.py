"""Importing this registers `experts_implementation="halmoe"` with transformers.

The back end reads a model's expert weights in place. `prepare` packs them, for faster inference.
`from_pretrained` loads a checkpoint straight into that form, at its own bit width.
"""

import importlib as _importlib
import typing as _typing
import warnings as _warnings

from transformers.integrations.moe import ExpertsInterface as _ExpertsInterface

from halmoe.transformers import _backend
from halmoe.transformers._caches import cache_counts

if _typing.TYPE_CHECKING:
    from halmoe.transformers._loading.pretrained import from_pretrained
    from halmoe.transformers._merging import merge_and_unload
    from halmoe.transformers._prepare import prepare

# Everything but the back end uses private names of transformers, which a release may move. So the
# rest is imported on first use, or is allowed to fail.
_MODULES = {
    "from_pretrained": "_loading.pretrained",
    "merge_and_unload": "_merging",
    "prepare": "_prepare",
}
_EXTRAS = {"_advice": "its advice on checkpoints", "_loading.gguf_tokenizer": "GGUF tokenizers"}

__all__ = ["cache_counts", "from_pretrained", "merge_and_unload", "prepare"]


def __getattr__(name: str) -> _typing.Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_ExpertsInterface.register("halmoe", _backend.forward)
for _module, _purpose in _EXTRAS.items():
    try:
        _importlib.import_module(f"{__name__}.{_module}").register()
    except (ImportError, AttributeError) as _error:
        _warnings.warn(f"halmoe could not register {_purpose}: {_error}", stacklevel=2)
