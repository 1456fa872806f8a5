"""The layer on Humming's matmuls, with vLLM's sort, as vLLM puts them together."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import humming
import torch
import triton
import triton.language as tl
from humming.forward import may_process_input
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config
from torch import Tensor

from on_gpu.layers import Layer

#: How Humming names each format. Under FP8 weights, it rounds the activations to FP8 too.
FORMATS = {
    "int4": {"dtype": "uint4", "group_size": 128},
    "mxfp4": {"dtype": "float4e2m1", "group_size": 32, "scale_dtype": "float8e8m0"},
    "nvfp4": {
        "dtype": "float4e2m1",
        "group_size": 16,
        "scale_dtype": "float8e4m3",
        "scale_2_type": "tensor",
    },
    "fp8": {"dtype": "float8e4m3", "group_size": 128, "group_size_n": 128},
}
_COMPUTE = json.dumps(
    {"gemm_type": "indexed", "use_batch_invariant": False, "use_f16_accum": False}
)
#: CUDA expressions in the gate `a` and the up half `b`, which the second matmul applies.
_SILU = {
    "activation_type": "binary_split",
    "activation_impl": "b * __fdividef(a, 1.f + __expf(-a))",
}
_GPT_OSS = {
    "activation_type": "binary_interleaved",
    "activation_impl": "(1.f + fminf(fmaxf(b, -7.f), 7.f))"
    " * __fdividef(fminf(a, 7.f), 1.f + __expf(-1.702f * fminf(a, 7.f)))",
}

torch.ops.load_library(f"{Path(humming.__file__).parents[1]}/_moe_C_stable_libtorch.abi3.so")


class _Matmul:
    def __init__(self, w: Any, bias: Tensor | None) -> None:
        experts, columns, depth = w.shape
        self.gemm = HummingLayer(
            columns,
            depth,
            dict(FORMATS[w.format]),
            {"dtype": "float8e4m3", "group_size": 128} if w.format == "fp8" else None,
            num_experts=experts,
            has_bias=bias is not None,
            torch_dtype=torch.bfloat16,
            pad_n_to_multiple=256,
            pad_k_to_multiple=128,
        )
        arrays = {
            "weight": w.data,
            "weight_scale": w.scales,
            "weight_scale_2": w.global_scale,
            "bias": bias,
        }
        for name, blank in list(self.gemm.named_parameters()):
            values = arrays[name].clone().view(blank.dtype).view(blank.shape)
            setattr(self.gemm, name, torch.nn.Parameter(values, requires_grad=False))
        self.gemm.transform()
        self.table = get_heuristics_config(self.gemm.humming_config, gemm_type="indexed")

    def tuning(self, rows: int) -> dict[str, Any]:
        """Humming's own choice. Given its whole table, it would compile every entry."""
        return next(entry for fewest, most, entry in self.table if fewest < rows <= most)

    def __call__(
        self, x: Tensor, rows: int, uses: int, sort: Callable[[int], Any], **activation: str
    ) -> Tensor:
        tuning, config = self.tuning(rows), self.gemm.humming_config
        order = sort(tuning["block_shape"][0])
        x, of_groups, of_tokens = may_process_input(config, x, **activation)
        return self.gemm(
            x,
            input_scale=of_groups if config.input_quant_mode.has_group_scale else of_tokens,
            compute_config=_COMPUTE,
            tuning_config=json.dumps(tuning),
            valid_shape_m=rows,
            top_k=uses,
            **order,
        )


def _sorted(ids: Tensor, experts: int, tile: int) -> dict[str, Tensor]:
    most = ids.numel() + experts * (tile - 1)
    if ids.numel() < experts:
        most = min(most, ids.numel() * tile)
    sizes = {"sorted_ids": most, "expert_ids": triton.cdiv(most, tile), "num_tokens_padded": 1}
    order = {name: ids.new_empty(size) for name, size in sizes.items()}
    torch.ops._moe_C.moe_align_block_size(ids, experts, tile, *order.values(), None)
    return order


@triton.jit
def _combine(
    rows: tl.tensor, weights: tl.tensor, out: tl.tensor, width: tl.constexpr, top_k: tl.constexpr
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = 1024 * tl.program_id(1) + tl.arange(0, 1024)
    is_inside = columns < width
    total = tl.zeros([1024], tl.float32)
    for slot in tl.static_range(top_k):
        row = token * top_k + slot
        total += tl.load(weights + row) * tl.load(rows + row * width + columns, is_inside, 0.0)
    tl.store(out + token * width + columns, total, is_inside)


def make(layer: Layer) -> Callable[..., Tensor]:
    model = layer.model
    first, second = map(_Matmul, layer.matrices, layer.biases)

    def run(x: Tensor, ids: Tensor, weights: Tensor, logits: Tensor) -> Tensor:
        sort = functools.cache(functools.partial(_sorted, ids, model.experts))
        both = first(x, ids.numel(), model.top_k, sort)
        rows = second(both, ids.numel(), 1, sort, **(_GPT_OSS if model.is_gpt_oss else _SILU))
        out = torch.empty_like(x)
        grid = len(x), triton.cdiv(model.width, 1024)
        _combine[grid](rows, weights, out, model.width, model.top_k)
        return out

    return run
