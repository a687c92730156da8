"""Elementary functions of float32 and float64 values, for any number of lanes.

LLVM would turn its own into one library call for each lane. These reduce the argument and evaluate a polynomial, with
no branch on the way, and are right to 3 units in the last place or better.

The float32 coefficients minimise the greatest relative error of the whole function on the stated interval. They were
fitted by Lawson's reweighted least squares on Chebyshev nodes, rounding one coefficient at a time to float32 and
fitting the rest again. The float64 ones are Taylor's. All are listed from the constant term up.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fluvial.ir import language as kl
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.dtypes import float32, float64, int32, int64
from fluvial.ir.values import Value, unify


class _Format(NamedTuple):
    bits: DType  # the integer type of the same size
    fraction_bits: int
    bias: int
    ln2_high: float  # so short that its product with any exponent is exact
    ln2_low: float
    expm1_series: tuple[float, ...]  # (exp(r) - 1 - r) / r², for |r| ≤ ln(2) / 2
    atanh_series: tuple[float, ...]  # (2 atanh(s) / s - 2) / s² in powers of s², for |s| ≤ 3 - 2√2

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which is then the low bits of the sum."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def overflow(self) -> float:
        """An argument whose `exp` is only just infinite."""
        return (self.bias + 1.25) * math.log(2)

    @property
    def underflow(self) -> float:
        """An argument whose `exp` only just rounds to zero."""
        return -(self.bias + self.fraction_bits + 0.01) * math.log(2)


FORMATS = {
    float32: _Format(
        int32,
        fraction_bits=23,
        bias=127,
        ln2_high=355 / 512,
        ln2_low=math.log(2) - 355 / 512,
        expm1_series=(0.49999997, 0.16666546, 0.041667435, 0.008366259, 0.0013870646),
        atanh_series=(0.66666776, 0.39977583, 0.29870808),
    ),
    float64: _Format(
        int64,
        fraction_bits=52,
        bias=1023,
        ln2_high=2977044471 / 2**32,
        ln2_low=1.9082149292705877e-10,
        expm1_series=tuple(1 / math.factorial(power) for power in range(2, 14)),
        atanh_series=tuple(2 / power for power in range(3, 23, 2)),
    ),
}
_SINE_SERIES = (-0.1666666, 0.008333069, -0.00019809778, 2.6061032e-06)  # (sin(r) / r - 1) / r², for |r| ≤ π / 2
PI_HIGH, PI_LOW = 1686629713 / 2**29, 1.2154201013012384e-10
SINE_LIMIT = 2.0**22  # up to here, multiples of PI_HIGH are exact in float64
_ERF_SPLIT, _ERF_LIMIT = 0.875, 4.0
# erf(x) / x - 1 in powers of x² below the split, and log2(erfc(x)) in powers of x - split above it.
_ERF_SERIES = (0.12837915, -0.37612507, 0.11281961, -0.026772091, 0.0050014723, -0.00060342613)
_LOG2_ERFC_SERIES = (-2.2113984, -3.50605, -1.1926559, -0.06675609, 0.014713969, -0.0018475167)
_EXP2_SERIES = (1.0, 0.693147, 0.24022247, 0.055507112, 0.009671294, 0.0013269406)  # for |r| ≤ 1 / 2


def exp(x: Value) -> Value:
    format = FORMATS[x.dtype]
    # Masked scores are common, and a product that underflows is very slow on Intel processors.
    vanishes = x < format.underflow
    r, biased = _reduce_by_ln2(kl.minimum(format.overflow, kl.select(vanishes, 0.0, x)), 2 * format.bias)
    # Two factors, since the power itself may be denormal or infinite.
    half = biased >> 1
    result = polynomial(r, (1.0, 1.0, *format.expm1_series)) * power_of_two(half) * power_of_two(biased - half)
    return kl.select(vanishes, 0.0, result)


def exp_nonpositive(x: Value) -> Value:
    """A cheaper `exp` for an `x` that is not much above zero. Results below the smallest normal number may be zero."""
    format = FORMATS[x.dtype]
    r, biased = _reduce_by_ln2(kl.maximum(-format.bias * math.log(2), x), format.bias)
    return polynomial(r, (1.0, 1.0, *format.expm1_series)) * power_of_two(biased)


def expm1(x: Value) -> Value:
    format = FORMATS[x.dtype]
    # Halved, since the power may be infinite where the result is not.
    r, biased = _reduce_by_ln2(kl.minimum(format.overflow, kl.maximum(-40.0, x)), format.bias - 1)
    half_power = power_of_two(biased)
    result = 2.0 * kl.fma(half_power, _small_expm1(r), half_power - 0.5)
    return kl.select(abs(x) < 2.0**-60, x, result)


def tanh(x: Value) -> Value:
    r, biased = _reduce_by_ln2(2.0 * kl.minimum(20.0, abs(x)), FORMATS[x.dtype].bias)
    power = power_of_two(biased)
    growth = kl.fma(power, _small_expm1(r), power - 1.0)
    return kl.copysign(growth / (growth + 2.0), x)


def sigmoid(x: Value) -> Value:
    decay = exp(-abs(x))
    return kl.select(x < 0.0, decay, 1.0) / (1.0 + decay)


def log(x: Value) -> Value:
    format = FORMATS[x.dtype]
    is_denormal, lift = x < 2.0 ** (1 - format.bias), float(format.fraction_bits)
    fraction, exponent = split_exponent(kl.select(is_denormal, x * 2.0**lift, x))
    return with_log_limits(x, log_of_parts(fraction, kl.select(is_denormal, exponent - lift, exponent)))


def log1p(x: Value) -> Value:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return kl.select(x == 0.0, x, with_log_limits(rounded, log_of_parts(*split_exponent(rounded)) + lost))


def pow(x: Value, y: Value) -> Value:
    x, y = unify(x, y)
    if x.dtype is float64:
        return libm("pow", x, y)
    # The logarithm's rounding error is multiplied by up to 100, so it needs the wider type.
    base = abs(x)
    wide = base.to(float64)
    logarithm = with_log_limits(wide, log_of_parts(*split_exponent(wide)))
    r, biased = _reduce_by_ln2(kl.minimum(200.0, kl.maximum(-200.0, logarithm * y.to(float64))), FORMATS[float64].bias)
    series = (1.0, 1.0, *FORMATS[float64].expm1_series[:7])
    magnitude = (polynomial(r, series) * power_of_two(biased)).to(float32)
    magnitude = kl.select((y == 0.0) | (x == 1.0) | ((base == 1.0) & (y == y)), 1.0, magnitude)
    is_whole = kl.rint(y) == y
    is_odd = is_whole & (kl.rint(0.5 * y) != 0.5 * y)
    is_complex = (x < 0.0) & (base < math.inf) & ~is_whole
    return kl.select(is_complex, math.nan, kl.select(is_odd, kl.copysign(magnitude, x), magnitude))


def erf(x: Value) -> Value:
    if x.dtype is float64:
        return libm("erf", x)
    format, size = FORMATS[float32], abs(x)
    near_zero = kl.fma(size, polynomial(x * x, _ERF_SERIES), size)
    log2_erfc = polynomial(kl.minimum(_ERF_LIMIT, size) - _ERF_SPLIT, _LOG2_ERFC_SERIES)
    rounded = log2_erfc + (format.rounder + format.bias)
    r = log2_erfc - (rounded - (format.rounder + format.bias))
    near_one = kl.fma(-polynomial(r, _EXP2_SERIES), power_of_two(rounded.bitcast(int32)), 1.0)
    return kl.copysign(kl.select(size < _ERF_SPLIT, near_zero, near_one), x)


def sin(x: Value) -> Value:
    return _sine("sin", x, 0.0)


def cos(x: Value) -> Value:
    return _sine("cos", x, 0.5)


def _sine(name: str, x: Value, half_turns: float) -> Value:
    """sin(x + half_turns * π), which the C library calls `name`."""
    if x.dtype is float64:
        return libm(name, x)
    # Near a multiple of π most bits cancel, so the reduction needs the wider type.
    wide, rounder = x.to(float64), FORMATS[float64].rounder
    rounded = kl.fma(wide, 1 / math.pi, half_turns) + rounder if half_turns else kl.fma(wide, 1 / math.pi, rounder)
    multiple = rounded - rounder - half_turns
    r = kl.fma(multiple, -PI_LOW, kl.fma(multiple, -PI_HIGH, wide))
    r = (r.bitcast(int64) ^ (rounded.bitcast(int64) << 63)).bitcast(float64).to(float32)
    square = r * r
    result = kl.Variable(kl.copysign(kl.fma(r, square * polynomial(square, _SINE_SERIES), r), r))
    is_huge = abs(x) > SINE_LIMIT
    with kl.when(kl.any_lane(is_huge)):
        result.value = kl.select(is_huge, libm(name, wide).to(float32), result.value)
    return result.value


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = kl.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = kl.fma(result, x, coefficient)
    return result


def _reduce_by_ln2(x: Value, bias: int) -> tuple[Value, Value]:
    """Write x as r + n ln(2). Returns r, and an integer whose low bits are n + bias."""
    format = FORMATS[x.dtype]
    rounded = kl.fma(x, 1 / math.log(2), format.rounder + bias)
    n = rounded - (format.rounder + bias)
    return kl.fma(n, -format.ln2_low, kl.fma(n, -format.ln2_high, x)), rounded.bitcast(format.bits)


def power_of_two(biased: Value) -> Value:
    dtype = float32 if biased.dtype is int32 else float64
    return (biased << FORMATS[dtype].fraction_bits).bitcast(dtype)


def _small_expm1(r: Value) -> Value:
    return kl.fma(r * r, polynomial(r, FORMATS[r.dtype].expm1_series), r)


def split_exponent(x: Value) -> tuple[Value, Value]:
    """Write a normal, positive x as (1 + fraction) 2^exponent, with 1 + fraction between √½ and √2."""
    format = FORMATS[x.dtype]
    root_half = kl.constant(math.sqrt(0.5), x.dtype).bitcast(format.bits)
    distance = x.bitcast(format.bits) - root_half
    fraction = ((distance & ((1 << format.fraction_bits) - 1)) + root_half).bitcast(x.dtype) - 1.0
    return fraction, (distance >> format.fraction_bits).to(int32).to(x.dtype)


def log_of_parts(fraction: Value, exponent: Value) -> Value:
    """log(1 + f) is 2 atanh(s) with s = f / (2 + f). As 2s = f - sf, rounding in s reaches only the small terms."""
    format = FORMATS[fraction.dtype]
    s = fraction / (2.0 + fraction)
    square = s * s
    shortfall = kl.fma(square, polynomial(square, format.atanh_series), -fraction)
    return kl.fma(exponent, format.ln2_high, fraction + kl.fma(s, shortfall, exponent * format.ln2_low))


def with_log_limits(x: Value, logarithm: Value) -> Value:
    at_or_below_zero = kl.select(x == 0.0, kl.constant(-math.inf, x.dtype), math.nan)
    return kl.select(x > 0.0, kl.select(x < math.inf, logarithm, x), at_or_below_zero)


def libm(name: str, *args: Value) -> Value:
    """Call the C library's float64 function on each lane."""
    result = kl.Variable(args[0])
    for lane in kl.loop(args[0].lanes):
        result.value = result.value.with_lane(lane, kl.call(name, *(arg[lane] for arg in args), returns=float64))
    return result.value
