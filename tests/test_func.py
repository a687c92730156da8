"""The transforms, nested in every order, against PyTorch's."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils import _pytree as pytree

import fluvial as flow
from fluvial import func
from fluvial.autograd import forward_ad
from tests import programs


def sample(framework, *shape, seed=0):
    return framework.tensor(np.random.default_rng(seed).standard_normal(shape))


def assert_same(got, want):
    (mine, my_nesting), (theirs, their_nesting) = pytree.tree_flatten(got), pytree.tree_flatten(want)
    assert my_nesting == their_nesting
    for a, b in zip(mine, theirs):
        assert a.shape == b.shape and a._level is None
        np.testing.assert_allclose(a.detach().numpy(), b.detach().numpy(), rtol=1e-6, atol=1e-9)


def check(compute):
    assert_same(compute(flow), compute(torch))


def composite(m, x):
    weight = sample(m, x.shape[-1], x.shape[-1], seed=5)
    y = m.nn.functional.gelu(m.nn.functional.linear(x, weight, weight[0])).softmax(-1) * x.amax(-1, keepdim=True)
    y[..., 0] = m.minimum(x[..., 1], x[..., 0]).tanh()
    return y


TRANSFORMS = {
    "grad": lambda m, f: m.func.grad(lambda x: f(x).sin().sum()),
    "jacrev": lambda m, f: m.func.jacrev(f),
    "jacfwd": lambda m, f: m.func.jacfwd(f),
    "jvp": lambda m, f: lambda x: m.func.jvp(f, (x,), (x.cos(),))[1],
    "vmap": lambda m, f: lambda x: m.func.vmap(f)(m.stack([x, 2 * x])),
    "compile": lambda m, f: flow.compile(f) if m is flow else f,
    "static": lambda m, f: flow.compile(f, static=True) if m is flow else f,
}
TRIPLES = list(itertools.product(TRANSFORMS, repeat=3))
NESTINGS = [*itertools.product(TRANSFORMS, repeat=2), *TRIPLES[::17]]


@pytest.mark.parametrize("nesting", NESTINGS, ids="-".join)
def test_transforms_nest_in_any_order_and_under_the_tape(nesting):
    def compute(m):
        def function(x):
            return composite(m, x)

        for name in nesting:
            function = TRANSFORMS[name](m, function)
        x = sample(m, 3).requires_grad_()
        return [function(x.detach()), *(m.autograd.grad(function(x).sin().sum(), x) for _ in range(2))]

    check(compute)


@pytest.mark.parametrize("name", ["jacrev", "jacfwd", "hessian"])
@pytest.mark.parametrize("argnums", [0, (1, 0), (1,)])
def test_jacobians_over_nested_containers(name, argnums):
    def compute(m):
        def function(named, x):
            return {"a": named["w"].exp() * x.sum(), "b": [(named["b"] * x).sin()]}

        return getattr(m.func, name)(function, argnums)({"w": sample(m, 2, 3), "b": sample(m)}, sample(m, 2, seed=1))

    check(compute)


def test_aux_values_and_unused_inputs():
    def compute(m):
        def function(x, unused, scale=1):
            return (x * x).sum() * scale, {"kept": x + 1}

        x, unused = sample(m, 3), sample(m, 2)
        value, pull_back, aux = m.func.vjp(function, x, unused, has_aux=True)
        return (
            m.func.grad_and_value(function, (0, 1), has_aux=True)(x, unused, scale=2),
            m.func.jacrev(function, has_aux=True, chunk_size=1)(x, unused),
            m.func.jacfwd(function, has_aux=True)(x, unused),
            m.func.jvp(function, (x, unused), (x, unused), has_aux=True),
            (pull_back(value), pull_back(2 * value), aux),
        )

    check(compute)


@pytest.mark.parametrize("name", ["grad", "jacfwd"])
def test_a_transform_sees_writes_into_a_tensor_from_outside_it(name):
    def function(x):
        buffer = flow.zeros(3, dtype=flow.float64)
        tail = buffer[1:]
        buffer[1] = x[0] * x[1]
        return tail.square().sum()

    assert getattr(func, name)(function)(flow.tensor([2.0, 3.0], dtype=flow.float64)).tolist() == [36, 24]


@pytest.mark.parametrize("seed", range(12))
def test_forward_and_reverse_mode_of_generated_programs(seed):
    lines = programs.generate(seed, 12, gradients=True)

    def loss(m, *given):
        return programs.total(programs.run(lines, m, *(x.clone() for x in given)))

    leaves = [x.requires_grad_() for x in programs.inputs(torch, seed)]
    want = torch.autograd.grad(loss(torch, *leaves), leaves)
    for transform in func.grad, func.jacfwd:
        assert_same(transform(lambda *given: loss(flow, *given), (0, 1, 2))(*programs.inputs(flow, seed)), want)


def test_no_grad_outside_a_transform_hides_it_from_the_tape_only():
    x = flow.tensor(3.0, requires_grad=True)
    with flow.no_grad():
        slope = func.grad(flow.square)(x)
    assert slope.item() == 6 and not slope.requires_grad
    assert func.grad(lambda x: x * flow.no_grad()(flow.square)(x))(x).item() == 9


def test_nested_transforms_do_not_confuse_their_perturbations():
    one = flow.tensor(1.0)
    for derive in func.grad, func.jacfwd:
        assert derive(lambda x, derive=derive: x * derive(lambda y: x + y)(one))(one).item() == 1


def test_batch_norm_updates_its_statistics_under_grad():
    norm = flow.nn.BatchNorm1d(1, momentum=1.0)
    func.grad(lambda x: norm(x).sum())(flow.tensor([[1.0], [3.0]]))
    assert norm.running_mean.tolist() == [2] and norm.running_mean._level is None


def test_chunks_give_the_same_result():
    x = sample(flow, 5, 3)
    assert flow.equal(func.vmap(flow.exp, out_dims=1, chunk_size=2)(x), x.exp().t())
    draws = func.vmap(flow.rand_like, randomness="different", chunk_size=2)(x)
    assert len(np.unique(draws.numpy())) == 15
    assert len(np.unique(func.vmap(lambda row: flow.rand(3), randomness="same", chunk_size=2)(x).numpy())) == 3


def test_dual_tensors_work_with_the_tape_in_both_orders():
    def compute(m):
        ad, x, w = m.autograd.forward_ad, sample(m, 3).requires_grad_(), sample(m, 3, seed=1).requires_grad_()
        with ad.dual_level():
            y = (ad.make_dual(x, sample(m, 3, seed=2)) * w).sin()
            y[0] = y[1].clone() * w[2]
            pair = ad.unpack_dual(y)
            over_reverse = [tuple(ad.unpack_dual(g)) for g in m.autograd.grad(y.exp().sum(), w, create_graph=True)]
            over_reverse = [(a.clone(), b.clone()) for a, b in over_reverse]
            return tuple(pair), over_reverse, m.autograd.grad(pair.tangent.sum(), (x, w))

    check(compute)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: func.grad(flow.exp)(x),
        lambda x: func.grad(flow.sum)(x.long()),
        lambda x: func.grad(flow.sum, argnums=1)(x),
        lambda x: func.grad(flow.sum, has_aux=True)(x),
        lambda x: func.vjp(flow.exp, x)[1](x[:1]),
        lambda x: func.jvp(flow.exp, x, x),
        lambda x: func.jvp(flow.exp, (x,), (x[:1],)),
        lambda x: func.jvp(flow.zeros_like, (x,), (x,), strict=True),
        lambda x: forward_ad.make_dual(x, x),
    ],
)
def test_misuse_raises(call):
    with pytest.raises(RuntimeError):
        call(flow.ones(2))
