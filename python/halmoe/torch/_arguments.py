"""What happens to a tensor before an operator sees it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from halmoe._linear import PackedWeights
from halmoe._quantized import QuantizedTensor

#: A tensor whose first axis is the expert, or a list of matrices.
TensorWeights: TypeAlias = Tensor | Sequence[Tensor]


def as_tensor(operation: str, name: str, value: Any) -> Tensor:
    if isinstance(value, QuantizedTensor | PackedWeights):
        raise TypeError(
            f"{operation}: {name} is a {type(value).__name__}, which besides linear only moe and "
            "Experts take, and only for a whole weight"
        )
    if not isinstance(value, Tensor):
        kind = type(value).__name__
        raise TypeError(f"{operation}: {name} is a {kind}, but halmoe.torch takes tensors")
    return value


def as_optional_tensor(operation: str, name: str, value: Any) -> Tensor | None:
    return None if value is None else as_tensor(operation, name, value)


def as_indices(operation: str, name: str, value: Any, beside: Tensor | None = None) -> Tensor:
    """Indices may also be a number, a range, nested lists, or anything that NumPy reads."""
    device = "cpu" if beside is None else beside.device
    if isinstance(value, int | list | tuple | range):
        indices = torch.tensor(value, device=device)
        return indices.long() if indices.numel() == 0 else indices
    if isinstance(value, Tensor) or not hasattr(type(value), "__array__"):
        return as_tensor(operation, name, value)
    array = np.asanyarray(value)
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise TypeError(f"{operation}: {name} has masked elements, which would be read as data")
    return torch.as_tensor(np.array(array, order="C"), device=device)


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(_holds_tensors(entry) for entry in value)
    return isinstance(value, Tensor)


def as_scores(operation: str, name: str, value: Any, beside: Tensor | None = None) -> Tensor:
    """Logits and routing weights may also be float64, or nested lists of numbers."""
    # torch.tensor would cut listed tensors off from their gradients.
    if isinstance(value, list | tuple) and not _holds_tensors(value):
        device = "cpu" if beside is None else beside.device
        return torch.tensor(value, dtype=torch.float32, device=device)
    scores = as_tensor(operation, name, value)
    return scores.float() if scores.dtype == torch.float64 else scores


def token_axes(operation: str, **shapes: Sequence[int]) -> Sequence[int]:
    """The leading axes of those shapes that have several, which must agree. Empty if none has."""
    first, axes = "", []
    for name, shape in shapes.items():
        if len(shape) > 2 and not first:
            first, axes = name, list(shape[:-1])
        elif len(shape) > 2 and list(shape[:-1]) != axes:
            raise ValueError(
                f"{operation}: {name} has the leading axes {list(shape[:-1])}, "
                f"but {first} has {axes}"
            )
    return axes


def as_rows(tensor: Tensor) -> Tensor:
    """[B, T, D] as [B * T, D]."""
    return tensor.flatten(0, -2) if tensor.dim() > 2 else tensor


def stacked(operation: str, name: str, weights: TensorWeights) -> Tensor:
    """A list is copied into one tensor, whose gradient autograd then hands out."""
    if not isinstance(weights, list | tuple | torch.nn.ParameterList):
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
