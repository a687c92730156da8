"""The functions that build on those of `maths`: inverse and hyperbolic ones, other bases, `fmod` and `sinc`.

As there, they work on any number of lanes. The series interpolate their functions at Chebyshev nodes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from fluvial.ir import language as kl
from fluvial.ir.dtypes import float32, float64, int32
from fluvial.ir.values import Value, unify
from fluvial.kernels import maths

# (f(t) / t - 1) / t² in powers of t²: for t ≤ 1 of atan, and for t ≤ 1 / 2 of asin.
_ATAN_SERIES = (
    -0.3333333, 0.1999974, -0.14278568, 0.110337645, -0.0865688, 0.06250169, -0.03587154, 0.013507771, -0.0023869972,
)  # fmt: skip
_ASIN_SERIES = (0.16666673, 0.07498855, 0.04500138, 0.026554542, 0.038085025)
# Lambert's continued fraction for tan(r) / r, as a ratio of polynomials in r².
_TAN_NUMERATOR, _TAN_DENOMINATOR = (10395.0, -1260.0, 21.0), (10395.0, -4725.0, 210.0, -1.0)
_DWARFS_ONE = 2.0**60  # unchanged by adding 1, and its square is still finite


def tan(x: Value) -> Value:
    if x.dtype is float64:
        return maths.libm("tan", x)
    wide = x.to(float64)
    quarter_turns = kl.rint(wide * (2 / math.pi)) + 0.0  # never -0, so that r keeps the sign of a zero
    r = kl.fma(quarter_turns, -maths.PI_LOW / 2, kl.fma(quarter_turns, -maths.PI_HIGH / 2, wide))
    rise = (r * maths.polynomial(r * r, _TAN_NUMERATOR)).to(float32)
    run = maths.polynomial(r * r, _TAN_DENOMINATOR).to(float32)
    is_odd = _is_odd(quarter_turns.to(float32))
    result = kl.Variable(kl.select(is_odd, -run, rise) / kl.select(is_odd, rise, run))
    is_huge = abs(x) > maths.SINE_LIMIT
    with kl.when(kl.any_lane(is_huge)):
        result.value = kl.select(is_huge, maths.libm("tan", wide).to(float32), result.value)
    return result.value


def asin(x: Value) -> Value:
    if x.dtype is float64:
        return maths.libm("asin", x)
    is_steep, angle = _reduced_asin(x)
    return kl.copysign(kl.select(is_steep, math.pi / 2 - angle, angle), x)


def acos(x: Value) -> Value:
    if x.dtype is float64:
        return maths.libm("acos", x)
    is_steep, angle = _reduced_asin(x)
    return kl.select(is_steep, kl.select(x < 0.0, math.pi - angle, angle), math.pi / 2 - kl.copysign(angle, x))


def _reduced_asin(x: Value) -> tuple[Value, Value]:
    """Whether |x| exceeds 1 / 2; and then acos |x|, by the half-angle formula, or else asin |x|."""
    size = abs(x)
    is_steep = size > 0.5
    square = kl.select(is_steep, 0.5 - 0.5 * size, x * x)
    t = kl.select(is_steep, kl.sqrt(square), size)
    angle = kl.fma(t * square, maths.polynomial(square, _ASIN_SERIES), t)
    return is_steep, kl.select(is_steep, 2.0 * angle, angle)


def atan(x: Value) -> Value:
    if x.dtype is float64:
        return maths.libm("atan", x)
    return kl.copysign(_first_quadrant_angle(*unify(abs(x), 1.0)), x)


def atan2(y: Value, x: Value) -> Value:
    y, x = unify(y, x)
    if x.dtype is float64:
        return maths.libm("atan2", y, x)
    rise, run = abs(y), abs(x)
    angle = kl.select(rise == run, math.pi / 4, _first_quadrant_angle(rise, run))
    angle = kl.select((rise == 0.0) & (run == 0.0), 0.0, angle)
    return kl.copysign(kl.select(x.bitcast(int32) < 0, math.pi - angle, angle), y)


def _first_quadrant_angle(rise: Value, run: Value) -> Value:
    is_steep = rise > run
    t = kl.select(is_steep, run, rise) / kl.select(is_steep, rise, run)
    angle = kl.fma(t * (t * t), maths.polynomial(t * t, _ATAN_SERIES), t)
    return kl.select(is_steep, math.pi / 2 - angle, angle)


def sinh(x: Value) -> Value:
    is_huge, argument = _halved_if_huge(abs(x))
    growth = maths.expm1(argument)
    return kl.copysign(kl.select(is_huge, 0.5 * growth * growth, 0.5 * (growth + growth / (growth + 1.0))), x)


def cosh(x: Value) -> Value:
    is_huge, argument = _halved_if_huge(abs(x))
    power = maths.exp(argument)
    return kl.select(is_huge, 0.5 * power * power, kl.fma(0.5, power, 0.5 / power))


def _halved_if_huge(size: Value) -> tuple[Value, Value]:
    """The exponential overflows a little sooner than half of it does."""
    is_huge = size > maths.FORMATS[size.dtype].bias * math.log(2)
    return is_huge, kl.select(is_huge, 0.5 * size, size)


def asinh(x: Value) -> Value:
    size = abs(x)
    return kl.copysign(_area(size, size + x * x / (1.0 + kl.sqrt(kl.fma(x, x, 1.0)))), x)


def acosh(x: Value) -> Value:
    excess = x - 1.0
    return kl.select(x < 1.0, math.nan, _area(x, excess + kl.sqrt(kl.fma(excess, excess, 2.0 * excess))))


def _area(x: Value, growth: Value) -> Value:
    """log(1 + growth). For a large x that is log(2x), and `growth` may have overflowed."""
    is_large = x > _DWARFS_ONE
    logarithm = maths.log1p(kl.select(is_large, x, growth))
    return kl.select(is_large, logarithm + math.log(2), logarithm)


def atanh(x: Value) -> Value:
    size = abs(x)
    ratio = 2.0 * size / (1.0 - size)
    return kl.copysign(0.5 * maths.log1p(kl.select(size < 0.5, kl.fma(ratio, size, 2.0 * size), ratio)), x)


def exp2(x: Value) -> Value:
    format = maths.FORMATS[x.dtype]
    vanishes = x < format.underflow / math.log(2)
    x = kl.minimum(format.bias + 1.0, kl.select(vanishes, 0.0, x))
    rounded = x + (format.rounder + 2 * format.bias)
    r = (x - (rounded - (format.rounder + 2 * format.bias))) * math.log(2)
    biased = rounded.bitcast(format.bits)
    half = biased >> 1
    fraction = maths.polynomial(r, (1.0, 1.0, *format.expm1_series))
    return kl.select(vanishes, 0.0, fraction * maths.power_of_two(half) * maths.power_of_two(biased - half))


def log2(x: Value) -> Value:
    return _log_in_base(2, x)


def log10(x: Value) -> Value:
    return _log_in_base(10, x)


def _log_in_base(base: int, x: Value) -> Value:
    """Exact at the powers of `base`, since the parts are joined in the wider type."""
    if x.dtype is float64:
        return maths.libm(f"log{base}", x)
    is_small = x < 2.0**-64  # perhaps denormal
    fraction, exponent = maths.split_exponent(kl.select(is_small, x * 2.0**64, x))
    whole = kl.select(is_small, exponent - 64.0, exponent).to(float64) * math.log(2, base)
    rest = maths.log_of_parts(fraction, kl.constant(0.0, float32)).to(float64)
    return maths.with_log_limits(x, kl.fma(rest, 1 / math.log(base), whole).to(float32))


def hypot(a: Value, b: Value) -> Value:
    a, b = unify(a, b)
    if a.dtype is float64:
        return maths.libm("hypot", a, b)
    x, y = a.to(float64), b.to(float64)
    return kl.select((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, kl.sqrt(kl.fma(x, x, y * y)).to(float32))


def fmod(a: Value, b: Value) -> Value:
    """Exact. The C library's takes one lane at a time, so float32 avoids it while the wider type holds every digit."""
    a, b = unify(a, b)
    if a.dtype is float64:
        return a % b
    x, y = a.to(float64), b.to(float64)
    quotient = kl.trunc(x / y)
    result = kl.Variable(kl.copysign(kl.fma(-quotient, y, x).to(float32), a))
    with kl.when(kl.any_lane((abs(quotient) > 2.0**24) | (abs(y) == math.inf))):
        result.value = a % b
    return result.value


