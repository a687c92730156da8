import numpy as np
import pytest
import scipy.special

import fluvial as flow
from tests.kernels.test_maths import DTYPES, arguments, quiet, worst_error  # noqa: F401

rng = np.random.default_rng(0)


def evaluate(name, *arrays):
    return getattr(flow, name)(*map(flow.from_numpy, arrays)).numpy()


def test_accuracy_of_erfc():
    x = np.concatenate([arguments(np.float32), rng.uniform(-11, 11, 40_000)], dtype=np.float32)
    assert worst_error(evaluate("erfc", x), scipy.special.erfc(x.astype(np.float64))) <= 1.5


def test_accuracy_of_erfinv():
    x = np.concatenate([arguments(np.float32), 1 - np.logspace(-8, 0, 40_000)], dtype=np.float32)
    assert worst_error(evaluate("erfinv", x), np.copysign(scipy.special.erfinv(x.astype(np.float64)), x)) <= 4


def test_accuracy_of_lgamma():
    near_zeros = [zero + np.arange(-500, 500) * 2.0**-22 for zero in (1, 2, -2.4570247)]
    x = np.concatenate([arguments(np.float32), *near_zeros], dtype=np.float32)
    exact = np.where(np.isinf(x), np.inf, scipy.special.gammaln(x.astype(np.float64)))
    assert worst_error(evaluate("lgamma", x), exact) <= 1.5


@DTYPES
def test_accuracy_of_digamma_and_trigamma(dtype):
    """Digamma has zeros, near which only its absolute error is small."""
    tolerance = 50 * np.finfo(np.float64).eps + np.finfo(dtype).eps
    x = np.concatenate([rng.uniform(-30, 30, 40_000), np.logspace(-15, 30, 999), [0.0, -0.0, np.inf]], dtype=dtype)
    wide = x.astype(np.float64)
    # SciPy's own reflection loses digits near the poles.
    reflected = scipy.special.psi(1 - wide) - np.pi / np.tan(np.pi * (wide - np.rint(wide)))
    digamma = np.where(x < 0, reflected, scipy.special.psi(wide))
    np.testing.assert_allclose(evaluate("digamma", x), digamma, rtol=tolerance, atol=1e-13)
    trigamma = flow.polygamma(1, flow.from_numpy(x[:-1])).numpy()
    np.testing.assert_allclose(trigamma, scipy.special.zeta(2, wide[:-1]), rtol=tolerance)


@DTYPES
@pytest.mark.parametrize("name", ["fmod", "remainder", "floor_divide"])
def test_whole_division_of_floats_is_exact(name, dtype):
    a = arguments(dtype, 5_000)
    b = rng.permutation(a)
    # Almost whole quotients, in vectors that hold no huge one.
    divisors = rng.uniform(-9, 9, 20_000).astype(dtype)
    multiples = divisors * rng.integers(-(2**23), 2**23, divisors.size).astype(dtype)
    a, b = np.concatenate([multiples, a]), np.concatenate([divisors, b])
    np.testing.assert_array_equal(evaluate(name, a, b), getattr(np, name)(a, b))
