"""What the op table cannot say of norms: where they differ from PyTorch's, and gradient clipping."""

import math

import numpy as np
import pytest
import torch

import fluvial as flow
from fluvial import nn
from fluvial.linalg import matrix_norm, vector_norm

INF = math.inf
ORDS = [0, 0.5, 1, 1.5, 2, 3, 4, INF, -INF, -0.5, -1, -2]


def value_and_gradient(library, values, ord, dtype="float64"):
    x = library.tensor(values, dtype=getattr(library, dtype), requires_grad=True)
    norm = library.linalg.vector_norm(x, ord, -1)
    return norm.tolist(), library.autograd.grad(norm.sum(), x)[0].tolist()


@pytest.mark.parametrize("ord", ORDS[1:])
@pytest.mark.parametrize(
    "dtype, exponent", [("float32", 120), ("float32", -120), ("float64", 1000), ("float64", -1000)]
)
def test_a_norm_that_fits_its_dtype_neither_overflows_nor_underflows(ord, dtype, exponent):
    norm, gradient = value_and_gradient(torch, [3.0, -4.0], ord)
    got = value_and_gradient(flow, [3 * 2.0**exponent, -4 * 2.0**exponent], ord, dtype)
    np.testing.assert_allclose([got[0] / 2.0**exponent, *got[1]], [norm, *gradient], rtol=1e-5)


@pytest.mark.parametrize("ord", ORDS[1:])
def test_subgradients_at_zero_are_pytorchs(ord):
    rows = [[0.0, 0.0, 0.0], [0.0, 3.0, -4.0]]
    for got, expected in zip(value_and_gradient(flow, rows, ord), value_and_gradient(torch, rows, ord)):
        np.testing.assert_allclose(got, expected, atol=1e-12)


@pytest.mark.parametrize("ord", ORDS)
def test_second_derivatives_at_zero_are_finite(ord):
    for values in [0.0, 0.0], [0.0, 3.0]:
        assert flow.func.hessian(lambda x: vector_norm(x, ord))(flow.tensor(values)).isfinite().all()


def test_even_norms_are_smooth_where_an_element_is_zero():
    assert flow.func.hessian(vector_norm)(flow.tensor([0.0, 2.0])).tolist() == [[0.5, 0], [0, 0]]


def test_the_count_of_nonzeros_stays_in_the_graph():
    assert value_and_gradient(flow, [1.5, 0.0, -1e-320, math.nan], 0) == (3, [0, 0, 0, 0])


def test_the_order_may_be_a_tensor():
    assert [vector_norm(flow.tensor([3.0, 4.0]), flow.tensor(ord)).item() for ord in (1.0, 2.0)] == [7, 5]


def test_half_precision_norms_do_not_overflow():
    assert matrix_norm(flow.full((2, 2), 1000, dtype=flow.float16)).item() == 2000


def with_gradients(library):
    rng, parameters = np.random.default_rng(0), []
    for shape in (3, 4), (), (5,):
        parameters.append(library.zeros(shape, requires_grad=True))
        parameters[-1].grad = library.tensor(np.asarray(rng.standard_normal(shape), np.float32))
    return [*parameters, library.zeros(2, requires_grad=True)]


def assert_same_gradients(mine, theirs):
    for a, b in zip(mine[:-1], theirs):
        np.testing.assert_allclose(a.grad.numpy(), b.grad.numpy(), rtol=1e-5)
    assert mine[-1].grad is None


@pytest.mark.parametrize("norm_type", [0, 0.5, 1, 2, 3, INF, "inf", -INF])
@pytest.mark.parametrize("bound", [0, 0.01, 1e6])
def test_clip_grad_norm(norm_type, bound):
    mine, theirs = with_gradients(flow), with_gradients(torch)
    total = nn.utils.clip_grad_norm_(iter(mine), bound, norm_type)
    assert total.item() == pytest.approx(torch.nn.utils.clip_grad_norm_(theirs, bound, norm_type).item(), rel=1e-5)
    assert_same_gradients(mine, theirs)


def test_clip_grad_value():
    mine, theirs = with_gradients(flow), with_gradients(torch)
    nn.utils.clip_grad_value_(mine, 0.3)
    torch.nn.utils.clip_grad_value_(theirs, 0.3)
    assert_same_gradients(mine, theirs)


@pytest.mark.parametrize("clip", [nn.utils.clip_grad_norm_, nn.utils.clip_grad_value_])
@pytest.mark.parametrize("bound", [-1.0, math.nan])
def test_a_bound_that_would_spoil_the_gradients_is_refused(clip, bound):
    parameters = with_gradients(flow)
    with pytest.raises(ValueError, match=f"{clip.__name__}: .* 0 or more"):
        clip(parameters, bound)
    assert_same_gradients(parameters, with_gradients(torch))


def test_clipping_nothing_or_nonfinite_gradients():
    assert nn.utils.clip_grad_norm_([], 1.0).item() == 0
    with pytest.warns(UserWarning, match="empty generator"):
        nn.utils.clip_grad_norm_(nn.ReLU().parameters(), 1.0)
    parameters = with_gradients(flow)
    parameters[1].grad.fill_(INF)
    with pytest.raises(RuntimeError, match="non-finite"):
        nn.utils.clip_grad_norm_(parameters, 1.0, error_if_nonfinite=True)


def test_clipping_in_a_static_plan():
    def train(wrap):
        flow.manual_seed(0)
        model, calls = nn.Linear(3, 2), []
        optimizer = flow.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def step(x):
            calls.append(None)
            optimizer.zero_grad()
            model(x).square().sum().backward()
            total = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            nn.utils.clip_grad_value_(model.parameters(), 0.4)
            optimizer.step()
            return total

        totals = [step(flow.randn(4, 3) * scale).item() for scale in (1, 9, 0.01, 3, 1, 5)]
        return totals + model.weight.flatten().tolist(), len(calls)

    got, calls = train(lambda step: flow.compile(step, static=True))
    assert got == pytest.approx(train(lambda step: step)[0], rel=1e-5)
    assert calls <= 2
