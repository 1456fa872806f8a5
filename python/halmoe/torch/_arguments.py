"""What happens to a tensor before an operator sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from halmoe._quantized import QuantizedTensor

#: A tensor whose first axis is the expert, or a list of matrices.
TensorWeights: TypeAlias = Tensor | Sequence[Tensor]


def as_tensor(operation: str, name: str, value: Any) -> Tensor:
    if isinstance(value, QuantizedTensor):
        raise TypeError(
            f"{operation}: {name} is {value.format}, but no gradient flows to or through "
            "quantised weights; halmoe.moe and halmoe.Experts run them"
        )
    if not isinstance(value, Tensor):
        kind = type(value).__name__
        raise TypeError(f"{operation}: {name} is a {kind}, but halmoe.torch takes tensors")
    return value


def as_optional_tensor(operation: str, name: str, value: Any) -> Tensor | None:
    return None if value is None else as_tensor(operation, name, value)


def as_indices(operation: str, name: str, value: Any, beside: Tensor) -> Tensor:
    """Indices may also be a number, or lists of them."""
    if isinstance(value, int | list | tuple):
        return torch.tensor(value, device=beside.device)
    return as_tensor(operation, name, value)


def stacked(operation: str, name: str, weights: TensorWeights) -> Tensor:
    """A list is copied into one tensor, whose gradient autograd then hands out."""
    if not isinstance(weights, list | tuple):
        return as_tensor(operation, name, weights)
    if len(weights) == 0:
        raise ValueError(f"{operation}: {name} is an empty list")
    if as_tensor(operation, f"{name}[0]", weights[0]).is_cuda:
        raise ValueError(f"{operation}: {name} is a list of matrices, which is not offered on CUDA")
    for expert, matrix in enumerate(weights):
        if as_tensor(operation, f"{name}[{expert}]", matrix).shape != weights[0].shape:
            raise ValueError(
                f"{operation}: {name}[{expert}] has shape {list(matrix.shape)}, "
                f"but {name}[0] has {list(weights[0].shape)}"
            )
        if matrix.dtype != weights[0].dtype:
            raise TypeError(
                f"{operation}: {name}[{expert}] is {matrix.dtype}, "
                f"but {name}[0] is {weights[0].dtype}"
            )
    return torch.stack(list(weights))


def autocast(operand: Tensor) -> Tensor:
    """A matmul's operand, in the type that autocast gives PyTorch's own."""
    device = operand.device.type
    is_eligible = operand.is_floating_point() and operand.dtype != torch.float64
    if is_eligible and device != "meta" and torch.is_autocast_enabled(device):
        return operand.to(torch.get_autocast_dtype(device))
    return operand


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
