"""halmoe's operations as differentiable PyTorch operators.

They take the arguments of the plain functions, less `out`, and work under `torch.compile`,
autocast and activation checkpointing.
"""

from halmoe.torch._expert_parallel import expert_parallel_moe
from halmoe.torch._experts import Experts
from halmoe.torch._gather_mm import gather_mm
from halmoe.torch._grouped_mm import grouped_mm
from halmoe.torch._layer import moe
from halmoe.torch._linear import linear
from halmoe.torch._route import route
from halmoe.torch._routing import gather, plan, scatter

__all__ = [
    "Experts",
    "expert_parallel_moe",
    "gather",
    "gather_mm",
    "grouped_mm",
    "linear",
    "moe",
    "plan",
    "route",
    "scatter",
]
