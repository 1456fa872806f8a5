"""Joins each quantised weight of a safetensors checkpoint with its scales."""

from __future__ import annotations

import torch
from torch import Tensor

from halmoe.torch._operator import aligned
from halmoe.transformers._loading import float_layouts, integer_layouts
from halmoe.transformers._loading.planes import Planes
from halmoe.transformers._loading.scheme import Scheme
from halmoe.transformers._loading.stored import Stored, plain

_WRITERS_OF_INT8 = ("compressed-tensors", "modelopt")


def _scales_name(planes: Planes, name: str, scheme: Scheme) -> str:
    """Publishers differ. If the file has none of these, the error names the usual one."""
    stem = name.removesuffix("weight")
    names = [f"{name}_scale", f"{name}_scale_inv", f"{stem}scale", f"{stem}qscale_weight"]
    return next((n for n in names if n in planes), names[scheme.method == "fp8"])


def _modelopt(planes: Planes, name: str, scale: str, scheme: Scheme) -> Stored:
    if planes[name].dtype == torch.float8_e4m3fn:
        return float_layouts.fp8(planes, name, scale, scheme)
    if scale in planes and planes[scale].dtype == torch.uint8:
        return float_layouts.mxfp4(planes, name, scale)
    return float_layouts.nvfp4(planes, name, scale, f"{scale}_2", False)


def _modelopt_stack(planes: Planes, name: str, scheme: Scheme) -> Stored:
    """ModelOpt leaves gpt-oss's experts as [E, K, N], with any 4-bit codes paired along K."""
    scale, codes = f"{name}_weight_scale", planes[name]
    is_known = codes.dtype != torch.uint8 or f"{scale}_2" in planes
    if codes.ndim != 3 or planes[scale].ndim > 3 or not is_known:
        raise ValueError(f"{name} is a stack of experts in no layout that halmoe reads")
    for each in (name, scale):
        planes[each] = planes[each].mT if planes[each].ndim == 3 else planes[each]
    stored = _modelopt(planes, name, scale, scheme)
    return stored._replace(has_k_last=True, copied_layout="ModelOpt's transposed experts")


def _quantized(planes: Planes, name: str, scheme: Scheme) -> tuple[str, Stored] | None:
    """If `name` holds a weight's codes: the weight's name in a float checkpoint, and the weight."""
    layer, _, suffix = name.rpartition(".")
    dtype, weight = planes[name].dtype, f"{layer}.weight"
    scale = f"{weight}_scale"
    if suffix.endswith("_blocks") and dtype == torch.uint8:
        stack = name.removesuffix("_blocks")
        return stack, float_layouts.mxfp4(planes, name, f"{stack}_scales")
    if suffix == "qweight" and scheme.method in ("gptq", "awq"):
        return weight, integer_layouts.gptq_or_awq(planes, layer, scheme)
    if suffix == "weight_packed" and scheme.method == "compressed-tensors":
        if dtype != torch.uint8:
            return weight, integer_layouts.compressed_tensors(planes, layer, scheme)
        has_fp8_scales = scale in planes and planes[scale].dtype == torch.float8_e4m3fn
        if has_fp8_scales or f"{weight}_global_scale" in planes:
            return weight, float_layouts.nvfp4(planes, name, scale, f"{weight}_global_scale", True)
        return weight, float_layouts.mxfp4(planes, name, scale)
    if suffix == "weight" and dtype == torch.uint8 and scheme.method == "modelopt":
        return weight, _modelopt(planes, name, scale, scheme)
    if scheme.method == "modelopt" and f"{name}_weight_scale" in planes:
        return name, _modelopt_stack(planes, name, scheme)
    if suffix == "weight" and dtype == torch.int8 and scheme.method in _WRITERS_OF_INT8:
        return weight, integer_layouts.unpacked(planes, layer, scheme)
    if suffix == "weight" and dtype == torch.int8 and scheme.method == "fp8":  # DeepSeek-V4
        return weight, float_layouts.mxfp4(planes, name, _scales_name(planes, name, scheme))
    if dtype == torch.float8_e4m3fn and "scale" not in suffix:
        return name, float_layouts.fp8(planes, name, _scales_name(planes, name, scheme), scheme)
    if suffix in ("qweight", "weight_packed"):
        raise ValueError(f"{name} is quantised, but quant_method is {scheme.method!r}")
    return None


def stored_tensors(tensors: dict[str, Tensor], scheme: Scheme) -> dict[str, Stored]:
    """Every tensor of the checkpoint, under the name that it would have in a float one."""
    planes, weights = Planes(tensors), {}
    for name in tensors:
        if name in planes and (found := _quantized(planes, name, scheme)):
            key, weight = found
            if key in planes or key in weights:
                raise ValueError(f"the checkpoint has {key} twice, once as {name}")
            weights[key] = weight
            # Float formats have no zero points, but some writers store zeros for them.
            if (zeros := f"{key}_zero_point") in planes and not aligned(
                planes[zeros]
            ).float().any():
                del planes[zeros]
    return weights | {name: plain(name, tensor) for name, tensor in planes.items()}
