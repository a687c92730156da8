"""Rounding, remainders and divisors."""

from __future__ import annotations

import math

from fluvial.core.tensor import Tensor, operand
from fluvial.ops.arguments import check_floating, integer
from fluvial.ops.forms import pointwise, synonym, unary_op
from fluvial.ops.maths.arguments import as_wide_floats, operands
from fluvial.primitives import arithmetic, division
from fluvial.primitives.logic import choose

__all__ = ["ceil", "fix", "floor", "fmod", "frac", "gcd", "lcm", "remainder", "round", "trunc"]

_function = unary_op(__name__)

floor = _function("floor", arithmetic.floor, "The floor", "-1.5", "-2.")
ceil = _function("ceil", arithmetic.ceil, "The ceiling", "-1.5", "-1.")
trunc = _function("trunc", arithmetic.truncate, "The whole part", "-1.5", "-1.")
fix = synonym(trunc, "fix")


@pointwise(arithmetic.nearest)
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to `decimals` places, which may be negative. A tie goes to the even neighbour.

    >>> round(flow.tensor([0.5, 1.5]))
    tensor([0., 2.])
    """
    decimals = integer(decimals, "decimals")
    if not decimals:
        return arithmetic.nearest(input)
    check_floating(input)
    (x, dtype), power = as_wide_floats(input), 10.0 ** abs(decimals) if abs(decimals) < 309 else math.inf
    return (arithmetic.nearest(x * power) / power if decimals > 0 else arithmetic.nearest(x / power) * power).to(dtype)


@pointwise()
def frac(input: Tensor) -> Tensor:
    """What is left of each element without its whole part.

    >>> frac(flow.tensor([-1.25]))
    tensor([-0.2500])
    """
    check_floating(input)
    return input - trunc(input)


@pointwise()
def remainder(input: Tensor | float, other: Tensor | float) -> Tensor:
    """`input % other`, which has the sign of `other`.

    >>> remainder(flow.tensor([-7]), 2)
    tensor([1])
    """
    return division.remainder(*operands(input, other))


@pointwise()
def fmod(input: Tensor, other: Tensor | float) -> Tensor:
    """The remainder that has the sign of `input`. It is exact, however large the quotient.

    >>> fmod(flow.tensor([-7]), 2)
    tensor([-1])
    """
    return division.fmod(input, operand(other))


@pointwise()
def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor of each pair of integers.

    >>> gcd(flow.tensor([12, 0]), flow.tensor([-18, 0]))
    tensor([6, 0])
    """
    return division.gcd(input, other)


@pointwise()
def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of each pair of integers.

    >>> lcm(flow.tensor([12, 0]), flow.tensor([-18, 0]))
    tensor([36,  0])
    """
    divisor = gcd(input, other)
    return abs(input // choose(divisor == 0, 1, divisor) * other)
