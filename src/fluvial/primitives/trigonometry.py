"""Pointwise trigonometry beyond the sine and cosine: the tangent, inverse and hyperbolic functions, and `sinc`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import Kind
from fluvial.ir.values import Value
from fluvial.kernels import derived_maths
from fluvial.primitives.logic import choose
from fluvial.primitives.pointwise import Binary
from fluvial.primitives.transcendental import FloatFunction, rsqrt


class Tan(FloatFunction):
    native, reference = staticmethod(derived_maths.tan), np.tan

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * (1 + out * out)


class Asin(FloatFunction):
    native, reference = staticmethod(derived_maths.asin), np.arcsin

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * rsqrt(1 - x * x)


class Acos(FloatFunction):
    native, reference = staticmethod(derived_maths.acos), np.arccos

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * -rsqrt(1 - x * x)


class Atan(FloatFunction):
    native, reference = staticmethod(derived_maths.atan), np.arctan

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad / (1 + x * x)


class Sinh(FloatFunction):
    native, reference = staticmethod(derived_maths.sinh), np.sinh

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * cosh(x)


class Cosh(FloatFunction):
    native, reference = staticmethod(derived_maths.cosh), np.cosh

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * sinh(x)


class Asinh(FloatFunction):
    native, reference = staticmethod(derived_maths.asinh), np.arcsinh

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * rsqrt(1 + x * x)


class Acosh(FloatFunction):
    native, reference = staticmethod(derived_maths.acosh), np.arccosh

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        # Two roots, since one of the product is on the wrong branch left of the imaginary axis.
        return grad * (rsqrt(x - 1) * rsqrt(x + 1))


class Atanh(FloatFunction):
    native, reference = staticmethod(derived_maths.atanh), np.arctanh

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad / (1 - x * x)


def _nonzero(length: Tensor) -> Tensor:
    """A divisor that makes derivatives of every order 0 at the origin, where they have no limit."""
    return choose(length == 0, np.inf, length)


class Hypot(Binary):
    accepts = (Kind.FLOAT,)
    native, reference = staticmethod(derived_maths.hypot), np.hypot

    def vjp_a(self, grad: Tensor, a: Tensor, out: Tensor) -> Tensor:
        return grad * (a / _nonzero(out))

    def vjp_b(self, grad: Tensor, b: Tensor, out: Tensor) -> Tensor:
        return grad * (b / _nonzero(out))


class Atan2(Binary):
    accepts = (Kind.FLOAT,)
    promotes_to_float = True
    native, reference = staticmethod(derived_maths.atan2), np.arctan2

    def vjp_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * _over_squared_length(b, a)

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * -_over_squared_length(a, b)


def _over_squared_length(x: Tensor, y: Tensor) -> Tensor:
    length = _nonzero(hypot(x, y))
    return x / length / length


class Sinc(FloatFunction):
    """A derivative of `sinc`. Each order is a primitive, since a formula in ops would cancel near 0."""

    def __init__(self, order: int) -> None:
        self.order = order
        super().__init__()

    def native(self, x: Value) -> Value:
        return derived_maths.sinc(x, self.order)

    def reference(self, x: np.ndarray) -> Any:
        x = x.astype(np.promote_types(x.dtype, np.float64))
        return derived_maths.sinc_derivative(x, self.order, np.sin(np.pi * x), np.cos(np.pi * x), np.where)

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * _sinc_of_order(self.order + 1)(x)


_sinc_of_order = functools.cache(Sinc)
tan, asin, acos, atan, atan2, hypot, sinc = Tan(), Asin(), Acos(), Atan(), Atan2(), Hypot(), Sinc(0)
sinh, cosh, asinh, acosh, atanh = Sinh(), Cosh(), Asinh(), Acosh(), Atanh()
