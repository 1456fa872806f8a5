"""The ways in which PyTorch can run a function other than eagerly.

Each takes a module and two inputs of one shape, and returns tensors. A tracer sees only the first
input, and its graph then runs on the second.
"""

import warnings

import torch
import torch.autograd.forward_ad as forward_ad
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode


class Halved(torch.Tensor):
    """Holds half of its values, so that reading its memory gives a wrong answer."""

    @staticmethod
    def __new__(cls, values):
        tensor = torch.Tensor._make_subclass(cls, values.detach() / 2)
        tensor.values_ = values.detach()
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        args, kwargs = tree_map_only(cls, lambda t: t.values_, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, cls, function(*args, **kwargs))

    __torch_function__ = torch._C._disabled_torch_function_impl


class Labelled(torch.Tensor):
    """Computes as any tensor does."""


class Passive(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def with_state(module, convert):
    """The module as a function of its input, with its parameters and buffers converted."""
    state = dict(module.named_parameters()) | dict(module.named_buffers())
    state = {name: convert(tensor) for name, tensor in state.items()}
    return lambda x: torch.func.functional_call(module, state, x)


def described(tensor):
    """What a tensor without values has to say."""
    return torch.tensor([*tensor.shape, tensor.dtype.itemsize, tensor.is_floating_point()])


def traced_by_make_fx(module, a, b, **options):
    return make_fx(module, _allow_non_fake_inputs=True, **options)(a)(b)


def traced_by_torchscript(module, a, b):
    """Newer releases have made `torch.jit.trace` private, and keep it for ONNX."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit._trace.trace(module, a)(b)


def compiled(module, a, b):
    torch.compiler.reset()
    function = torch.compile(module, backend="aot_eager")
    function(a)
    return function(b)


def on_fake_tensors(module, a, b):
    with FakeTensorMode() as mode:
        out = with_state(module, mode.from_tensor)(mode.from_tensor(b))
    return described(out)


def on_meta_tensors(module, a, b):
    out = with_state(module, lambda tensor: tensor.to("meta"))(b.to("meta"))
    assert out.is_meta
    return described(out)


def with_weights_on_meta(module, a, b):
    return with_state(module, lambda tensor: tensor.to("meta"))(b).cpu()


def gradient(module, a, b):
    return torch.func.grad(lambda x: module(x).square().sum())(b)


def gradients_by_sample(module, a, b):
    def loss(parameters, x):
        return torch.func.functional_call(module, parameters, x).square().sum()

    of_each = torch.vmap(torch.func.grad(loss, (0, 1)), (None, 0))
    return of_each(dict(module.named_parameters()), torch.stack([a, b]))


def backward_after(run):
    def differentiated(module, a, b):
        function = run(module, a)
        with torch.enable_grad():
            b = b.clone().requires_grad_()
            return torch.autograd.grad(function(b).square().sum(), b)

    return differentiated


def vmapped(module, a):
    return lambda x: torch.vmap(module, 1)(torch.stack([a, x], 1))


def on_dual_tensors(module, a, b):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(module(forward_ad.make_dual(b, a))))


def tangent_of_parameters(module, a, b):
    parameters = {name: p.detach() for name, p in module.named_parameters()}
    tangents = {name: p.flip(-1) for name, p in parameters.items()}
    return torch.func.jvp(
        lambda p, x: torch.func.functional_call(module, p, x), (parameters, b), (tangents, a)
    )


def within(mode):
    def run(module, a, b):
        with mode():
            return module(b)

    return run


#: They give the module's own result.
OF_VALUES = {
    "make_fx": traced_by_make_fx,
    "make_fx, symbolic": lambda *given: traced_by_make_fx(*given, tracing_mode="symbolic"),
    "make_fx, pre-dispatch": lambda *given: traced_by_make_fx(*given, pre_dispatch=True),
    "TorchScript": traced_by_torchscript,
    "export": lambda module, a, b: torch.export.export(module, (a,)).module()(b),
    "compile": compiled,
    "functionalize": lambda module, a, b: torch.func.functionalize(module)(b),
    "subclass input": lambda module, a, b: module(Halved(b)).values_,
    "subclass weights": lambda module, a, b: with_state(module, Halved)(Halved(b)).values_,
    "plain subclass": lambda module, a, b: module(b.as_subclass(Labelled)).as_subclass(
        torch.Tensor
    ),
    "dispatch mode": within(Passive),
    "FlopCounterMode": within(lambda: FlopCounterMode(display=False)),
    "default device": within(lambda: torch.device("meta")),
    "inference mode": within(torch.inference_mode),
}
OF_SHAPES = {"fake": on_fake_tensors, "meta": on_meta_tensors}
BATCHED = {"vmap": lambda module, a, b: vmapped(module, a)(b)}
REVERSE = {
    "grad": gradient,
    "vmap of grad": gradients_by_sample,
    "grad of vmap": lambda module, a, b: gradient(vmapped(module, a), a, b),
    "backward after vmap": backward_after(vmapped),
    "backward after make_fx": backward_after(lambda module, a: make_fx(module)(a)),
}
FORWARD = {
    "jvp": lambda module, a, b: torch.func.jvp(module, (b,), (a,)),
    "jvp of parameters": tangent_of_parameters,
    "jvp after make_fx": lambda module, a, b: torch.func.jvp(make_fx(module)(a), (b,), (a,)),
    "dual tensors": on_dual_tensors,
}
