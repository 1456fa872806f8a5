"""Warns of the weights whose width keeps `quantize` from giving them the format that was asked."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from halmoe.transformers._backend import parameter_names
from halmoe.transformers._conversion import bits_of, fitting_format
from halmoe.transformers._dense import dense_layers
from halmoe.transformers._experts import experts_in
from halmoe.transformers._settings import Settings


def _weights_of(model: Any) -> Iterator[tuple[str, str, int]]:
    """The name, the kind and the width of each weight that `quantize` may convert."""
    for name, experts in experts_in(model).items():
        for kind, own in zip(("gate_up", "down"), parameter_names(experts), strict=False):
            shape = getattr(experts, own).shape
            yield f"{name}.{own}", kind, shape[-2 if experts.is_transposed else -1]
    for name, linear in dense_layers(model).items():
        yield f"{name}.weight", "dense", linear.in_features


def warn_of_odd_widths(
    model: Any, settings: Settings, stored_bits: Mapping[str, int] | None = None
) -> None:
    """`stored_bits` has the width of a code, for each weight that is quantised already."""
    odd = defaultdict(list)
    for name, kind, width in _weights_of(model):
        asked = settings.formats.get(kind)
        if asked is None or (stored_bits or {}).get(name, 16) <= bits_of(asked):
            continue
        if (taken := fitting_format(asked, width)) != asked:
            odd[asked, taken].append(name)
    cases = [
        f"{len(names)} weights, such as {names[0]}, "
        + (f"take {taken} for {asked}" if taken else f"are not converted to {asked}")
        for (asked, taken), names in odd.items()
    ]
    if cases:
        warnings.warn(
            f"halmoe: {'; '.join(cases)}, because the format's block does not divide their width",
            stacklevel=3,
        )
