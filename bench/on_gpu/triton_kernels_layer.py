"""The layer on OpenAI's triton_kernels. It starts from the logits, so its time includes a top-k."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from triton_kernels.matmul_ogs import FnSpecs, FusedActivation, PrecisionConfig, matmul_ogs
from triton_kernels.matmul_ogs_details import opt_flags
from triton_kernels.routing import routing
from triton_kernels.swiglu import swiglu_fn
from triton_kernels.tensor import FP4, convert_layout, wrap_torch_tensor
from triton_kernels.tensor_details import layout

from on_gpu.layers import Layer

FORMATS = ("bf16", "mxfp4")


@triton.jit
def _gated_silu(pairs: tl.tensor, slope: tl.tensor) -> tl.tensor:
    gate, up = tl.split(tl.reshape(pairs.to(tl.float32), (pairs.shape[0], pairs.shape[1] // 2, 2)))
    return up * gate / (1 + tl.exp(-slope * gate))


def _matmul(w: Any, bias: Tensor | None, has_halves: bool) -> Callable[..., Tensor]:
    def arranged(rows: Tensor) -> Tensor:
        """As [E, K, N], with gate and up side by side."""
        if has_halves:
            rows = rows.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
        return rows.contiguous().mT

    if isinstance(w, Tensor):
        values, precision = arranged(w), PrecisionConfig()
    else:
        of_values, options = layout.make_default_matmul_mxfp4_w_layout(mx_axis=1)
        values = convert_layout(wrap_torch_tensor(arranged(w.data), FP4), of_values, **options)
        of_scales, options = layout.make_default_matmul_mxfp4_w_scale_layout(mx_axis=1, num_warps=8)
        scales = wrap_torch_tensor(arranged(F.pad(w.scales, (0, -w.scales.shape[2] % 4))))
        precision = PrecisionConfig(weight_scale=convert_layout(scales, of_scales, **options))
    bias = None if bias is None else bias.float()
    return lambda x, groups, **options: matmul_ogs(
        x, values, bias, groups, precision_config=precision, **options
    )


def make(layer: Layer) -> Callable[..., Tensor]:
    is_gpt_oss = layer.model.is_gpt_oss
    first, second = map(_matmul, layer.matrices, layer.biases, (not is_gpt_oss, False))
    if is_gpt_oss:
        function = FnSpecs("swiglu", swiglu_fn, ("alpha", "limit")), (1.702, 7.0)
    else:
        function = FnSpecs("gated_silu", _gated_silu, ("slope",)), (1.0,)
    activation = FusedActivation(*function, 2)

    def run(x: Tensor, ids: Tensor, weights: Tensor, logits: Tensor) -> torch.Tensor:
        opt_flags.reset_opt_flags_constraints()
        if layer.format == "mxfp4":  # As vLLM sets it on Hopper.
            opt_flags.update_opt_flags_constraints({"split_k": 1})
        groups, gather, scatter = routing(logits, layer.model.top_k)
        hidden = first(x, groups, gather_indx=gather, fused_activation=activation)
        return second(hidden, groups, scatter_indx=scatter, gammas=groups.gate_scal)

    return run
