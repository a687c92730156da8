"""The special functions that probabilistic models use: the error function's relatives, and the gamma function's.

As in `maths`, they work on any number of lanes, with no branch. Most compute in float64, because their terms cancel.
The fitted series interpolate their functions at Chebyshev nodes, and all are listed from the constant term up.
"""

from __future__ import annotations

import math

from fluvial.ir import language as kl
from fluvial.ir.dtypes import float32, float64
from fluvial.ir.values import Value
from fluvial.kernels import maths
from fluvial.kernels.derived_maths import sinc

_ERFC_LIMIT = 10.5  # from here on, erfc rounds to 0 in float32
# (1 + 2x) exp(x²) erfc(x), in powers of (x - 2) / (x + 2).
_ERFC_SERIES = (
    1.276978393, -0.09276391145, -0.1660314027, 0.1640534215, -0.05420453925, -0.008045565183, 0.008635760434,
    0.001273455176, -0.001249958389, -0.0003622954947, 2.686109146e-05,
)  # fmt: skip
# erfinv(x) / x for w = -log(1 - x²): in powers of w - 2.5 up to w = 5, and of √w - 3 from there.
_ERFINV_CENTRE = (
    1.50140936, 0.246640279, -0.00417739288, -0.00125272639, 0.000218349386, -4.97241969e-06, -3.46398527e-06,
    4.68131347e-07, 2.33359673e-08, -8.93192593e-09,
)  # fmt: skip
_ERFINV_TAIL = (
    2.83297679, 1.00167507, 0.00944574382, -0.00763913903, 0.00568267852, -0.00358781577, 0.00149722251,
    -7.60479039e-05, -0.000319926673, 0.000129241756,
)  # fmt: skip
# Bernoulli's numbers, by their index. Stirling's series in them is exact to float64 from `_LARGE` on.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_LARGE = 10


def erfc(x: Value) -> Value:
    if x.dtype is float64:
        return maths.libm("erfc", x)
    size = kl.minimum(_ERFC_LIMIT, abs(x)).to(float64)
    scale = 1.0 / ((size + 2.0) * (2.0 * size + 1.0))  # one division serves both quotients
    scaled = maths.polynomial((size - 2.0) * (2.0 * size + 1.0) * scale, _ERFC_SERIES) * (size + 2.0) * scale
    tail = (scaled * maths.exp_nonpositive(-(size * size))).to(float32)
    return kl.select(x < 0.0, 2.0 - tail, tail)


def erfinv(x: Value) -> Value:
    """For float32 only."""
    w = -maths.log((1.0 - x) * (1.0 + x))
    centre, tail = maths.polynomial(w - 2.5, _ERFINV_CENTRE), maths.polynomial(kl.sqrt(w) - 3.0, _ERFINV_TAIL)
    return x * kl.select(w < 5.0, centre, kl.select(w == math.inf, w, tail))


def lgamma(x: Value) -> Value:
    if x.dtype is float64:
        return maths.libm("lgamma", x)
    size = abs(x).to(float64)
    z, product, _ = _raised(size)
    series = maths.polynomial(1.0 / (z * z), [number / (k * (k - 1)) for k, number in _BERNOULLI.items()])
    stirling = (z - 0.5) * maths.log(z) - z + math.log(2 * math.pi) / 2 + series / z
    # Γ(y) Γ(-y) = -1 / (y² sinc y), so both signs need just one more logarithm.
    is_negative = x < 0.0
    total = stirling - maths.log(kl.select(is_negative, product / abs(size * size * sinc(size)), product))
    result = kl.select(is_negative, -total, total).to(float32)
    return kl.select(abs(x) == math.inf, math.inf, kl.select((x == 1.0) | (x == 2.0), 0.0, result))


def digamma(x: Value) -> Value:
    wide = x.to(float64)
    z, product, slope = _raised(kl.select(x < 0.0, 1.0 - wide, wide))
    inverse = 1.0 / z
    series = maths.polynomial(inverse * inverse, [number / k for k, number in _BERNOULLI.items()])
    direct = maths.log(z) - inverse * (0.5 + inverse * series) - slope / product
    r = wide - kl.rint(wide)
    cotangent = kl.select(r == 0.0, math.nan, _sine_over_pi(0.5 - abs(r)) / _sine_over_pi(r))
    return kl.select(x < 0.0, direct - math.pi * cotangent, direct).to(x.dtype)


def trigamma(x: Value) -> Value:
    wide = x.to(float64)
    y = kl.select(x < 0.0, 1.0 - wide, wide)
    inverse = 1.0 / (y + _LARGE)
    square = inverse * inverse
    total = inverse + square * (0.5 + inverse * maths.polynomial(square, list(_BERNOULLI.values())))
    for step in reversed(range(_LARGE)):
        total += 1.0 / ((y + step) * (y + step))
    sine = _sine_over_pi(wide - kl.rint(wide))
    return kl.select(x < 0.0, 1.0 / (sine * sine) - total, total).to(x.dtype)


def _raised(y: Value) -> tuple[Value, Value, Value]:
    """A z = y + n that is large; and Γ(z) / Γ(y), which is y (y + 1) ... (z - 1), with its derivative by y."""
    product, slope = y, kl.constant(1.0, float64)
    for step in range(1, _LARGE):
        product, slope = product * (y + step), kl.fma(slope, y + step, product)
    is_small = y < _LARGE
    return kl.select(is_small, y + _LARGE, y), kl.select(is_small, product, 1.0), kl.select(is_small, slope, 0.0)


def _sine_over_pi(r: Value) -> Value:
    """sin(πr) / π."""
    return r * sinc(r)
