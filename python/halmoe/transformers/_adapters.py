"""Makes PEFT's LoRA wrappers work on packed modules.

On floats, PEFT adds an adapter to the experts' weights at every call, and merges by editing them.
A wrapper that meets a packed module takes on a subclass that does neither.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_module_registration_hook

import halmoe
from halmoe._types import WrittenFormat
from halmoe.torch._lora import Lora
from halmoe.transformers._conversion import format_of, matrices_of, nearest_written, widened
from halmoe.transformers._errors import refusal
from halmoe.transformers._frozen import PackedDense, widen
from halmoe.transformers._linear import PackedLinear
from halmoe.transformers._packed_experts import PackedExperts


def _by_weight(experts: Any, name: str, lora: Lora) -> dict[str, Lora]:
    """The adapter of a module's parameter, for each of the layer's weights that hold its rows."""
    a, b = lora
    if name == "down_proj" or experts._halmoe_layer["up"] is None:
        return {"down" if name == "down_proj" else "gate_up": lora}
    is_interleaved = experts._halmoe_options["gating"] == "interleaved"
    gate, up = b.unflatten(1, (-1, 2)).unbind(2) if is_interleaved else b.chunk(2, 1)
    return {"gate_up": (a, gate), "up": (a, up)}


def _merged(weight: Any, deltas: Iterator[Tensor], asked: WrittenFormat | None) -> Any:
    """`weight` plus a delta for each of its matrices, in the same form."""
    matrices, results = matrices_of(weight), []
    own = format_of(weight)
    format = nearest_written(asked or own, matrices[0].shape[-1])
    if format is not None:
        message = f"halmoe: merging rounds the weights, from {own or 'floats'} to {format}"
        warnings.warn(message, stacklevel=1)
    for matrix, delta in zip(matrices, deltas, strict=True):
        values = widened(matrix, torch.float32) + delta.float().cpu()
        if not values.isfinite().all():
            raise ValueError("halmoe: the merged weights would not be finite")
        dtype = matrix.dtype if isinstance(matrix, Tensor) else torch.float32
        results.append(values.to(dtype) if format is None else halmoe.quantize(values, format))
    is_matrix = not isinstance(weight, list) and len(weight.shape) == 2
    result = results[0] if is_matrix else results
    if not isinstance(weight, halmoe.PackedWeights):
        return result
    return halmoe.PackedWeights(
        result, precision=weight.precision, batch_invariant=weight.batch_invariant
    )


class _Merging:
    """Rounding cannot be undone, so a wrapper keeps what it replaced for as long as it lives."""

    _halmoe_formats: Mapping[str, WrittenFormat] = {}
    _halmoe_unmerged: Any = None
    merged_adapters: list[str]

    def _unmerged_adapters(self: Any, adapter_names: list[str] | None) -> list[str]:
        names = self.active_adapters if adapter_names is None else adapter_names
        return [name for name in names if name in self.lora_A and name not in self.merged_adapters]


class _OnExperts(_Merging):
    def _lora(self: Any, names: list[str]) -> Lora:
        """Several adapters are one of a higher rank."""
        count = self.num_experts
        a = [
            self.lora_A[name].weight.unflatten(0, (count, -1)) * self.scaling[name]
            for name in names
        ]
        # PEFT has the expert as the last axis of B.
        b = [self.lora_B[name].weight.unflatten(1, (-1, count)).permute(2, 0, 1) for name in names]
        return (a[0], b[0].contiguous()) if len(names) == 1 else (torch.cat(a, 1), torch.cat(b, 2))

    @contextlib.contextmanager
    def _activate_lora(self: Any, active_adapters: list[str]) -> Iterator[None]:
        experts = self.get_base_layer()
        outer = experts._halmoe_loras
        if names := [name for name in active_adapters if name in self.lora_A]:
            own = _by_weight(experts, self.parameter_name, self._lora(names))
            experts._halmoe_loras = outer | own
        try:
            yield
        finally:
            experts._halmoe_loras = outer

    @torch.no_grad()
    def merge(self: Any, safe_merge: bool = False, adapter_names: list[str] | None = None) -> None:
        if not (names := self._unmerged_adapters(adapter_names)):
            return
        experts, merged = self.get_base_layer(), {}
        layer = experts._halmoe_layer
        for part, (a, b) in _by_weight(experts, self.parameter_name, self._lora(names)).items():
            format = self._halmoe_formats.get("down" if part == "down" else "gate_up")
            merged[part] = _merged(layer[part], map(torch.mm, b.float(), a.float()), format)
        experts.replace_weights(merged)
        self._halmoe_unmerged = self._halmoe_unmerged or {part: layer[part] for part in merged}
        self.merged_adapters += names

    def unmerge(self: Any) -> None:
        self.get_base_layer().replace_weights(self._halmoe_unmerged or {})
        self._halmoe_unmerged, self.merged_adapters = None, []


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
        linear._halmoe_packed = _merged(weight, iter([delta]), self._halmoe_formats.get("dense"))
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
    """PEFT's wrappers hold the module that they adapt under these two names."""
    if name == "base_layer":
        _adapt(wrapper, module)
    elif name == "original_module" and module is not None:
        if any(isinstance(part, PackedExperts) for part in module.modules()):
            raise refusal("the experts cannot be among an adapter's modules_to_save")
        for part in module.modules():
            if isinstance(part, PackedDense):
                widen(part)


@functools.cache
def watch_for_wrappers() -> None:
    register_module_module_registration_hook(_meet_wrapper)
