"""Primitives on the parts of floating-point numbers: signs, exponents, neighbours and non-finite values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluvial.core.meta import Meta
from fluvial.core.primitive import Call
from fluvial.core.tensor import Tensor, operand
from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.nest import Formula
from fluvial.primitives.arithmetic import sign
from fluvial.primitives.creation import zeros_like
from fluvial.primitives.logic import choose
from fluvial.primitives.loop import Body
from fluvial.primitives.pointwise import Binary, Pointwise, Unary


class CopySign(Binary):
    accepts = (Kind.FLOAT,)
    promotes_to_float = True
    native, reference = staticmethod(kl.copysign), np.copysign

    def vjp_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * (sign(a) * copysign(operand(1), b))

    def vjp_b(self, grad: Tensor) -> Tensor:
        return zeros_like(grad)


@functools.cache
def _next_after(dtype: DType) -> Formula:
    """Formulas get 16-bit floats widened, and this one has to step in the narrow type."""
    return Formula("next_after", None, lambda a, b: np.nextafter(a.astype(dtype._numpy), b.astype(dtype._numpy)))


class NextAfter(Binary):
    accepts = (Kind.FLOAT,)
    reference = np.nextafter

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return body.apply(_next_after(call.result.dtype), self.converted(call, body, args), call.result.dtype)

    def vjp_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return choose(a != b, grad, 0)

    def vjp_b(self, grad: Tensor) -> Tensor:
        return zeros_like(grad)


class Exponent(Unary):
    """The power of 2 that scales a magnitude into [0.5, 1)."""

    accepts = (Kind.FLOAT,)

    def result_dtype(self, promoted: DType) -> DType:
        return dtypes.int32

    def reference(self, x: np.ndarray) -> Any:
        return np.frexp(x)[1]


class Scale(Pointwise):
    """`x` times 2 to an integer power, which itself need not fit the dtype."""

    operand_names = ("power", "x")
    linear_in = (("x",),)
    promotes_to_float = True

    def promote(self, operands: Sequence[Meta]) -> list[DType]:
        return [dtypes.int64, *super().promote(operands[1:])]

    def reference(self, power: np.ndarray, x: np.ndarray) -> Any:
        return np.ldexp(x, np.clip(power, -(2**15), 2**15).astype(np.int32))

    def vjp_x(self, grad: Tensor, power: Tensor) -> Tensor:
        return scale(power, grad)


def _replacing(select: Callable[..., Any], x: Any, nan: Any, high: Any, low: Any) -> Any:
    return select(x != x, nan, select(x == math.inf, high, select(x == -math.inf, low, x)))


class NanToNum(Pointwise):
    operand_names = ("x", "nan", "high", "low")
    native = staticmethod(functools.partial(_replacing, kl.select))
    reference = staticmethod(functools.partial(_replacing, np.where))

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return choose(abs(x) < math.inf, grad, 0)


copysign, nextafter, exponent, scale, nan_to_num = CopySign(), NextAfter(), Exponent(), Scale(), NanToNum()
