"""Mixture-of-Experts kernels for NumPy, PyTorch and anything with DLPack.

Letters: T tokens, k experts per token, L = T * k assignments, E experts, D model width, H expert
width, R routed rows. A result is a PyTorch tensor if the first argument is one, and else a NumPy
array. `out`, where a function has it, takes the result in place of a new array.

`halmoe.torch` has the differentiable operators, and `halmoe.transformers` runs whole models.
"""

from halmoe._gradients import grouped_mm_wgrad
from halmoe._layer import Experts, moe
from halmoe._linear import PackedWeights, linear
from halmoe._matmul import gather_mm, grouped_mm
from halmoe._placement import CacheCounts
from halmoe._quantized import QuantizedTensor, quantize
from halmoe._routing import Plan, gather, plan, route, scatter, scatter_wgrad
from halmoe._settings import (
    __version__,
    get_num_threads,
    isa,
    release_workspace,
    set_num_threads,
    workspace_bytes,
)
from halmoe._xla import xla_gather, xla_scatter

__all__ = [
    "CacheCounts",
    "Experts",
    "PackedWeights",
    "Plan",
    "QuantizedTensor",
    "__version__",
    "gather",
    "gather_mm",
    "get_num_threads",
    "grouped_mm",
    "grouped_mm_wgrad",
    "isa",
    "linear",
    "moe",
    "plan",
    "quantize",
    "release_workspace",
    "route",
    "scatter",
    "scatter_wgrad",
    "set_num_threads",
    "workspace_bytes",
    "xla_gather",
    "xla_scatter",
]
