"""Every way of calling halmoe, under every transform: each gives eager's value or a refusal.

Which of the two is fixed for each cell. The expected value is that of the same formula in PyTorch's
own operators, which do not branch on data and so run under every transform.
"""

import copy
import functools

import pytest
import reference
import torch
import transforms
from tiny_models import experts_in, tiny_model
from torch.utils._pytree import tree_leaves
from transforms import BATCHED, FORWARD, OF_SHAPES, OF_VALUES, REVERSE

import halmoe
import halmoe.torch as ht
from halmoe.transformers import prepare

TRANSFORMS = OF_VALUES | OF_SHAPES | BATCHED | REVERSE | FORWARD
TOKENS, WIDTH, EXPERTS = 3, 8, 8


def picks(x):
    """Routing that depends on the input, so that a trace must not freeze it."""
    weights, ids = x[:, :EXPERTS].softmax(-1).topk(2)
    return ids, weights


def layer_formula(x, ids, weights, gate_up, down, activate=reference.activate):
    hidden = activate(torch.einsum("td,tkhd->tkh", x, gate_up[ids]))
    return torch.einsum("tkh,tkdh,tk->td", hidden, down[ids], weights)


def route(ops, x, w):
    logits = x @ w[0]
    return logits.softmax(-1).topk(2)[0] if ops is None else ops.route(logits, 2)[1]