def logaddexp(a: Value, b: Value) -> Value:
    gap = kl.select(a == b, 0.0, abs(a - b))  # equal infinities have no difference
    return kl.maximum(a, b) + maths.log1p(maths.exp(-gap))


def logaddexp2(a: Value, b: Value) -> Value:
    gap = kl.select(a == b, 0.0, abs(a - b))
    return kl.maximum(a, b) + kl.select(a == b, 1.0, maths.log1p(exp2(-gap)) * math.log2(math.e))


def sinc(x: Value, order: int = 0) -> Value:
    """The derivative of that order of sin(πx) / πx."""
    digits = maths.FORMATS[x.dtype].fraction_bits
    wide = x.to(float64) if order else x
    # Taking out whole turns is exact, as long as it comes before the product with π.
    whole = kl.rint(wide)
    r, sign = wide - whole, kl.select(_is_odd(whole), kl.constant(-1.0, wide.dtype), 1.0)
    series = _sinc_series(0, 0.5, digits + 8 * bool(order))
    if not order:
        return kl.select(x == 0.0, 1.0, sign * r / x * maths.polynomial(r * r, series))
    sine, cosine = (math.pi * sign * t * maths.polynomial(t * t, series) for t in (r, 0.5 - abs(r)))
    return sinc_derivative(wide, order, sine, cosine, kl.select, digits).to(x.dtype)


def sinc_derivative(x: Any, order: int, sine: Any, cosine: Any, select: Callable[..., Any], digits: int = 52) -> Any:
    """Given sin(πx) and cos(πx), as kernel values or as arrays.

    Differentiating `πx sinc(x) = sin(πx)` gives a recurrence over the orders. It cancels near 0, where the series
    serves instead.
    """
    radius = (1 + order / 3) / math.pi
    near: Any = 0.0
    for coefficient in reversed(_sinc_series(order, radius, digits)):
        near = near * (x * x) + coefficient
    far: Any = 0.0
    for k, wave in zip(range(order + 1), itertools.cycle([sine, cosine, -sine, -cosine])):
        far = (math.pi ** (k - 1) * wave - k * far) / x
    return select(abs(x) < radius, near * x if order % 2 else near, far)


def _sinc_series(order: int, radius: float, digits: int) -> list[float]:
    """Taylor's coefficients in powers of x², after a factor of x for an odd order: all that matter within `radius`."""
    powers = itertools.takewhile(
        lambda power: (math.pi * radius) ** power / math.factorial(power) > 2.0 ** -(digits + 3),
        itertools.count(order % 2, 2),
    )
    return [(-(math.pi**2)) ** ((p + order) // 2) / (math.factorial(p) * (p + order + 1)) for p in powers]


def _is_odd(whole: Value) -> Value:
    return kl.rint(0.5 * whole) != 0.5 * whole
