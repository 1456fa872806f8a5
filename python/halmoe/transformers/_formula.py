"""Decides whether the fused layer computes exactly what an experts module does."""

from __future__ import annotations

import functools
import threading
from concurrent.futures import Future
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers.activations import ACT2CLS

import halmoe
from halmoe._types import Activation, Gating
from halmoe.transformers._hooks import has_backward_hooks, has_forward_hooks


class _Gate(NamedTuple):
    """What an `_apply_gate` is expected to be. `alpha` and `limit` name its attributes."""

    gating: Gating = "concat"
    activation: Activation | None = None  # None is the module's `act_fn`.
    alpha: str = ""
    limit: str = ""


_GATES = {
    "_default_apply_gate": _Gate(),
    "BailingHybridExperts._apply_gate": _Gate(limit="limit"),
    "BeamExperts._apply_gate": _Gate(),
    "DeepseekV4Experts._apply_gate": _Gate(limit="limit"),
    "Glm5NextTextExperts._apply_gate": _Gate("concat", "silu", limit="swiglu_limit"),
    "GptOssExperts._apply_gate": _Gate("interleaved", "gpt_oss", "alpha", "limit"),
    "HYV4Experts._apply_gate": _Gate("concat", "silu", limit="swiglu_limit"),
    "HYV4VLExperts._apply_gate": _Gate("concat", "silu", limit="swiglu_limit"),
    "MiniMaxM3VLExperts._apply_gate": _Gate("concat", "gpt_oss", "swiglu_alpha", "swiglu_limit"),
    "OpenAIPrivacyFilterExperts._apply_gate": _Gate("concat", "gpt_oss", "alpha", "limit"),
    "Step3p7Experts._apply_gate": _Gate(limit="limit"),
}

#: By a module's class, or by the plain function.
_ACTIVATIONS: dict[Any, Activation] = {
    torch.nn.functional.silu: "silu",
    torch.nn.functional.relu: "relu",
    torch.nn.SiLU: "silu",
    torch.nn.ReLU: "relu",
    ACT2CLS["silu"]: "silu",
    ACT2CLS["gelu"]: "gelu",
    ACT2CLS["gelu_new"]: "gelu_tanh",
    ACT2CLS["gelu_pytorch_tanh"]: "gelu_tanh",
    ACT2CLS["relu2"]: "relu2",
}


def _ungated(experts: Any, projected: torch.Tensor) -> torch.Tensor:
    return experts.act_fn(projected)


def _agrees(function: Any, gate: _Gate, act_kind: Any, has_limit: bool) -> bool:
    """Runs the module's gate and the fused layer on the same values."""
    alpha, limit = 1.3 if gate.alpha else None, 2.5 if has_limit else None
    # Any other attribute that the function reads is missing, and so disqualifies it.
    stand_in = SimpleNamespace(**{gate.alpha: alpha, gate.limit: limit})
    if act_kind is not None:
        # Its `forward`, because calling a module runs global hooks and whatever a tracer patched.
        stand_in.act_fn = act_kind().forward if isinstance(act_kind, type) else act_kind
    values = [-1e5, -40, -3, -1, 0, 0.5, 2, 3, 40, 1e5]
    x = np.array([(a, a, b, b) for a in values for b in values], np.float32)
    identity = np.eye(4, dtype=np.float32)[None]
    hidden_width = 4 if gate.gating == "none" else 2
    try:
        theirs = function(stand_in, torch.from_numpy(x.copy())).numpy()
    except (AttributeError, TypeError):
        return False
    ours = halmoe.moe(
        x,
        [[0]] * len(x),
        np.ones((len(x), 1), np.float32),
        identity,
        identity[:, :, :hidden_width],
        gating=gate.gating,
        activation=gate.activation or _ACTIVATIONS[act_kind],
        alpha=alpha,
        limit=limit,
    )[:, :hidden_width]
    return ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-3, 1e-5)


@functools.cache
def _probe(function: Any, gate: _Gate, act_kind: Any, has_limit: bool, _act_code: Any) -> bool:
    """`_agrees`, on a new thread: PyTorch keeps its modes and tracers by thread, so it has none."""
    outcome: Future[bool] = Future()

    def run() -> None:
        try:
            outcome.set_result(_agrees(function, gate, act_kind, has_limit))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run).start()
    return outcome.result()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _behaves_as_named(function: Any, name: str, act_kind: Any, has_limit: bool) -> bool:
    """A name is only a hint: another release of transformers may put a new formula under it."""
    act_code = getattr(act_kind, "forward", None)  # Patching the class asks for a new probe.
    return _probe(function, _GATES.get(name, _Gate("none")), act_kind, has_limit, act_code)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of(function: Any) -> str:
    """Outside the trace, because torch.compile misreads this attribute in PyTorch 2.11."""
    return getattr(function, "__qualname__", "")


def fused_options(experts: Any, *, has_backward: bool = True) -> dict[str, Any] | None:
    """`moe`'s options for this module, or None if its own functions have to run.

    It is asked at every call, so that an edit to the module is seen. Backward hooks count only
    if the module `has_backward` passes.
    """
    if getattr(experts, "has_post_expert_norm", False):
        return None
    if experts.has_gate:
        function = type(experts)._apply_gate
        name = _name_of(function)
        if (
            name not in _GATES
            or not function.__module__.startswith("transformers.")
            or hasattr(function, "__wrapped__")
            or "_apply_gate" in experts.__dict__
        ):
            return None
        gate = _GATES[name]
    else:
        function, name, gate = _ungated, "", _Gate("none")

    activation, act_kind = gate.activation, None
    if activation is None:
        act_fn = getattr(experts, "act_fn", None)
        is_function = isinstance(act_fn, FunctionType)
        act_kind = act_fn if is_function else type(act_fn)
        if act_kind not in _ACTIVATIONS:
            return None
        if not is_function and (
            has_forward_hooks(act_fn) or (has_backward and has_backward_hooks(act_fn))
        ):
            return None
        activation = _ACTIVATIONS[act_kind]

    alpha = getattr(experts, gate.alpha, None) if gate.alpha else None
    limit = getattr(experts, gate.limit, None) if gate.limit else None
    if gate.alpha and not isinstance(alpha, (int, float)):
        return None
    if limit is not None and not (isinstance(limit, (int, float)) and limit > 0):
        return None
    if not _behaves_as_named(function, name, act_kind, limit is not None):
        return None
    return {"gating": gate.gating, "activation": activation, "alpha": alpha, "limit": limit}
