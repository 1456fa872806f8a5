"""Messages that say where a load went wrong, and what a packed model can no longer do."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def prefixed(prefix: str) -> Iterator[None]:
    """Puts the name of a function, a layer or a tensor before any ValueError's message."""
    try:
        yield
    except ValueError as error:
        if type(error) is not ValueError:  # A subclass is another library's, for callers to catch.
            raise
        raise ValueError(f"{prefix}: {error}").with_traceback(error.__traceback__) from None


def refusal(consequence: str) -> RuntimeError:
    return RuntimeError(
        f"halmoe: prepare() or from_pretrained() replaced this model's weights with packed ones, "
        f"so {consequence}. Load the model again with transformers, and do not prepare it."
    )
