import itertools

import numpy as np
import pytest

import fluvial as flow
from tests.kernels.test_maths import DTYPES, SPECIAL, arguments, quiet, wider, worst_error  # noqa: F401

UNARY = "tan arcsin arccos arctan sinh cosh arcsinh arccosh arctanh exp2 log2 log10"
rng = np.random.default_rng(0)
pytestmark = pytest.mark.skipif(np.longdouble().itemsize == 8, reason="this platform has nothing wider than float64")


def evaluate(name, *arrays):
    return getattr(flow, name)(*map(flow.from_numpy, arrays)).numpy()


@DTYPES
@pytest.mark.parametrize("name", UNARY.split())
def test_accuracy(name, dtype):
    x = arguments(dtype)
    assert worst_error(evaluate(name, x), getattr(np, name)(wider(x))) <= 3


@DTYPES
@pytest.mark.parametrize("name", ["arctan2", "hypot"])
def test_accuracy_of_pairs(name, dtype):
    special, spread = np.array(list(itertools.product(SPECIAL, SPECIAL))).T, arguments(dtype, 10_000)
    a = np.concatenate([special[0], spread, spread], dtype=dtype)
    b = np.concatenate([special[1], rng.permutation(spread), spread * rng.uniform(-3, 3, spread.size)], dtype=dtype)
    a, b = a + np.copysign(0, a), b + np.copysign(0, b)  # quietens signalling NaNs
    assert worst_error(evaluate(name, a, b), getattr(np, name)(wider(a), wider(b))) <= 3


@DTYPES
def test_accuracy_of_sinc(dtype):
    x = np.concatenate([rng.uniform(-limit, limit, 40_000) for limit in (1e-4, 1, 50)], dtype=dtype)
    x = x[x != np.rint(x)]
    pi, whole = 4 * np.arctan(np.longdouble(1)), np.rint(x).astype(np.longdouble)
    assert worst_error(evaluate("sinc", x), (-1) ** whole * np.sin(pi * (x - whole)) / (pi * x)) <= 4


@DTYPES
def test_whole_powers_are_exact(dtype):
    twos, tens = np.arange(-149, 128, dtype=dtype), np.arange(11, dtype=dtype)
    powers = np.ldexp(dtype(1), twos.astype(int))
    np.testing.assert_array_equal(evaluate("exp2", twos), powers)
    np.testing.assert_array_equal(evaluate("log2", powers), twos)
    np.testing.assert_array_equal(evaluate("log10", (10 ** tens.astype(int)).astype(dtype)), tens)
