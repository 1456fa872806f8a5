"""The whole expert layer, with SwiGLU and no biases at every model's shape."""

import importlib.util
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch

import halmoe
from comparison.cases import Batch
from comparison.contest import OURS, Call, Contest, Side
from comparison.ggml_layer import ggml_sides
from comparison.models import Model
from comparison.pools import QUANTISED
from comparison.vllm_layer import vllm_sides
from comparison.weights import FLOATS, Matrices

#: Each of our packed entries: its keywords for `Experts`, and the weight types that it takes.
PACKED_ENTRIES: dict[str, tuple[dict[str, Any], Collection[str]]] = {
    "Experts": ({}, [*FLOATS, *QUANTISED]),
    "Experts int8": ({"precision": "int8", "batch_invariant": False}, QUANTISED),
}


def our_sides(gate_up: Matrices, down: Matrices) -> list[Side]:
    weights = {"gate_up": gate_up.for_halmoe(), "down": down.for_halmoe()}
    layers: dict[str, Callable[..., Any]] = {
        name: halmoe.Experts(**weights, **keywords)
        for name, (keywords, kinds) in PACKED_ENTRIES.items()
        if down.kind in kinds
    }
    layers["moe"] = partial(halmoe.moe, **weights)
    if down.kind in QUANTISED:
        layers["moe int8"] = partial(halmoe.moe, **weights, precision="int8")

    def load(layer: Callable[..., Any], batch: Batch) -> Call:
        return partial(layer, batch.x, batch.ids, batch.weights)

    return [Side(OURS, name, partial(load, layer)) for name, layer in layers.items()]


def transformers_side(kind: str, path: str, gate_up: torch.Tensor, down: torch.Tensor) -> Side:
    from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeConfig, Qwen3MoeExperts

    count, width, hidden = down.shape
    config = Qwen3MoeConfig(hidden_size=width, moe_intermediate_size=hidden, num_experts=count)
    config._experts_implementation = path
    with torch.device("meta"):
        experts = Qwen3MoeExperts(config)
    experts.load_state_dict({"gate_up_proj": gate_up, "down_proj": down}, assign=True)

    def load(batch: Batch) -> Call:
        x, weights = batch.x.to(down.dtype), batch.weights.to(down.dtype)
        return partial(experts, x, batch.ids.long(), weights)

    return Side("transformers", f"{path} {kind}", load)


def transformers_sides(gate_up: Matrices, down: Matrices) -> list[Side]:
    """Also widened to float32, which is far faster on a CPU with no half-precision products."""
    if down.kind not in FLOATS or not importlib.util.find_spec("transformers"):
        return []
    copies = {down.kind: (gate_up.data, down.data)}
    if down.kind != "f32":
        copies["f32"] = gate_up.as_float32(), down.as_float32()
    return [
        transformers_side(kind, path, *weights)
        for kind, weights in copies.items()
        for path in ("eager", "grouped_mm")
    ]


def layer_reference(gate_up: Matrices, down: Matrices, batch: Batch) -> torch.Tensor:
    batch = batch.start()
    gate, up = gate_up.times(batch.x[:, None], batch.ids).chunk(2, -1)
    rows = down.times(torch.nn.functional.silu(gate) * up, batch.ids)
    return (rows * batch.weights[..., None]).sum(1)


def layer(model: Model, kind: str, peers: Collection[str]) -> Contest:
    gate_up = Matrices(model.experts, 2 * model.hidden, model.width, kind)
    down = Matrices(model.experts, model.width, model.hidden, kind)
    sides = our_sides(gate_up, down)
    makers = {"transformers": transformers_sides, "ggml": ggml_sides, "vllm": vllm_sides}
    for peer, make in makers.items():
        if peer in peers:
            sides += make(gate_up, down)

    def work(batch: Batch) -> tuple[int, int]:
        weight_bytes = len(batch.ids.unique()) * (gate_up.data[0].nbytes + down.data[0].nbytes)
        return 6 * model.width * model.hidden * batch.ids.numel(), weight_bytes + 2 * batch.x.nbytes

    # Rounding activations to bfloat16, or to 8 bits, costs up to about 2%.
    tolerance = {"f32": 1e-4, "f16": 5e-3}.get(kind, 0.05)
    reference = partial(layer_reference, gate_up, down)
    return Contest(sides, FLOATS.get(kind, torch.float32), reference, work, tolerance)
