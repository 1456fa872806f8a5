"""The tensors that a checkpoint holds for each packed module, under their published names."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import revert_weight_conversion

import halmoe
from halmoe.transformers._backend import parameter_names
from halmoe.transformers._conversion import format_of
from halmoe.transformers._linear import PackedLinear
from halmoe.transformers._packed_experts import PackedExperts
from halmoe.transformers._saving.layouts import rows_of, written

_FORMATS = (None, "fp8", "mxfp4", "nvfp4", "int4", "int8", "q8_0", "q4_0")


def plain_state(model: Any) -> dict[str, Tensor]:
    """The parameters and lasting buffers. A tied parameter is there once, under its first name."""
    state: dict[str, Tensor] = {}
    for name, module in model.named_modules():
        torch.nn.Module._save_to_state_dict(module, state, f"{name}." if name else "", True)
    ignored = getattr(model, "_keys_to_ignore_on_save", None) or ()
    for head, embedding in model.all_tied_weights_keys.items():
        if head in state and state[head] is state.get(embedding):
            del state[head]
    return {name: tensor.detach() for name, tensor in state.items() if name not in ignored}


def _frozen_weights(module: Any) -> list[Any]:
    if not isinstance(module, PackedExperts):
        return [module._halmoe_packed] if isinstance(module, PackedLinear) else []
    layer = module._halmoe_layer
    return [layer[name] for name in ("gate_up", "up", "down") if layer.get(name) is not None]


def check_module(module: Any) -> None:
    for weight in _frozen_weights(module):
        if (format := format_of(weight)) not in _FORMATS:
            raise ValueError(f"no published safetensors layout holds {format}")
        if format is not None and getattr(module, "_halmoe_order", None) is not None:
            raise ValueError("its columns are in llama.cpp's order")


def _unpacked(weight: Any) -> Any:
    """A tensor, or codes with scales for each row."""
    if isinstance(weight, Tensor):
        return weight
    packed = weight if hasattr(weight, "unpack") else halmoe.PackedWeights(weight)
    values = packed.unpack()
    if isinstance(values, Tensor) and format_of(weight) is not None:
        raise ValueError("its width or its groups are no multiple of 32, so it is held as floats")
    return values


def _halves(experts: Any, gate: Any, up: Any) -> list[Any]:
    """Of one expert's matrix or bias, whose halves the layer holds apart or merged."""
    gating = experts._halmoe_layer["gating"]
    if up is not None or gating == "none":
        return [gate] if up is None else [gate, up]
    half = gate.shape[0] // 2
    cuts = [slice(0, None, 2), slice(1, None, 2)]
    return [
        rows_of(gate, cut)
        for cut in (cuts if gating != "concat" else (slice(half), slice(half, None)))
    ]


