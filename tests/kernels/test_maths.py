import itertools

import numpy as np
import pytest
import scipy.special

from fluvial.ir import language as kl
from fluvial.kernels import maths
from tests.kernels.harness import run

# The function in higher precision, and the greatest error in units in the last place.
FUNCTIONS = {
    "exp": (np.exp, 1.5),
    "expm1": (np.expm1, 2),
    "log": (np.log, 1.5),
    "log1p": (np.log1p, 2),
    "tanh": (np.tanh, 3),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "erf": (lambda x: scipy.special.erf(x.astype(np.float64)), 3),
    "sin": (np.sin, 2.5),
    "cos": (np.cos, 2.5),
}
SPECIAL = [0.0, np.inf, np.nan, 1.0, 0.5, 2.0, 3.0, 1e-45, 1e-39, 5e-324, 1e-310, 2.0**24 - 1, 1e30, 3.4e38, 1.7e308]
SPECIAL += [-number for number in SPECIAL]
DTYPES = pytest.mark.parametrize("dtype", [np.float32, np.float64])
rng = np.random.default_rng(0)


@kl.kernel
def mapped(out, args, count, *, function, lanes):
    for index in kl.loop(0, count, lanes):
        (out + index).store(function(*((arg + index).load(lanes) for arg in args)))


def evaluate(name, *arrays, lanes=8):
    def plan(out, *args):
        return [mapped.launch(out, list(args), out.numel, function=getattr(maths, name), lanes=lanes)]

    padded = [np.pad(array, (0, -len(array) % lanes)) for array in arrays]
    return run(plan, padded[0], *padded)[0][: len(arrays[0])]


def arguments(dtype, count=40_000):
    info = np.finfo(dtype)
    any_bits = np.frombuffer(rng.bytes(count * info.bits // 8), dtype)
    spreads = [rng.uniform(-limit, limit, count) for limit in (1, 5, 110, 760, 5e6)]
    edges = [edge + np.linspace(-0.01, 0.01, 999) for edge in (1, -1, *np.log([info.max, info.smallest_subnormal]))]
    zeros_of_sines = rng.integers(0, 2**21, count) * (np.pi / 2)
    return np.concatenate([any_bits, *spreads, *edges, zeros_of_sines, SPECIAL], dtype=dtype)


def worst_error(actual, exact):
    """In units in the last place. NaN, infinities and signs must agree exactly."""
    rounded = exact.astype(actual.dtype)
    finite, numbers = np.isfinite(rounded), ~np.isnan(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(rounded[numbers]))
    return np.max(abs(actual[finite] - exact[finite]) / np.spacing(abs(rounded[finite])))


def wider(x):
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


@DTYPES
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(name, dtype):
    exact, allowed = FUNCTIONS[name]
    x = arguments(dtype)
    if wider(x).itemsize == x.itemsize:
        pytest.skip("this platform has nothing wider than float64")
    assert worst_error(evaluate(name, x), exact(wider(x))) <= allowed


@DTYPES
def test_pow(dtype):
    special = np.array(list(itertools.product(SPECIAL, SPECIAL))).T
    bases = arguments(dtype, 10_000)
    wide_range = rng.uniform(-110, 95, bases.size) / np.log(abs(bases))
    x = np.concatenate([special[0], bases, bases], dtype=dtype)
    y = np.concatenate([special[1], wide_range, rng.integers(-6, 7, bases.size) / 2], dtype=dtype)
    x += np.copysign(0, x)  # quietens signalling NaNs
    assert worst_error(evaluate("pow", x, y), wider(x) ** wider(y)) <= 1


@pytest.mark.parametrize("name", FUNCTIONS)
def test_lanes_do_not_change_results(name):
    x = arguments(np.float32, 500)
    for lanes in (1, 16):
        np.testing.assert_array_equal(evaluate(name, x, lanes=lanes), evaluate(name, x))
