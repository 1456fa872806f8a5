"""Plain float64 formulas in PyTorch, and what the tests share."""

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
ACTIVATIONS = ["silu", "gelu", "gelu_tanh", "relu", "relu2", "gpt_oss"]
TOLERANCE = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def to_numpy(tensor):
    """Shares the tensor's memory."""
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return tensor.numpy()


def restrided(rng, array, filler=1, step_choices=(1, 1, 2, -1)):
    """The same values, with axes permuted, spaced out and reversed in memory."""
    order = rng.permutation(array.ndim)
    steps = rng.choice(step_choices, array.ndim)
    shape = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    storage = np.full(shape, filler, array.dtype)
    spaced = storage[(..., *(slice(None, None, step) for step in steps))]
    view = spaced.transpose(np.argsort(order))
    view[...] = array
    return view


def relative_error(actual, expected):
    if isinstance(actual, np.ndarray):
        actual = torch.from_numpy(actual.astype(np.float64))
    assert actual.shape == expected.shape
    return float(((actual.double() - expected).norm() / expected.norm()).detach())


def random_layer(tokens=9, width=40, hidden=24, experts=4, top_k=2, dtype=torch.float32):
    """Returns x, expert_ids, weights, gate_up and down."""
    weights, ids = torch.randn(tokens, experts).softmax(-1).topk(top_k)
    gate_up = torch.randn(experts, 2 * hidden, width) / width**0.5
    down = torch.randn(experts, width, hidden) / hidden**0.5
    return torch.randn(tokens, width).to(dtype), ids, weights, gate_up.to(dtype), down.to(dtype)


def activate(projected, gating="concat", activation="silu", alpha=None, limit=None):
    if gating == "none":
        gate, up = projected, 1
    elif gating == "concat":
        gate, up = projected.chunk(2, -1)
    else:
        gate, up = projected[..., 0::2], projected[..., 1::2]
    if activation == "gpt_oss" and limit is None:
        limit = 7
    if limit is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation == "gpt_oss":
        return (up + 1) * gate * torch.sigmoid((1.702 if alpha is None else alpha) * gate)
    functions = {
        "silu": F.silu,
        "gelu": F.gelu,
        "gelu_tanh": lambda v: F.gelu(v, approximate="tanh"),
        "relu": F.relu,
        "relu2": lambda v: F.relu(v) ** 2,
    }
    return functions[activation](gate) * up


def moe(x, ids, weights, gate_up, down, gate_up_bias=None, down_bias=None, addend=None, **options):
    out = x.new_zeros(x.shape, dtype=torch.float64) if addend is None else addend.double()
    for expert in range(len(down)):
        token, slot = torch.where(ids == expert)
        projected = x[token].double() @ gate_up[expert].double().T
        if gate_up_bias is not None:
            projected = projected + gate_up_bias[expert].double()
        result = activate(projected, **options) @ down[expert].double().T
        if down_bias is not None:
            result = result + down_bias[expert].double()
        out = out.index_add(0, token, result * weights[token, slot, None].double())
    return out
