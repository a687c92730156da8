"""Pointwise arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.values import Value
from fluvial.primitives.creation import zeros_like
from fluvial.primitives.logic import choose
from fluvial.primitives.pointwise import NUMERIC, REAL, Binary, Pointwise, Unary

_ORDERED_NUMBERS = Kind.INTEGER, Kind.FLOAT


class Add(Binary):
    linear_in = (("a", "b"),)
    reference = np.add

    def native(self, a: Value, b: Value) -> Value:
        return a | b if a.dtype is dtypes.bool else a + b

    def vjp_a(self, grad: Tensor) -> Tensor:
        return grad

    vjp_b = vjp_a


class Subtract(Binary):
    linear_in = (("a", "b"),)
    native = reference = staticmethod(operator.sub)

    def promote(self, operands: Sequence[Meta]) -> list[DType]:
        if any(meta.dtype is dtypes.bool for meta in operands):
            raise error(
                RuntimeError, "booleans cannot be subtracted. To invert a mask use `~`; or convert it with `to`."
            )
        return super().promote(operands)

    def vjp_a(self, grad: Tensor) -> Tensor:
        return grad

    def vjp_b(self, grad: Tensor) -> Tensor:
        return -grad


class Multiply(Binary):
    linear_in = ("b",), ("a",)
    native = reference = staticmethod(operator.mul)

    def vjp_a(self, grad: Tensor, b: Tensor) -> Tensor:
        return grad * b

    def vjp_b(self, grad: Tensor, a: Tensor) -> Tensor:
        return grad * a


class Divide(Binary):
    promotes_to_float = True
    linear_in = (("a",),)
    native = reference = staticmethod(operator.truediv)

    def vjp_a(self, grad: Tensor, b: Tensor) -> Tensor:
        return grad / b

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return -grad * (a / b / b)


class Negate(Unary):
    accepts = NUMERIC
    linear_in = (("x",),)
    native = reference = staticmethod(operator.neg)

    def vjp_x(self, grad: Tensor) -> Tensor:
        return -grad


class Conjugate(Unary):
    accepts = (Kind.COMPLEX,)
    linear_in = (("x",),)
    is_holomorphic = False
    native, reference = staticmethod(operator.pos), np.conjugate

    def vjp_x(self, grad: Tensor) -> Tensor:
        return conjugate(grad)


class Abs(Unary):
    accepts = NUMERIC
    is_holomorphic = False
    native = reference = staticmethod(operator.abs)

    def result_dtype(self, promoted: DType) -> DType:
        return dtypes.real_part(promoted)

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * (x / choose(x == 0, 1, abs(x)) if x.dtype.is_complex else sign(x))


class Stepwise(Unary):
    """Constant between its jumps."""

    accepts: tuple[Kind, ...] = _ORDERED_NUMBERS

    def vjp_x(self, grad: Tensor) -> Tensor:
        return zeros_like(grad)


class Sign(Stepwise):
    accepts = REAL

    def native(self, x: Value) -> Value:
        return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)

    def reference(self, x: np.ndarray) -> Any:
        return (x > 0).astype(np.int8) - (x < 0)


class Floor(Stepwise):
    reference = np.floor

    def native(self, x: Value) -> Value:
        return kl.floor(x) if x.dtype.is_floating_point else x


class Ceil(Stepwise):
    reference = np.ceil

    def native(self, x: Value) -> Value:
        return kl.ceil(x) if x.dtype.is_floating_point else x


class Round(Stepwise):
    reference = staticmethod(np.round)

    def native(self, x: Value) -> Value:
        return kl.rint(x) if x.dtype.is_floating_point else x


class Truncate(Stepwise):
    reference = np.trunc

    def native(self, x: Value) -> Value:
        return kl.trunc(x) if x.dtype.is_floating_point else x


class Relu(Unary):
    accepts = _ORDERED_NUMBERS

    def native(self, x: Value) -> Value:
        return kl.maximum(0, x)

    def reference(self, x: np.ndarray) -> Any:
        return np.where(x < 0, 0, x)

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return choose(out <= 0, 0, grad)


def smaller(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return kl.select(a != a, a, kl.minimum(a, b))


def larger(a: Value, b: Value) -> Value:
    return kl.select(a != a, a, kl.maximum(a, b))


class Minimum(Binary):
    accepts = REAL
    native, reference = staticmethod(smaller), np.minimum

    def vjp_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return share_if_less(grad, a, b)

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return share_if_less(grad, b, a)


class Maximum(Binary):
    accepts = REAL
    native, reference = staticmethod(larger), np.maximum

    def vjp_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return share_if_less(grad, b, a)

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return share_if_less(grad, a, b)


class Clamp(Pointwise):
    """Between two numbers. An element that lies on one keeps its gradient."""

    operand_names = ("x", "low", "high")

    def native(self, x: Value, low: Value, high: Value) -> Value:
        return smaller(larger(x, low), high)

    def reference(self, x: np.ndarray, low: np.ndarray, high: np.ndarray) -> Any:
        return np.minimum(np.maximum(x, low), high)

    def vjp_x(self, grad: Tensor, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return choose((x >= low) & (x <= high), grad, 0)


class ShareIfLess(Pointwise):
    """`x` where `a < b`, half of it at a tie, and otherwise 0: every derivative of `minimum` and `maximum`."""

    operand_names = ("x", "a", "b")
    linear_in = (("x",),)

    def native(self, x: Value, a: Value, b: Value) -> Value:
        return kl.select(a > b, 0, kl.select(a == b, x * 0.5, x))

    def reference(self, x: np.ndarray, a: np.ndarray, b: np.ndarray) -> Any:
        return np.where(a > b, 0, np.where(a == b, x * 0.5, x))

    def vjp_x(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return share_if_less(grad, a, b)


add, subtract, multiply, divide, negate = Add(), Subtract(), Multiply(), Divide(), Negate()
conjugate, absolute, sign, floor, truncate, relu = Conjugate(), Abs(), Sign(), Floor(), Truncate(), Relu()
minimum, maximum, share_if_less = Minimum(), Maximum(), ShareIfLess()
ceil, nearest, clamp = Ceil(), Round(), Clamp()
