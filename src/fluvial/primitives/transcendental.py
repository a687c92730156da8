"""Pointwise powers, exponentials and logarithms, and the sine and cosine."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fluvial.core.primitive import Call
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import Kind
from fluvial.ir.nest import Formula
from fluvial.kernels import derived_maths, maths
from fluvial.primitives.creation import copy_of
from fluvial.primitives.logic import choose
from fluvial.primitives.loop import Body
from fluvial.primitives.pointwise import NUMERIC, REAL, Binary, Unary


class FloatFunction(Unary):
    promotes_to_float = True


class Sqrt(FloatFunction):
    native, reference = staticmethod(kl.sqrt), np.sqrt

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad / (2 * out)


class Rsqrt(FloatFunction):
    def native(self, x: kl.Value) -> kl.Value:
        return 1 / kl.sqrt(x)

    def reference(self, x: np.ndarray) -> Any:
        return 1 / np.sqrt(x)

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * (-0.5 * out * out * out)


class HalfPower(Sqrt):
    """`x ** 0.5`. As for other powers, the tape keeps `x`, so the result may be changed in place."""

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return super().vjp_x(grad, sqrt(x))


class NegativeHalfPower(Rsqrt):
    """`x ** -0.5`, likewise."""

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return super().vjp_x(grad, rsqrt(x))


class Exp(FloatFunction):
    native, reference = staticmethod(maths.exp), np.exp

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * out


class Expm1(FloatFunction):
    native, reference = staticmethod(maths.expm1), np.expm1

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * (out + 1)


class Log(FloatFunction):
    native, reference = staticmethod(maths.log), np.log

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad / x


class Log1p(FloatFunction):
    native, reference = staticmethod(maths.log1p), np.log1p

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad / (x + 1)


class Exp2(FloatFunction):
    native, reference = staticmethod(derived_maths.exp2), np.exp2

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * (out * math.log(2))


class Log2(FloatFunction):
    native, reference = staticmethod(derived_maths.log2), np.log2

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad / (x * math.log(2))


class Log10(FloatFunction):
    native, reference = staticmethod(derived_maths.log10), np.log10

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad / x * math.log10(math.e)


class LogAddExp(Binary):
    accepts = Kind.FLOAT, Kind.COMPLEX
    native = staticmethod(derived_maths.logaddexp)

    def reference(self, a: np.ndarray, b: np.ndarray) -> Any:
        if a.dtype.kind != "c":
            return np.logaddexp(a, b)
        low, high = np.where(a.real < b.real, a, b), np.where(a.real < b.real, b, a)
        at_infinity = np.where(low.real < 0, high, np.log(np.exp(a) + np.exp(b)))
        return np.where(np.isinf(low.real), at_infinity, high + np.log1p(np.exp(low - high)))

    def vjp_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * _share(a, b)

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * _share(b, a)


class LogAddExp2(Binary):
    accepts = (Kind.FLOAT,)
    native, reference = staticmethod(derived_maths.logaddexp2), np.logaddexp2

    def vjp_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * _share(a * math.log(2), b * math.log(2))

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self.vjp_a(grad, b, a)


def _share(a: Tensor, b: Tensor) -> Tensor:
    """exp(a) / (exp(a) + exp(b)). Equal infinities share equally, as other ties do."""
    return sigmoid(choose((a == b) & (abs(a) == math.inf), 0, a - b))


class Tanh(FloatFunction):
    native, reference = staticmethod(maths.tanh), np.tanh

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * (1 - out * out)


class Sigmoid(FloatFunction):
    native = staticmethod(maths.sigmoid)

    def reference(self, x: np.ndarray) -> Any:
        return 1 / (1 + np.exp(-x))

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * ((1 - out) * out)


class Silu(Unary):
    def native(self, x: kl.Value) -> kl.Value:
        return x * maths.sigmoid(x)

    def reference(self, x: np.ndarray) -> Any:
        return x * sigmoid.reference(x)

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        wide = x.to(dtypes.widened(x.dtype))
        gate = sigmoid(wide)
        return (grad * (gate + wide * ((1 - gate) * gate))).to(x.dtype)


class Erf(FloatFunction):
    accepts = REAL
    native = staticmethod(maths.erf)

    def reference(self, x: np.ndarray) -> Any:
        from scipy.special import erf

        return erf(x)

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * (2 / math.sqrt(math.pi) * exp(-(x * x)))


class Sin(FloatFunction):
    native, reference = staticmethod(maths.sin), np.sin

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * cos(x)


class Cos(FloatFunction):
    native, reference = staticmethod(maths.cos), np.cos

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * -sin(x)


def _integer_power(a: np.ndarray, b: np.ndarray) -> Any:
    # NumPy refuses negative exponents. The true result truncates to 0 unless the base is 1 or -1.
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.where(np.abs(a) == 1, np.power(a, b & 1), 0))


class Power(Binary):
    accepts = NUMERIC
    native, reference = staticmethod(maths.pow), np.power
    for_integers = Formula("integer_power", None, _integer_power)

    def emit(self, call: Call, body: Body, *args: int) -> int:
        dtype = call.result.dtype
        formula = self.formula if dtype.is_floating_point or dtype.is_complex else self.for_integers
        return body.apply(formula, self.converted(call, body, args), dtype)

    def vjp_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        # a ** 0 is constant in the base, so a ** -1 must bring no infinity. Only the derivative by b needs it.
        is_constant = b == 0 if b._meta.is_number else (a == 0) & (b == 0)
        return grad * (b * power(choose(is_constant, 1, a), b - 1))

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor, out: Tensor) -> Tensor:
        is_flat = (a == 0) & (b == abs(b))
        return grad * (out * log(choose(is_flat, 1, copy_of(a, out.dtype))))


sqrt, rsqrt, exp, expm1, log, log1p = Sqrt(), Rsqrt(), Exp(), Expm1(), Log(), Log1p()
exp2, log2, log10, logaddexp, logaddexp2 = Exp2(), Log2(), Log10(), LogAddExp(), LogAddExp2()
tanh, sigmoid, erf, sin, cos, power = Tanh(), Sigmoid(), Erf(), Sin(), Cos(), Power()
half_power, negative_half_power, silu = HalfPower(), NegativeHalfPower(), Silu()
