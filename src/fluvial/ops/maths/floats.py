"""The parts of floating-point numbers: signs, exponents, neighbours and non-finite values."""

from __future__ import annotations

import math
from typing import NamedTuple

from fluvial.core.tensor import Tensor, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import check_floating, check_real, real_number
from fluvial.ops.forms import op, pointwise
from fluvial.ops.limits import finfo
from fluvial.ops.queries import result_type
from fluvial.primitives import floats, transcendental
from fluvial.primitives.complex_numbers import complex_

__all__ = ["copysign", "frexp", "isneginf", "isposinf", "ldexp", "nan_to_num", "nextafter", "signbit"]


class MantissaAndExponent(NamedTuple):
    """The parts of `mantissa * 2**exponent`."""

    mantissa: Tensor
    exponent: Tensor


@pointwise(floats.copysign)
def copysign(input: Tensor, other: Tensor | float) -> Tensor:
    """The magnitudes of `input` with the signs of `other`, whose zeros have signs too.

    >>> copysign(flow.tensor([2.0]), -0.0)
    tensor([-2.])
    """
    return floats.copysign(input, operand(other))


@op
def signbit(input: Tensor) -> Tensor:
    """Which elements have their sign bit set.

    >>> signbit(flow.tensor([-0.0, 0.0]))
    tensor([ True, False])
    """
    check_real(input)
    return (floats.copysign(operand(1), input.detach()) if input.dtype.is_floating_point else input) < 0


@pointwise()
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The number next to `input` in the direction of `other`.

    >>> nextafter(flow.ones(1), flow.tensor(2.0)) - 1
    tensor([1.1921e-07])
    """
    return floats.nextafter(input, other)


@op
def frexp(input: Tensor) -> MantissaAndExponent:
    """Write each element as `mantissa * 2**exponent`, with the mantissa's magnitude in [0.5, 1).

    >>> tuple(frexp(flow.tensor([12.0])))
    (tensor([0.7500]), tensor([4], dtype=fluvial.int32))
    """
    check_floating(input)
    exponent = floats.exponent(input)
    return MantissaAndExponent(floats.scale(-exponent, input), exponent)


@pointwise()
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2**other`. For integer powers it is exact, even if the power alone would overflow.

    >>> ldexp(flow.tensor([2.0**-100]), flow.tensor([130]))
    tensor([1.0737e+09])
    """
    if not tensor_argument(input).dtype.is_complex and not dtypes.is_inexact(tensor_argument(other).dtype):
        return floats.scale(other, input)
    tensor_argument(other)
    return input * transcendental.exp2(other.to(result_type(input, other)))


@pointwise()
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaNs and infinities, by default with 0 and the dtype's extremes.

    >>> nan_to_num(flow.tensor([math.nan, math.inf]), posinf=9)
    tensor([0., 9.])
    """
    dtype = tensor_argument(input).dtype
    if dtype.is_complex:
        return complex_(*(nan_to_num(part, nan, posinf, neginf) for part in (input.real, input.imag)))
    largest = finfo(dtype).max if dtype.is_floating_point else 0.0
    choices = ("nan", nan, 0.0), ("posinf", posinf, largest), ("neginf", neginf, -largest)
    values = [operand(default if given is None else real_number(given, name)) for name, given, default in choices]
    return floats.nan_to_num(input, *values) if dtype.is_floating_point else input.clone()


@op
def isposinf(input: Tensor) -> Tensor:
    """Which elements are +∞.

    >>> isposinf(flow.tensor([math.inf, -math.inf]))
    tensor([ True, False])
    """
    check_real(input)
    return input == math.inf


@op
def isneginf(input: Tensor) -> Tensor:
    """Which elements are -∞.

    >>> isneginf(flow.tensor([math.inf, -math.inf]))
    tensor([False,  True])
    """
    check_real(input)
    return input == -math.inf
