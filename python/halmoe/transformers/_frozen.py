"""What every module has in common whose weights halmoe holds in the place of parameters."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor

from halmoe.transformers._errors import refusal
from halmoe.transformers._placeholder import Placeholder, placeholder


def is_packed(module: Any) -> bool:
    return isinstance(module, PackedModule)


class PackedModule(torch.nn.Module):
    """Each of `_halmoe_shapes` is an attribute that gives a `Placeholder`."""

    _halmoe_packed: Any
    _halmoe_shapes: dict[str, tuple[int, ...]]
    #: An empty buffer, which follows `model.to`.
    _like: Tensor
    #: Stands for the model that was packed.
    _halmoe_owner: Any = None

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # PEFT picks an adapter's weights from the whole model's state_dict.
        if self._halmoe_owner is None or not self._halmoe_owner.has_adapter():
            raise refusal("a state_dict would lack them, which save_pretrained does not")
        destination.update({prefix + name: getattr(self, name) for name in self._halmoe_shapes})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _given_weights(self, state: dict[str, Any], prefix: str) -> dict[str, Tensor]:
        """What a state_dict has for the packed weights. Placeholders change nothing, and go."""
        given = {
            name: state[prefix + name] for name in self._halmoe_shapes if prefix + name in state
        }
        for name, weight in list(given.items()):
            if isinstance(weight, Placeholder) and weight._values.__self__ is self:  # type: ignore[attr-defined]
                del state[prefix + name], given[name]
        return given


def take_over(module: Any, kind: type[PackedModule], names: list[str]) -> None:
    """The module keeps its identity, and so its hooks and its place in the model."""
    weights = {name: getattr(module, name) for name in names}
    module.register_buffer("_like", weights[names[0]].new_empty(0).detach(), persistent=False)
    for name in names:
        delattr(module, name)
    module._halmoe_shapes = {name: tuple(weight.shape) for name, weight in weights.items()}
    module.__class__ = kind


class PackedDense(PackedModule):
    """A linear layer or an embedding. Reading or changing its `weight` makes it PyTorch's again."""

    _halmoe_plain_class: type[torch.nn.Module]
    #: The other modules that had the same parameter, and would have it again.
    _halmoe_ties: tuple[PackedDense, ...] = ()

    def decoded(self) -> Tensor:
        """The weight's values, in any float type and on any device."""
        raise NotImplementedError

    @property
    def weight(self) -> Tensor:
        return placeholder(self._halmoe_shapes["weight"], self._like, self._widened_weight)

    def untie(self) -> None:
        for other in self._halmoe_ties:
            other._halmoe_ties = tuple(each for each in other._halmoe_ties if each is not self)
        self._halmoe_ties = ()

    def _widened_weight(self) -> Tensor:
        if is_packed(self):  # A placeholder may outlive the packed weight.
            warnings.warn(
                "halmoe: a packed layer's weight was read or changed, so that layer is now an "
                "ordinary one, in floats",
                stacklevel=1,
            )
            widen(self)
        return self.weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "weight":
            super().__setattr__(name, value)
            return
        weight = value._values() if isinstance(value, Placeholder) else value
        if not isinstance(weight, torch.nn.Parameter):
            raise TypeError(f"halmoe: weight must be a Parameter, not a {type(weight).__name__}")
        if is_packed(self):
            _make_plain(self, weight)
        self.weight = weight  # type: ignore[misc]

    def _load_from_state_dict(self, state: Any, prefix: str, *others: Any) -> None:
        if (weight := self._given_weights(state, prefix).get("weight")) is None:
            super()._load_from_state_dict(state, prefix, *others)
            return
        if not weight.is_floating_point() or weight.element_size() == 1:
            raise refusal("quantised ones cannot be loaded")
        widen(self)
        self._load_from_state_dict(state, prefix, *others)


def _make_plain(module: PackedDense, weight: torch.nn.Parameter) -> None:
    module.untie()
    module.__class__ = module._halmoe_plain_class  # type: ignore[assignment]
    for name in [name for name in vars(module) if name.startswith("_halmoe_")]:
        delattr(module, name)
    del module._like
    module.register_parameter("weight", weight)


def widen(module: PackedDense) -> None:
    """Gives the module, and those tied to it, a frozen parameter of the packed weight's values."""
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        values = module.decoded().to(module._like, memory_format=torch.contiguous_format, copy=True)
        weight = torch.nn.Parameter(values, requires_grad=False)
    for each in (module, *module._halmoe_ties):
        _make_plain(each, weight)
