"""The class that an experts module takes on once its weights are packed."""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from torch import Tensor

from halmoe.torch._lora import ScaledLora
from halmoe.transformers._errors import refusal
from halmoe.transformers._frozen import PackedModule
from halmoe.transformers._placeholder import placeholder


class PackedExperts(PackedModule):
    """Widening the experts would take most of a machine's memory, so what needs that is refused."""

    #: The adapters that PEFT's wrappers have made active, on "gate_up" and on "down".
    _halmoe_loras: Mapping[str, ScaledLora] = {}

    @property
    def _halmoe_layer(self) -> dict[str, Any]:
        """The arguments of `moe`, by name."""
        return self._halmoe_packed.layer

    @property
    def weight(self) -> Tensor:
        """PEFT puts an adapter on this tensor's device."""
        return self._like

    def by_weight(self, loras: Mapping[str, ScaledLora]) -> dict[str, ScaledLora]:
        """The adapters of the module's parameters, for the layer's weights that hold their rows."""
        if "gate_up" not in loras or self._halmoe_layer["up"] is None:
            return dict(loras)
        a, b, scale = loras["gate_up"]
        is_interleaved = self._halmoe_options["gating"] == "interleaved"
        gate, up = b.unflatten(1, (-1, 2)).unbind(2) if is_interleaved else b.chunk(2, 1)
        return {**loras, "gate_up": ScaledLora(a, gate, scale), "up": ScaledLora(a, up, scale)}

    def _refuse_reading(self) -> NoReturn:
        raise refusal("the experts' cannot be read or changed")

    def __getattr__(self, name: str) -> Any:
        shapes = self.__dict__.get("_halmoe_shapes", ())
        if name in shapes:
            return placeholder(shapes[name], self._like, self._refuse_reading)
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._halmoe_shapes:
            self._refuse_reading()
        super().__setattr__(name, value)

    def named_parameters(  # type: ignore[override]
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """PEFT looks for `target_parameters` without `recurse`, so that has placeholders."""
        yield from super().named_parameters(prefix, recurse, remove_duplicate)
        if not recurse and not prefix:
            hidden = (name for name in self._halmoe_shapes if name not in self._parameters)
            yield from ((name, getattr(self, name)) for name in hidden)

    def requires_grad_(self, requires_grad: bool = True) -> PackedExperts:
        if requires_grad:
            self._refuse_reading()
        return super().requires_grad_(False)

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any) -> None:
        if self._given_weights(state, prefix):
            raise refusal("new ones cannot be loaded")
        super()._load_from_state_dict(state, prefix, *others)

    def __getstate__(self) -> NoReturn:
        raise TypeError("halmoe: packed weights live in memory only; save the originals instead")

    def __deepcopy__(self, memo: dict[int, Any]) -> PackedExperts:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


@functools.cache
def packed_class(experts_class: type) -> type[PackedExperts]:
    return type(experts_class.__name__, (PackedExperts, experts_class), {})
