"""The gamma function's logarithm with its derivatives, the incomplete gamma functions, and zeta."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import Kind
from fluvial.kernels import special_maths
from fluvial.primitives.creation import copy_of
from fluvial.primitives.pointwise import Binary
from fluvial.primitives.special.base import RealFunction, RealPairFunction, from_scipy, no_closed_form
from fluvial.primitives.special.probability import xlogy
from fluvial.primitives.transcendental import exp

_gamma, _gammaln, _psi, _zeta = map(from_scipy, ("gamma", "gammaln", "psi", "zeta"))


def _hurwitz_zeta(s: Any, q: Any) -> Any:
    """Σ (q + k)⁻ˢ. SciPy takes a step for each negative term, so those are summed here as a difference of tails."""
    q = np.where(q == math.inf, math.nan, q).astype(np.float64)  # as in PyTorch
    is_reflected = (q < 0) & (q != np.floor(q)) & (s == np.floor(s)) & (s > 1)
    if not is_reflected.any():
        return _zeta(s, q)
    fraction = np.where(is_reflected, q - np.floor(q), q)
    negative_terms = _zeta(s, np.where(is_reflected, 1 - fraction, 1)) - _zeta(s, np.where(is_reflected, 1 - q, 1))
    return _zeta(s, fraction) + np.where(is_reflected, np.where(s % 2, -1, 1) * negative_terms, 0)


class Lgamma(RealFunction):
    native = staticmethod(special_maths.lgamma)

    def reference(self, x: np.ndarray) -> Any:
        return np.where(np.isinf(x), math.inf, _gammaln(x))

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * digamma(x)


class Polygamma(RealFunction):
    """A derivative of the digamma function."""

    def __init__(self, order: int) -> None:
        self.order = order
        self.native = {0: special_maths.digamma, 1: special_maths.trigamma}.get(order)
        super().__init__()

    def reference(self, x: np.ndarray) -> Any:
        if not self.order:
            return _psi(x)
        return (1 if self.order % 2 else -1) * _gamma(self.order + 1) * _hurwitz_zeta(self.order + 1.0, x)

    def vjp_x(self, grad: Tensor, x: Tensor) -> Tensor:
        return grad * polygamma_of_order(self.order + 1)(x)


class Zeta(RealPairFunction):
    reference = staticmethod(_hurwitz_zeta)

    def vjp_a(self, grad: Tensor) -> Tensor:
        raise no_closed_form("zeta")

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return grad * (-a * zeta(a + 1, b))


class Igamma(Binary):
    accepts = (Kind.FLOAT,)
    reference = staticmethod(from_scipy("gammainc"))

    def vjp_a(self, grad: Tensor) -> Tensor:
        raise no_closed_form(self.name.lower())

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        a = copy_of(a, grad.dtype)
        return grad * exp(xlogy(a - 1, b) - b - lgamma(a))


class Igammac(Igamma):
    reference = staticmethod(from_scipy("gammaincc"))

    def vjp_b(self, grad: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return -super().vjp_b(grad, a, b)


polygamma_of_order = functools.cache(Polygamma)
lgamma, digamma, zeta, igamma, igammac = Lgamma(), polygamma_of_order(0), Zeta(), Igamma(), Igammac()