def gather(ops, x, w):
    ids, weights = picks(x)
    if ops is None:
        order = ids.flatten().argsort(stable=True)
        return (x @ w[0])[order // 2] * weights.flatten()[order, None]
    return ops.gather(x @ w[0], ops.plan(ids, EXPERTS), weights=weights)


def scatter(ops, x, w):
    ids, weights = picks(x)
    rows = torch.cat([x, x @ w[0]])
    if ops is None:
        places = ids.flatten().argsort(stable=True).argsort()
        return (rows[places].view(-1, 2, WIDTH) * weights[..., None]).sum(1)
    return ops.scatter(rows, ops.plan(ids, EXPERTS), weights=weights)


def grouped_mm(ops, x, w):
    if ops is None:
        return torch.cat([x[:1] @ w[0], x[1:] @ w[1]])
    return ops.grouped_mm(x, w[:2], [1, TOKENS])


def gather_mm(ops, x, w):
    rows, ids = x[:, None, None], picks(x)[0]
    return rows @ w[ids] if ops is None else ops.gather_mm(rows, w, None, ids)


def moe(ops, x, w):
    return (layer_formula if ops is None else ops.moe)(x, *picks(x), w, w[..., : WIDTH // 2])


def linear(ops, x, w):
    ids = picks(x)[0]
    if ops is None:
        return torch.einsum("td,tknd->tkn", x @ w[0].T + w[1, 0], w[ids])
    return ops.linear(ops.linear(x, w[0], bias=w[1, 0]), w, ids)


OPERATIONS = {f.__name__: f for f in (route, gather, scatter, grouped_mm, gather_mm, moe, linear)}
WITHOUT_FORWARD_MODE = {"route", "moe", "linear", "fused"}


class Operation(torch.nn.Module):
    def __init__(self, function, ops):
        super().__init__()
        self.function = functools.partial(function, ops)
        self.w = torch.nn.Parameter(torch.randn(EXPERTS, WIDTH, WIDTH))

    def forward(self, x):
        return self.function(x, self.w)


class Block(torch.nn.Module):
    """A router around transformers' experts."""

    def __init__(self, experts, is_formula):
        super().__init__()
        self.experts, self.is_formula = experts, is_formula

    def forward(self, x):
        experts = self.experts
        if not self.is_formula:
            return experts(x, *picks(x))
        weights = experts.gate_up_proj, experts.down_proj
        return layer_formula(x, *picks(x), *weights, experts._apply_gate)


@functools.cache
def operation(name, ops):
    torch.manual_seed(0)
    return Operation(OPERATIONS[name], ops)


@functools.cache
def block(kind, is_formula=False):
    activation = "tanh" if kind == "in steps" else "silu"
    model = tiny_model(hidden_size=WIDTH, intermediate_size=4, hidden_act=activation)
    module = Block(experts_in(model)[0], is_formula)
    return prepare(module) if kind == "prepared" else module


@functools.cache
def frozen_formula():
    """As a prepared block, it has no parameters."""
    module = copy.deepcopy(block("fused", is_formula=True))
    for name, weight in list(module.experts.named_parameters()):
        delattr(module.experts, name)
        module.experts.register_buffer(name, weight.detach())
    return module


def outcome(transform, module, is_grad_on, is_trainable):
    inputs = torch.randn(2, TOKENS, WIDTH, generator=torch.Generator().manual_seed(1))
    module.requires_grad_(is_trainable)
    with torch.set_grad_enabled(is_grad_on):
        return tree_leaves(TRANSFORMS[transform](module, *(x.clone() for x in inputs)))


def assert_as_formula(transform, module, formula, *mode):
    # Tracing the formula would only test PyTorch.
    expected = outcome("inference mode" if transform in OF_VALUES else transform, formula, *mode)
    torch.testing.assert_close(outcome(transform, module, *mode), expected, rtol=1e-4, atol=1e-4)


def modes_for(transform):
    """Pairs of (grad mode is on, the weights are trainable). Slow variations take only two."""
    is_variation = transform.startswith("make_fx,") or transform.endswith("after make_fx")
    return [(False, False), (True, True)] + ([] if is_variation else [(False, True), (True, False)])


each_transform = pytest.mark.parametrize("transform", TRANSFORMS)


@each_transform
@pytest.mark.parametrize("name", OPERATIONS)
def test_operators(name, transform):
    for mode in modes_for(transform):
        if transform in FORWARD and name in WITHOUT_FORWARD_MODE:
            with pytest.raises(NotImplementedError, match=f"{name} has no forward-mode"):
                outcome(transform, operation(name, ht), *mode)
        else:
            assert_as_formula(transform, operation(name, ht), operation(name, None), *mode)


#: Where a plain function gives the right value, unless it is asked for a gradient.
SEEN_THROUGH = {"compile", "plain subclass", "dispatch mode", "FlopCounterMode"}
SEEN_THROUGH |= {"default device", "inference mode"}


@each_transform
@pytest.mark.parametrize("name", OPERATIONS)
def test_plain_functions(name, transform):
    for mode in modes_for(transform):
        needs_gradient = all(mode) and transform != "inference mode"
        if transform in SEEN_THROUGH and not needs_gradient:
            assert_as_formula(transform, operation(name, halmoe), operation(name, None), *mode)
        else:
            with pytest.raises(ValueError, match=r"^\w+: \w+ (is|needs) .*use halmoe\.torch"):
                outcome(transform, operation(name, halmoe), *mode)


@each_transform
@pytest.mark.parametrize("kind", ["fused", "in steps"])
def test_the_back_end(kind, transform):
    for mode in modes_for(transform):
        if transform in FORWARD and kind in WITHOUT_FORWARD_MODE:
            with pytest.raises(NotImplementedError, match="moe has no forward-mode"):
                outcome(transform, block(kind), *mode)
        else:
            assert_as_formula(transform, block(kind), block(kind, is_formula=True), *mode)


@each_transform
def test_a_prepared_model(transform):
    for mode in modes_for(transform):
        if transform in FORWARD:
            with pytest.raises(NotImplementedError, match="experts has no forward-mode"):
                outcome(transform, block("prepared"), *mode)
        else:
            assert_as_formula(transform, block("prepared"), frozen_formula(), *mode)


class Frozen(torch.nn.Module):
    """Every operator that takes frozen weights, on each kind of them."""

    def __init__(self, is_formula):
        super().__init__()
        self.is_formula = is_formula
        w = torch.randn(EXPERTS, 64, 32, generator=torch.Generator().manual_seed(0)) / 4
        self.blocks = halmoe.quantize(w, "q8_0")
        self.packed = halmoe.PackedWeights(self.blocks.dequantize()[:, :32])
        self.experts = ht.Experts(self.blocks, self.packed)

    def forward(self, x):
        (ids, weights), x = picks(x), x.repeat(1, 4)
        if not self.is_formula:
            layers = ht.moe(x, ids, weights, self.blocks, self.packed) + self.experts(
                x, ids, weights
            )
            return ht.linear(layers, self.blocks, ids)
        layer = layer_formula(x, ids, weights, self.values, self.values[:, :32])
        return torch.einsum("td,tknd->tkn", 2 * layer, self.values[ids])


@functools.cache
def frozen(is_formula=False):
    module = Frozen(is_formula)
    if is_formula:
        module.register_buffer("values", module.blocks.dequantize())
    return module


@each_transform
def test_frozen_weights(transform):
    for mode in modes_for(transform)[:2]:
        if transform in FORWARD:
            with pytest.raises(NotImplementedError, match="moe has no forward-mode"):
                outcome(transform, frozen(), *mode)
        else:
            assert_as_formula(transform, frozen(), frozen(is_formula=True), *mode)


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        ("make_fx", "traced by make_fx"),
        ("make_fx, pre-dispatch", "traced by make_fx"),
        ("TorchScript", "traced by TorchScript"),
        ("export", "torch.export"),
        ("functionalize", "functionalize"),
        ("subclass input", "is a Halved"),
        ("fake", "is a FakeTensor"),
        ("meta", "on the meta device"),
        ("vmap", "batched by torch.vmap"),
        ("grad", "grad or jvp"),
        ("jvp", "grad or jvp"),
        ("dual tensors", "forward-mode tangent"),
    ],
)
def test_a_plain_function_names_the_cause(transform, cause):
    with pytest.raises(ValueError, match=f"^grouped_mm: x .*{cause}"):
        outcome(transform, operation("grouped_mm", halmoe), False, False)


@pytest.mark.parametrize("name", ["grouped_mm", "gather_mm", "moe", "linear"])
def test_weights_on_another_device_are_refused(name):
    x = torch.randn(TOKENS, WIDTH)
    with pytest.raises(ValueError, match=f"{name}: the tensors are on cpu and meta"):
        transforms.with_weights_on_meta(operation(name, ht), x, x)


def test_torchscript_takes_another_number_of_tokens_or_fails():
    many, few = torch.randn(5, WIDTH), torch.randn(TOKENS, WIDTH)
    layer = operation("moe", ht)
    assert torch.equal(transforms.traced_by_torchscript(layer, many, few), layer(few))

    def by_plan(x):
        return ht.scatter(x, ht.plan(x.argmax(1), WIDTH))

    with pytest.raises(RuntimeError, match="invalid for input of size"):
        transforms.traced_by_torchscript(by_plan, many, few)


def test_a_tangent_reaches_through_a_matmul():
    one = torch.ones(1, 1)
    assert torch.func.jvp(lambda x: ht.grouped_mm(x, 2 * one[None], [1]), (one,), (one,))[1] == 2


def hessian_vector_product_on_duals(loss):
    def product(x):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x.clone().requires_grad_(), x.flip(0))
            (gradient,) = torch.autograd.grad(loss(dual), dual)
            return torch.autograd.forward_ad.unpack_dual(gradient).tangent

    return product


