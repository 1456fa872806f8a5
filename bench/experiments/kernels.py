"""For each kernel, an operation that gives it real work."""

from dataclasses import dataclass
from typing import Any

from comparison.calls import Calls, Case
from comparison.models import MODELS
from comparison.pools import FLOATS, QUANTISED

import halmoe
from experiments.device import DeviceSwitch, place
from experiments.linkable import Products
from experiments.switch import Switch, is_built


@dataclass(frozen=True)
class Use:
    #: As the table in generators/CMakeLists.txt writes it.
    variant: str
    #: A method of `Calls`, or of `Products` for a linkable kernel.
    operation: str
    tokens: int
    #: Of the weights, if the variant does not name one.
    kind: str = "bf16"


LINKABLE = {
    "moe": Use("bf16", "moe", 512),
    "grouped_mm": Use("bf16", "grouped_mm", 512),
    "gather_mm": Use("bf16", "gather_mm", 512),
    "grouped_mm_wgrad": Use("bf16", "grouped_mm_wgrad", 512),
}
ON_DEVICE = {
    "cuda_gather": Use("bf16,1", "gather", 4096),
    "cuda_scatter": Use("bf16,1", "scatter", 4096),
    "cuda_scatter_wgrad": Use("bf16,1", "scatter_wgrad", 4096),
}
KERNELS = {
    **LINKABLE,
    "route": Use("only", "route", 2048),
    "route_by_token": Use("only", "route", 1),
    "gather": Use("bf16", "gather", 512),
    "scatter": Use("bf16,bf16", "scatter", 512),
    "scatter_wgrad": Use("bf16", "scatter_wgrad", 512),
    "matmul_packed": Use("bf16", "experts", 32),
    "matmul_dot": Use("bf16", "moe", 1),
    "matmul_axpy": Use("bf16", "gather_mm", 1),
    "pack": Use("bf16", "moe", 96),
    "pack_complex": Use("f32", "matmul_complex", 32),
    "activate": Use("only", "experts", 32),
    "copy": Use("2", "gather_strided", 512),
    "convert": Use("bf16,f32", "experts", 32),
    "matmul_blocks": Use("q4_0", "experts", 4),
    "matmul_stored": Use("q4_0", "moe", 1),
    "matmul_stored_int8": Use("q4_0", "moe_int8", 1),
    "pack_blocks": Use("q4_0", "pack_weights", 1),
    "slice_rows": Use("only", "experts", 4, "q4_0"),
    "matmul_blocks_int8": Use("q4_0", "experts_int8", 4),
    "round_rows": Use("32,0", "experts_int8", 4, "q4_0"),
    "quantize": Use("q4_0", "quantize", 512),
    "quantize_by_search": Use("q4_k", "quantize", 512),
    "dequantize": Use("q4_0", "quantize", 512),
    "largest_magnitude": Use("only", "quantize", 512),
    "activate_backward": Use("only", "moe_backward_frozen", 32),
    "route_backward": Use("only", "route_backward", 2048),
    "transpose": Use("bf16", "grouped_mm_wgrad", 256),
    "xla_move": Use("sum,bf16,f32", "xla_scatter", 512),
    "xla_add_scalars": Use("i32", "xla_scatter_scalars", 512),
    "xla_move_rare": Use("max,bf16,bf16", "xla_scatter_max", 512),
    "xla_complex_product": Use("f32", "xla_scatter_complex", 128),
    **ON_DEVICE,
}


def vector_isa() -> str:
    """The linkable kernels are not built for dot products of bytes."""
    return {"avx_vnni": "avx2", "neon_dot": "neon"}.get(halmoe.isa(), halmoe.isa())


def function_of(kernel: str, variant: str) -> str:
    """The build of it that this machine runs. Some are built for the lowest level alone."""
    stem = f"halmoe_{kernel}_{variant.replace(',', '_')}"
    if kernel in LINKABLE and variant in FLOATS:
        return f"{stem}_{vector_isa()}"
    for isa in (halmoe.isa(), "avx2", "baseline", "cuda"):
        if is_built(f"{stem}_{isa}"):
            return f"{stem}_{isa}"
    raise SystemExit(f"{kernel} has no variant {variant}: see generators/CMakeLists.txt")


def kernel_of(function: str) -> str:
    kernels = [kernel for kernel in KERNELS if function.startswith(f"halmoe_{kernel}_")]
    if not kernels:
        raise SystemExit(f"{function} needs a row in {__file__}")
    return max(kernels, key=len)


def symbol_of(function: str) -> str:
    """A linkable kernel's variant has the name that programs call, with no instruction set."""
    return function.rpartition("_")[0] if kernel_of(function) in LINKABLE else function


def work_of(function: str, model: str, tokens: int) -> tuple[Any, Case]:
    """What swaps a variant in, and the call. They are the same on every run.

    The variant's first type is that of the weights and the data.
    """
    kernel = kernel_of(function)
    use = KERNELS[kernel]
    kinds = [kind for kind in (*FLOATS, *QUANTISED) if f"_{kind}_" in function]
    kind = min(kinds, key=lambda kind: function.index(f"_{kind}_"), default=use.kind)
    sizes = MODELS[model], kind, tokens or use.tokens
    if kernel in LINKABLE:
        linked = getattr(Products(*sizes), use.operation)()
        return linked, Case(linked, linked.api.reference)
    if kernel in ON_DEVICE:
        return DeviceSwitch(function), getattr(Calls(*sizes, place), use.operation)()
    return Switch.of(function), getattr(Calls(*sizes), use.operation)()
