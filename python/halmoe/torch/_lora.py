"""Low-rank adapters on the experts, as the layer's operators take them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from halmoe.torch._arguments import as_tensor

#: `a` [E, r, K] and `b` [E, N, r].
Lora: TypeAlias = tuple[Tensor, Tensor]

#: The weights that take an adapter.
ADAPTED = ("gate_up", "up", "down")
#: The last arguments of an operator: `a` and `b` of each adapter, and then their scales. The
#: dispatcher leaves out the last ones where they are None.
ADAPTER_SCHEMA = ", ".join(
    [*(f"Tensor? {name}_{side}=None" for name in ADAPTED for side in "ab"), "float[]? scales=None"]
)
FACTORS = 2 * len(ADAPTED)


class ScaledLora(NamedTuple):
    """The layer scales an adapter's narrow rows, which spares a copy of a factor in each pass."""

    a: Tensor
    b: Tensor
    scale: float = 1.0

    def folded(self) -> Lora:
        return self.a if self.scale == 1 else self.a * self.scale, self.b


def _checked(operation: str, name: str, lora: Any, shape: Sequence[int] | None) -> ScaledLora:
    if shape is None:
        raise ValueError(f"{operation}: {name}_lora needs {name}")
    if not isinstance(lora, ScaledLora):
        if not isinstance(lora, tuple | list) or len(lora) != 2:
            raise TypeError(f"{operation}: {name}_lora must be a pair of tensors, (a, b)")
        lora = ScaledLora(*lora)
    a, b = (as_tensor(operation, f"{name}_lora[{i}]", lora[i]) for i in range(2))
    if len(shape) != 3:
        raise ValueError(f"{operation}: {name} has shape {list(shape)}, but must be [E, N, K]")
    experts, rows, columns = shape
    rank = a.shape[1] if a.dim() == 3 else -1
    if a.shape != (experts, rank, columns) or b.shape != (experts, rows, rank):
        raise ValueError(
            f"{operation}: {name}_lora has the shapes {list(a.shape)} and {list(b.shape)}, but "
            f"must be [E, r, K] = [{experts}, r, {columns}] and [E, N, r] = [{experts}, {rows}, r]"
        )
    return lora


def checked_loras(
    operation: str, loras: Sequence[Any], shapes: Mapping[str, Sequence[int]]
) -> dict[str, ScaledLora]:
    """Those that are given, by the names of their weights, which have these shapes."""
    return {
        name: _checked(operation, name, lora, shapes.get(name))
        for name, lora in zip(ADAPTED, loras, strict=True)
        if lora is not None
    }


def adapter_arguments(loras: Mapping[str, ScaledLora]) -> tuple[Any, ...]:
    """Those of `ADAPTER_SCHEMA`."""
    factors: list[Tensor | None] = []
    for name in ADAPTED:
        lora = loras.get(name)
        factors += (None, None) if lora is None else (lora.a, lora.b)
    scales = [float(loras[name].scale) if name in loras else 1.0 for name in ADAPTED]
    return *factors, scales
