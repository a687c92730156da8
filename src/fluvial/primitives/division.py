"""Division with a whole quotient and a remainder, both exact."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fluvial.core.errors import error
from fluvial.core.primitive import Call
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import Kind
from fluvial.ir.nest import Formula, Require
from fluvial.ir.values import Value
from fluvial.kernels import derived_maths
from fluvial.primitives.arithmetic import truncate
from fluvial.primitives.creation import zeros_like
from fluvial.primitives.loop import Body
from fluvial.primitives.pointwise import Binary

_IS_NONZERO = Formula("is_nonzero", lambda x: x != 0, lambda x: x != 0)


def _truncated(a: Value, b: Value) -> tuple[Value, Value]:
    """The quotient towards zero, and what it leaves. A float quotient may be a rounding error from whole."""
    if a.dtype.is_floating_point:
        rest = derived_maths.fmod(a, b)
        return (a - rest) / b, rest
    # Dividing by zero, or the least integer by -1, would trap.
    negates = (b < 0) & (b == -1)
    safe = kl.select((b == 0) | negates, 1, b)
    return kl.select(negates, -a, a // safe), a % safe


def _floored(a: Value, b: Value) -> tuple[Value, Value]:
    quotient, rest = _truncated(a, b)
    overshot = (rest != 0) & ((rest < 0) != (b < 0))
    return kl.select(overshot, quotient - 1, quotient), kl.select(overshot, rest + b, rest)


def _division_by_zero(divisor: int) -> Exception:
    return error(RuntimeError, "ZeroDivisionError: an integer divisor is 0. Convert to floats to get inf or nan.")


class WholeDivision(Binary):
    """Integers refuse a zero divisor."""

    accepts = Kind.INTEGER, Kind.FLOAT

    def emit(self, call: Call, body: Body, *args: int) -> int:
        dtype = call.result.dtype
        a, b = self.converted(call, body, args)
        if not dtype.is_floating_point:
            b = body.add(Require(b, body.apply(_IS_NONZERO, (b,), dtypes.bool)), dtype)
        return body.apply(self.formula, (a, b), dtype)

    def explain_failure(self, call: Call) -> Callable[[int], Exception] | None:
        return None if call.result.dtype.is_floating_point else _division_by_zero


class FloorDivide(WholeDivision):
    reference = np.floor_divide

    def native(self, a: Value, b: Value) -> Value:
        quotient = _floored(a, b)[0]
        if not a.dtype.is_floating_point:
            return quotient
        whole = kl.floor(quotient)
        return kl.select(b == 0, a / b, kl.copysign(kl.select(quotient - whole > 0.5, whole + 1, whole), a / b))

    def vjp_a(self, grad: Tensor) -> Tensor:
        return zeros_like(grad)

    vjp_b = vjp_a


class Remainder(WholeDivision):
    reference = np.remainder

    def native(self, a: Value, b: Value) -> Value:
        return _floored(a, b)[1]

    def vjp_a(self, grad: Tensor) -> Tensor:
        return grad

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return -grad * (a // b)


class Fmod(WholeDivision):
    reference = np.fmod

    def native(self, a: Value, b: Value) -> Value:
        return _truncated(a, b)[1]

    def vjp_a(self, grad: Tensor) -> Tensor:
        return grad

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return -grad * truncate(a / b)


class Gcd(Binary):
    accepts = (Kind.INTEGER,)
    reference = np.gcd


floor_divide, remainder, fmod, gcd = FloorDivide(), Remainder(), Fmod(), Gcd()
