"""The functions of the normal distribution, and of entropy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fluvial.core.primitive import Call
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.nest import Formula
from fluvial.ir.values import Value
from fluvial.kernels import maths, special_maths
from fluvial.primitives.creation import copy_of
from fluvial.primitives.logic import choose
from fluvial.primitives.loop import Body
from fluvial.primitives.special.base import RealFunction, RealPairFunction, from_scipy
from fluvial.primitives.transcendental import exp, log, log1p

_ERF_SLOPE = 2 / math.sqrt(math.pi)


class Erfc(RealFunction):
    native, reference = staticmethod(special_maths.erfc), staticmethod(from_scipy("erfc"))

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * (-_ERF_SLOPE * exp(-(x * x)))


class Erfcx(RealFunction):
    reference = staticmethod(from_scipy("erfcx"))

    def vjp_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        return grad * (2 * x * out - _ERF_SLOPE)


class Erfinv(RealFunction):
    native, reference = staticmethod(special_maths.erfinv), staticmethod(from_scipy("erfinv"))
    for_float64 = Formula("erfinv", None, from_scipy("erfinv"))

    def emit(self, call: Call, body: Body, *args: int) -> int:
        formula = self.for_float64 if call.result.dtype is dtypes.float64 else self.formula
        return body.apply(formula, self.converted(call, body, args), call.result.dtype)

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * (exp(out * out) / _ERF_SLOPE)


class LogNdtr(RealFunction):
    reference = staticmethod(from_scipy("log_ndtr"))

    def vjp_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        # Far to the left the two terms of the exponent cancel, which erfcx avoids. On the right that overflows.
        is_left = x < 0
        left, right = choose(is_left, x, 0), choose(is_left, 0, out + x * x / 2)
        return grad * (choose(is_left, 2 / erfcx(left * -math.sqrt(0.5)), exp(-right)) / math.sqrt(2 * math.pi))


class Ndtri(RealFunction):
    reference = staticmethod(from_scipy("ndtri"))

    def vjp_x(self, grad: Tensor, out: Tensor) -> Tensor:
        return grad * (exp(out * out / 2) * math.sqrt(2 * math.pi))


class Logit(RealFunction):
    def native(self, x: Value) -> Value:
        return maths.log(x / (1.0 - x))

    def reference(self, x: np.ndarray) -> Any:
        return np.log(x / (1 - x))

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * choose((x < 0) | (x > 1), math.nan, 1 / (x * (1 - x)))


class Entr(RealFunction):
    reference = staticmethod(from_scipy("entr"))

    def native(self, x: Value) -> Value:
        return kl.select(x < 0.0, -math.inf, kl.select(x == 0.0, 0.0, -x * maths.log(x)))

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * -(1 + log(x))


class Xlogy(RealPairFunction):
    """`a * logarithm(b)`, but 0 where `a` is, unless `b` is NaN."""

    logarithm: Any = log
    pole = 0

    def native(self, a: Value, b: Value) -> Value:
        return kl.select((a == 0.0) & (b == b), 0.0, a * self.logarithm.native(b))

    def reference(self, a: np.ndarray, b: np.ndarray) -> Any:
        return np.where((a == 0) & (b == b), 0, a * self.logarithm.reference(b))

    def vjp_a(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * self.logarithm(choose((a == 0) & (b <= self.pole), self.pole + 1, copy_of(b, grad.dtype)))

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * (a / (b - self.pole))


class Xlog1py(Xlogy):
    logarithm, pole = log1p, -1


erfc, erfcx, erfinv, log_ndtr, ndtri = Erfc(), Erfcx(), Erfinv(), LogNdtr(), Ndtri()
logit, entr, xlogy, xlog1py = Logit(), Entr(), Xlogy(), Xlog1py()
