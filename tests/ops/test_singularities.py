"""Derivatives at zeros, ties, infinities and removable singularities, against their exact values."""

import itertools
import math

import numpy as np
import pytest

import fluvial as flow
from fluvial.nn import functional as F

INF = math.inf


def derivatives(function, points, count, dtype=flow.float64):
    """Of a pointwise function, from order 0 on."""
    x = flow.tensor(points, dtype=dtype, requires_grad=True)
    found = [function(x)]
    while len(found) < count:
        found += flow.autograd.grad(found[-1].sum(), x, create_graph=True, materialize_grads=True)
    return np.array([derivative.tolist() for derivative in found])


@pytest.mark.parametrize("dtype, tolerance", [(flow.float32, 1e-6), (flow.float64, 1e-11)])
def test_sinc_to_any_order_at_and_near_zero(dtype, tolerance):
    points = [0, 2.0**-40, -(2.0**-10), 0.125, 0.375, -0.625, 0.875, 1.25, 3.25]
    # sinc(x) is the mean of cos(πxt) over t in [0, 1].
    nodes, weights = np.polynomial.legendre.leggauss(30)
    rate = np.pi * (nodes + 1) / 2
    waves = np.exp(1j * np.outer(points, rate))
    expected = [(waves * 1j**order * rate**order).real @ weights / 2 for order in range(9)]
    np.testing.assert_allclose(derivatives(flow.sinc, points, 9, dtype), expected, rtol=tolerance)


@pytest.mark.parametrize(
    "function", [F.softplus, lambda x: flow.logaddexp(x, x.new_zeros(())), lambda x: flow.logaddexp(x.new_zeros(()), x)]
)
def test_soft_maxima_are_smooth_at_ties_and_finite_at_infinity(function):
    expected = [[0, math.log(2), INF], [0, 0.5, 1], [0, 0.25, 0], [0, 0, 0], [0, -0.125, 0]]
    np.testing.assert_allclose(derivatives(function, [-INF, 0, INF], 5), expected)


def test_equal_infinities_share_the_gradient_of_logaddexp():
    other = flow.tensor([-INF, INF])
    assert derivatives(lambda x: x.logaddexp(other), [-INF, INF], 3).tolist() == [[-INF, INF], [0.5, 0.5], [0, 0]]


def test_a_masked_row_does_not_poison_the_derivatives_of_logsumexp():
    found = derivatives(lambda x: x.logsumexp(1, True).expand(2, 2) / 2, [[0, -INF], [-INF, -INF]], 3)
    assert found.tolist() == [[[0, 0], [-INF, -INF]], [[1, 0], [0, 0]], [[0, 0], [0, 0]]]


@pytest.mark.parametrize("exponent", range(6))
@pytest.mark.parametrize("wrap", [int, float, lambda number: flow.tensor(float(number))])
def test_whole_powers_of_zero_to_any_order(exponent, wrap):
    found = derivatives(lambda x: x ** wrap(exponent) + 0 * x.exp(), [0.0], 7)
    assert found[:, 0].tolist() == [math.factorial(order) * (order == exponent) for order in range(7)]


def test_the_zeroth_power_is_constant_at_any_base():
    assert not derivatives(lambda x: x**0, [1e-320, 1e-200, INF, math.nan], 4)[1:].any()


@pytest.mark.parametrize("function", [flow.hypot, flow.atan2])
def test_polar_coordinates_have_derivatives_of_zero_at_the_origin(function):
    assert not derivatives(lambda x: function(x, 2 * x), [0.0], 4).any()


@pytest.mark.parametrize("values", [[2, 3, 5, 7], [2, 0, 5, 7], [0, 3, 0, 7], [0, 0, 5, 0], [0, 0, 0, 0]], ids=str)
@pytest.mark.parametrize("name", ["prod", "cumprod"])
def test_third_derivatives_of_products_with_zeros(name, values):
    lengths = [4] if name == "prod" else [1, 2, 3, 4]
    expected = np.zeros((4, 4, 4))
    for length in lengths:
        for taken in itertools.permutations(range(length), 3):
            expected[taken] += math.prod(values[index] for index in range(length) if index not in taken)
    third = flow.func.jacrev(flow.func.jacfwd(flow.func.grad(lambda x: getattr(x, name)(0).sum())))
    for function in third, flow.compile(third, static=True):
        assert function(flow.tensor(values, dtype=flow.float64)).tolist() == expected.tolist()


@pytest.mark.parametrize("shape, dim", [((3, 20_000), 1), ((70, 3, 301), 0), ((40, 70, 9), 1), ((5000, 7), 1)])
def test_scans_that_take_several_tasks(shape, dim):
    array = np.random.default_rng(0).integers(-9, 9, shape)
    assert np.array_equal(flow.tensor(array).cumsum(dim).numpy(), array.cumsum(dim))
    x = flow.zeros(shape, requires_grad=True)
    x.cumsum(dim).backward(flow.tensor(array).float())
    assert np.array_equal(x.grad.numpy(), np.flip(np.flip(array, dim).cumsum(dim), dim))
