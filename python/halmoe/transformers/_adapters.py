"""Makes PEFT's LoRA wrappers work on packed modules.

On floats, PEFT adds an adapter to the experts' weights at every call, and merges by editing them.
A wrapper that meets a packed module takes on a subclass that does neither.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook

from halmoe._types import WrittenFormat
from halmoe.torch._lora import ScaledLora
from halmoe.transformers._errors import refusal
from halmoe.transformers._frozen import PackedDense, is_packed, widen
from halmoe.transformers._linear import PackedLinear
from halmoe.transformers._merging import merged_experts, merged_weight
from halmoe.transformers._packed_experts import PackedExperts
from halmoe.transformers._targets import with_own_targets, with_tied_head


class _Merging:
    """Rounding cannot be undone, so a wrapper keeps what it replaced for as long as it lives."""

    _halmoe_formats: Mapping[str, WrittenFormat] = {}
    _halmoe_unmerged: Any = None
    merged_adapters: list[str]

    def _unmerged_adapters(self: Any, adapter_names: list[str] | None) -> list[str]:
        names = self.active_adapters if adapter_names is None else adapter_names
        return [name for name in names if name in self.lora_A and name not in self.merged_adapters]


class _OnExperts(_Merging):
    def _loras(self: Any, names: list[str]) -> dict[str, ScaledLora]:
        """Several adapters are one of a higher rank."""
        if not names:
            return {}
        count, loras = self.num_experts, []
        for name in names:
            first, second = self.lora_A[name].weight, self.lora_B[name].weight
            # PEFT has the expert as the last axis of B.
            b = second.reshape(second.shape[0], -1, count).permute(2, 0, 1)
            loras.append(
                ScaledLora(first.reshape(count, -1, first.shape[1]), b, self.scaling[name])
            )
        lora = loras[0]
        if len(loras) > 1:
            all_a, all_b = zip(*(each.folded() for each in loras), strict=True)
            lora = ScaledLora(torch.cat(all_a, 1), torch.cat(all_b, 2))
        return {"down" if self.parameter_name == "down_proj" else "gate_up": lora}

    @contextlib.contextmanager
    def _activate_lora(self: Any, active_adapters: list[str]) -> Iterator[None]:
        experts = self.get_base_layer()
        outer = experts._halmoe_loras
        names = [name for name in active_adapters if name in self.lora_A]
        experts._halmoe_loras = outer | self._loras(names)
        try:
            yield
        finally:
            experts._halmoe_loras = outer

    def _nested(self: Any) -> list[Any]:
        """PEFT wraps the experts once for each parameter. This wrapper, and those within it."""
        return [module for module in self.modules() if isinstance(module, _OnExperts)]

    @torch.no_grad()
    def merge(self: Any, safe_merge: bool = False, adapter_names: list[str] | None = None) -> None:
        """Of the nested wrappers too, because a card packs a layer whole."""
        names = {wrapper: wrapper._unmerged_adapters(adapter_names) for wrapper in self._nested()}
        loras = {k: v for wrapper, own in names.items() for k, v in wrapper._loras(own).items()}
        if not loras:
            return
        experts, innermost = self.get_base_layer(), self._nested()[-1]
        original, merged_names = innermost._halmoe_unmerged or (experts._halmoe_packed, [])
        experts._halmoe_packed = merged_experts(experts, loras, self._halmoe_formats)
        for wrapper, own in names.items():
            wrapper.merged_adapters += own
            merged_names.append(wrapper.merged_adapters)
        innermost._halmoe_unmerged = original, merged_names

    def unmerge(self: Any) -> None:
        if (innermost := self._nested()[-1])._halmoe_unmerged:
            self.get_base_layer()._halmoe_packed, merged_names = innermost._halmoe_unmerged
            innermost._halmoe_unmerged = None
            for names in merged_names:
                names.clear()


class _OnLinear(_Merging):
    @torch.no_grad()
    def merge(self: Any, safe_merge: bool = False, adapter_names: list[str] | None = None) -> None:
        linear, names = self.get_base_layer(), self._unmerged_adapters(adapter_names)
        is_plain_sum = not any(name in self.lora_variant or self.lora_bias[name] for name in names)
        if not (isinstance(linear, PackedLinear) and is_plain_sum and names):
            super().merge(safe_merge, adapter_names)  # type: ignore[misc]
            return
        delta = torch.stack([self.get_delta_weight(name).float() for name in names]).sum(0)
        delta = delta if linear._halmoe_order is None else delta[:, linear._halmoe_order]
        weight = linear._halmoe_packed
        linear._halmoe_packed = merged_weight(weight, [delta], self._halmoe_formats.get("dense"))
        linear.untie()
        if self._halmoe_unmerged is None:
            self._halmoe_unmerged = [weight]  # A list, which `nn.Module` does not register.
        self.merged_adapters += names

    def unmerge(self: Any) -> None:
        linear = self.get_base_layer()
        if self._halmoe_unmerged is None or not isinstance(linear, PackedLinear):
            super().unmerge()  # type: ignore[misc]
        else:
            (linear._halmoe_packed,), self.merged_adapters = self._halmoe_unmerged, []
        self._halmoe_unmerged = None


class _OnModel:
    def inject_adapter(
        self: Any, model: Any, adapter_name: str, *others: Any, **options: Any
    ) -> Any:
        config = self.peft_config[adapter_name]
        with with_own_targets(config, model), with_tied_head(config, model):
            return super().inject_adapter(model, adapter_name, *others, **options)  # type: ignore[misc]


@functools.cache
def _subclass(mixin: type, wrapper_class: type) -> type:
    """PEFT knows its wrappers by their names."""
    return type(wrapper_class.__name__, (mixin, wrapper_class), {})


def _adapt(wrapper: Any, module: Any) -> None:
    while hasattr(module, "base_layer"):
        module = module.base_layer
    is_lora = type(wrapper).__module__ == "peft.tuners.lora.layer"
    if isinstance(module, PackedExperts) and not isinstance(wrapper, _OnExperts):
        if not is_lora or getattr(wrapper, "parameter_name", "bias").endswith("bias"):
            raise refusal("the experts take no adapter but LoRA on their matrices")
        wrapper.__class__ = _subclass(_OnExperts, wrapper.__class__)
    elif isinstance(module, PackedLinear) and is_lora and type(wrapper).__name__ == "Linear":
        wrapper.__class__ = _subclass(_OnLinear, wrapper.__class__)


def _meet_wrapper(wrapper: Any, name: str, module: Any) -> None:
    """PEFT's wrappers hold the module that they adapt under these three names."""
    if name == "base_layer":
        _adapt(wrapper, module)
    elif name == "model" and type(wrapper).__module__ == "peft.tuners.lora.model":
        if any(map(is_packed, module.modules())):
            wrapper.__class__ = _subclass(_OnModel, wrapper.__class__)
    elif name == "original_module" and module is not None:
        if any(isinstance(part, PackedExperts) for part in module.modules()):
            raise refusal("the experts cannot be among an adapter's modules_to_save")
        for part in module.modules():
            if isinstance(part, PackedDense):
                widen(part)


@functools.cache
def watch_for_wrappers() -> None:
    register_module_module_registration_hook(_meet_wrapper)
