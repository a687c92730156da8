"""Bessel's and Airy's functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fluvial.core.tensor import Tensor
from fluvial.primitives.arithmetic import sign
from fluvial.primitives.special.base import RealFunction, from_scipy


class BesselI(RealFunction):
    """The modified function of the first kind, perhaps times `exp(-|x|)`. Its derivative is its neighbours' mean."""

    def __init__(self, order: int, is_scaled: bool) -> None:
        self.order, self.is_scaled = order, is_scaled
        super().__init__()

    def reference(self, x: np.ndarray) -> Any:
        suffix = "e" if self.is_scaled else ""
        return from_scipy(f"i{self.order}{suffix}")(x) if self.order < 2 else from_scipy(f"iv{suffix}")(self.order, x)

    def vjp_x(self, grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
        below, above = (bessel_i(abs(self.order + step), self.is_scaled) for step in (-1, 1))
        slope = above(x) if below is above else below(x) / 2 + above(x) / 2
        return grad * (slope - sign(x) * out if self.is_scaled else slope)


class Tabulated(RealFunction):
    """A function that, as in PyTorch, is a constant to the tape."""

    def __init__(self, reference: Callable[..., Any]) -> None:
        self.reference = reference
        super().__init__()


def _airy_ai(x: np.ndarray) -> Any:
    # Far to the right SciPy gives up, long after the function has underflowed.
    return np.where((x > 200) & np.isfinite(x), 0, from_scipy("airy")(x)[0])


def _spherical_j0(x: np.ndarray) -> Any:
    return np.where(x == 0, 1, np.where(np.isinf(x), 0, np.sin(x) / x))


bessel_i = functools.cache(BesselI)
j0, j1, y0, y1 = (Tabulated(from_scipy(name)) for name in ("j0", "j1", "y0", "y1"))
i0, i1, k0, k1, k0e, k1e = (Tabulated(from_scipy(name)) for name in ("i0", "i1", "k0", "k1", "k0e", "k1e"))
airy_ai, spherical_j0 = Tabulated(_airy_ai), Tabulated(_spherical_j0)