class Writer:
    """Turns a model's modules into tensors, and collects the schemes of the quantised ones."""

    def __init__(self, model: Any) -> None:
        self._model = model
        #: By the name of a linear layer in the checkpoint. None stands for floats.
        self.schemes: dict[str, dict[str, Any] | None] = {}
        quantized = [
            module
            for module in model.modules()
            if any(format_of(weight) for weight in _frozen_weights(module))
        ]
        #: transformers reads these experts in either order, and so saves them as they are.
        self._takes_stacks = any(
            getattr(step, "check_dims", False)
            for rule in get_model_conversion_mapping(model)
            for step in getattr(rule, "operations", ())
        )
        #: gpt-oss has a layout of its own, for MXFP4 experts among floats.
        self.is_gpt_oss_layout = (
            model.config.model_type == "gpt_oss"
            and bool(quantized)
            and all(
                isinstance(module, PackedExperts)
                and {format_of(weight) for weight in _frozen_weights(module)} == {"mxfp4"}
                for module in quantized
            )
        )

    def renamed(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return revert_weight_conversion(self._model, state)

    def _linear(self, name: str, weight: Any) -> dict[str, Tensor]:
        """`name` is the checkpoint's."""
        tensors, scheme = (
            ({"weight": weight}, None) if isinstance(weight, Tensor) else written(weight)
        )
        self.schemes[name] = scheme
        return {f"{name}.{key}": tensor for key, tensor in tensors.items()}

    def _dense(self, name: str, module: Any) -> dict[str, Tensor]:
        key = f"{name}.weight"
        if not isinstance(module, PackedLinear):  # An embedding gives its rows in this dtype.
            return self.renamed({key: module.decoded().to(module._like.dtype)})
        weight = _unpacked(module._halmoe_packed)
        if isinstance(weight, Tensor):
            order = module._halmoe_order
            state = self.renamed(
                {key: weight if order is None else weight[:, order.argsort().cpu()]}
            )
            self.schemes |= {key.removesuffix(".weight"): None for key in state}
            return state
        marker = torch.arange(4, device="cpu").view(2, 2)
        (key, moved), *others = self.renamed({key: marker}).items()
        if others or not key.endswith(".weight") or not torch.equal(moved, marker):
            raise ValueError("its published form rearranges the weight")
        return self._linear(key.removesuffix(".weight"), weight)

    def _expert_names(self, name: str, experts: Any) -> list[str]:
        """Templates for an expert's gate, if any, its up and its down projection."""
        gate_up, down = parameter_names(experts)[:2]
        markers = torch.arange(3 if experts.has_gate else 2, device="cpu").view(1, -1, 1)
        stacks = {f"{name}.{gate_up}": markers[:, :-1], f"{name}.{down}": markers[:, -1:]}
        if not experts.is_transposed and not self._takes_stacks:
            own = self.renamed({key: stack.expand(2, -1, 1) for key, stack in stacks.items()})
            first = {
                int(t): key for key, t in own.items() if re.search(r"experts\.0\..*weight$", key)
            }
            if len(first) == markers.numel():
                keys = [first[marker].removesuffix(".weight") for marker in sorted(first)]
                return [key.replace("experts.0.", "experts.{}.") for key in keys]
        # As llmcompressor names them, where the float checkpoint has stacks.
        parts = ("gate", "up", "down")[-markers.numel() :]
        return [f"{name}.{{}}.{part}_proj" for part in parts]

    def _split_experts(self, name: str, experts: Any) -> Iterator[dict[str, Tensor]]:
        layer, templates = experts._halmoe_layer, self._expert_names(name, experts)
        gate, *up, down = map(_unpacked, _frozen_weights(experts))
        for expert in range(experts._halmoe_count):
            matrices = [
                *_halves(experts, gate[expert], up[0][expert] if up else None),
                down[expert],
            ]
            names = [template.format(expert) for template in templates]
            yield from map(self._linear, names, matrices)
            if experts.has_bias:
                biases = _halves(experts, layer["gate_up_bias"][expert], None)
                biases.append(layer["down_bias"][expert])
                yield {f"{n}.bias": bias for n, bias in zip(names, biases, strict=True)}

    def _stacked_experts(self, name: str, experts: Any) -> dict[str, Tensor]:
        layer, names = experts._halmoe_layer, [f"{name}.{n}" for n in parameter_names(experts)]
        *halves, down = map(_unpacked, _frozen_weights(experts))

        def joined(parts: Any) -> Tensor:
            return torch.stack(list(parts), 1 if experts.is_concatenated else 2).flatten(1, 2)

        state = {}
        for key, parts in zip(names, (halves, [down]), strict=False):
            if self.is_gpt_oss_layout and not isinstance(down, Tensor):
                state[f"{key}_blocks"] = joined(p.data for p in parts).unflatten(-1, (-1, 16))
                state[f"{key}_scales"] = joined(p.scales for p in parts)
            else:
                state[key] = joined(parts).mT if experts.is_transposed else joined(parts)
        if experts.has_bias:
            state[names[2]] = joined(layer["gate_up_bias"].chunk(len(halves), 1))
            state[names[3]] = layer["down_bias"]
        return state if self.is_gpt_oss_layout or self._takes_stacks else self.renamed(state)

    def tensors_of(self, name: str, module: Any) -> dict[str, Tensor]:
        if not isinstance(module, PackedExperts):
            return self._dense(name, module)
        if not self.is_gpt_oss_layout and any(map(format_of, _frozen_weights(module))):
            return {k: t for part in self._split_experts(name, module) for k, t in part.items()}
        state = self._stacked_experts(name, module)
        self.schemes |= {k.removesuffix(".weight"): None for k in state if k.endswith(".weight")}
        return state