@pytest.mark.parametrize("name", sorted(set(OPERATIONS) - WITHOUT_FORWARD_MODE))
def test_second_derivatives_in_every_order_of_modes(name):
    x, w = torch.randn(TOKENS, WIDTH), torch.randn(EXPERTS, WIDTH, WIDTH)

    def along(direction, function):
        return lambda x: torch.func.jvp(function, (x,), (direction,))[1]

    def second_derivatives(ops):
        def loss(x):
            return OPERATIONS[name](ops, x, w * x[0]).square().mean()

        return [
            along(x.flip(0), along(x.flip(1), loss))(x),
            along(x.flip(0), torch.func.grad(loss))(x),
            torch.func.grad(along(x.flip(0), loss))(x),
            torch.func.grad(lambda x: torch.func.grad(loss)(x).square().sum())(x),
        ]

    torch.testing.assert_close(
        second_derivatives(ht), second_derivatives(None), rtol=1e-3, atol=1e-3
    )


def test_a_tangent_passes_through_a_backward_pass():
    x, w = torch.randn(TOKENS, WIDTH), torch.randn(2, WIDTH, WIDTH)
    ours, formula = (
        hessian_vector_product_on_duals(lambda x, o=ops: grouped_mm(o, x, w * x[0]).square().sum())
        for ops in (ht, None)
    )
    torch.testing.assert_close(ours(x), formula(x), rtol=1e-4, atol=1e-3)


def test_a_compiled_transform():
    torch.compiler.reset()
    x = torch.randn(2, TOKENS, WIDTH)

    def by_sample(module):
        return torch.vmap(torch.func.grad(lambda x: module(x).square().sum()))

    ours = torch.compile(by_sample(operation("moe", ht)), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(ours(x), by_sample(operation("moe", None))(x), rtol=1e-4, atol=1e-2)


def test_a_prepared_model_compiles_as_one_graph():
    torch.compiler.reset()
    x, module = torch.randn(TOKENS, WIDTH, requires_grad=True), block("prepared")
    out = torch.compile(module, backend="aot_eager", fullgraph=True)(x)
    torch.testing.assert_close(out, module(x))
    ours, formula = (torch.autograd.grad(y.sum(), x) for y in (out, frozen_formula()(x)))
    torch.testing.assert_close(ours, formula, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rows", [2, 2**17])
def test_constants_stay_ordinary_under_any_mode(rows):
    """A large result is allocated in another way than a small one."""
    table, order = torch.randn(rows, 3), torch.arange(rows).flip(0)
    expected, one = table.flip(0), torch.ones(())

    def scaled(factor):
        return factor * halmoe.gather(table, order, 1)

    assert torch.equal(torch.func.functionalize(scaled)(one), expected)
    assert torch.equal(torch.func.jvp(scaled, (one,), (one,))[1], expected)
    with transforms.FakeTensorMode():
        out = halmoe.gather(table, order, 1)
    assert torch.equal(out, expected)


def test_a_tensor_that_outlived_its_transform_is_read():
    leaked = []
    torch.func.grad(lambda x: leaked.append(2 * x) or x.sum())(torch.ones(2, 3))
    with torch.no_grad():
        assert (halmoe.gather(leaked[0], [1, 0], 1) == 2).all()
