"""Orthogonal polynomials, of a degree that may differ from element to element. As in PyTorch, the tape skips them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.primitives.special.base import RealPairFunction

_MOST_STEPS = 20_000


class Polynomial(RealPairFunction):
    """A family that starts with 1 and `first(x)`. `step(x, k, p, q)` makes degree k + 1 from degrees k - 1 and k."""

    def __init__(self, first: Callable[..., Any], step: Callable[..., Any]) -> None:
        self.first, self.step = first, step
        super().__init__()

    def closed_form(self, x: np.ndarray, degree: np.ndarray) -> tuple[Any, Any]:
        """Where the recurrence can be spared, and the values there."""
        return False, 0

    def reference(self, x: np.ndarray, n: np.ndarray) -> Any:
        shape, x, degree = x.shape, x.ravel(), np.trunc(n.ravel())
        has_degree = (degree >= 0) & (degree < 2.0**63)
        is_known, known = self.closed_form(x.astype(np.float64), degree.astype(np.float64))
        result = np.where(has_degree, np.where(is_known, known, 1), 0).astype(x.dtype)
        places = np.flatnonzero(has_degree & (degree > 0) & np.logical_not(is_known))
        previous, current = np.ones(places.size, x.dtype), self.first(x[places])
        for k in range(1, _MOST_STEPS + 1):
            result[places] = current
            goes_on = (degree[places] > k) & ~np.isnan(current)
            places, previous, current = places[goes_on], previous[goes_on], current[goes_on]
            if not places.size:
                return result.reshape(shape)
            previous, current = current, self.step(x[places], k, previous, current)
        raise error(RuntimeError, f"a degree of {degree[places[0]]:g} is too high. The limit is {_MOST_STEPS}.")


class Chebyshev(Polynomial):
    """Between -1 and 1 it is `wave(n, acos x)`, and at those two `ends(n)`. A shifted one takes 2x - 1 for x."""

    def __init__(
        self, first: Callable[..., Any], wave: Callable[..., Any], ends: Callable[..., Any], is_shifted: bool
    ) -> None:
        self.wave, self.ends, self.is_shifted = wave, ends, is_shifted
        super().__init__(first, lambda x, k, p, q: 2 * x * q - p)

    def closed_form(self, x: np.ndarray, degree: np.ndarray) -> tuple[Any, Any]:
        left, right = self.ends(degree)
        values = np.where(x == 1, right, np.where(x == -1, (-1) ** degree * left, self.wave(degree, np.arccos(x))))
        return (abs(x) <= 1) & (degree > 8), values  # low degrees are exact more often by the recurrence

    def reference(self, x: np.ndarray, n: np.ndarray) -> Any:
        return super().reference(np.asarray(2 * x - 1) if self.is_shifted else x, n)


class Legendre(Polynomial):
    def closed_form(self, x: np.ndarray, degree: np.ndarray) -> tuple[Any, Any]:
        return abs(x) == 1, x**degree


class Laguerre(Polynomial):
    def closed_form(self, x: np.ndarray, degree: np.ndarray) -> tuple[Any, Any]:
        return x == 0, 1


_CHEBYSHEV_KINDS = {
    "t": (lambda x: x, lambda n, t: np.cos(n * t), lambda n: (1, 1)),
    "u": (lambda x: 2 * x, lambda n, t: np.sin((n + 1) * t) / np.sin(t), lambda n: (n + 1, n + 1)),
    "v": (lambda x: 2 * x - 1, lambda n, t: np.cos((n + 0.5) * t) / np.cos(t / 2), lambda n: (2 * n + 1, 1)),
    "w": (lambda x: 2 * x + 1, lambda n, t: np.sin((n + 0.5) * t) / np.sin(t / 2), lambda n: (1, 2 * n + 1)),
}
chebyshev = {kind: Chebyshev(*facts, is_shifted=False) for kind, facts in _CHEBYSHEV_KINDS.items()}
shifted_chebyshev = {kind: Chebyshev(*facts, is_shifted=True) for kind, facts in _CHEBYSHEV_KINDS.items()}
hermite_h = Polynomial(lambda x: 2 * x, lambda x, k, p, q: 2 * x * q - 2 * k * p)
hermite_he = Polynomial(lambda x: x, lambda x, k, p, q: x * q - k * p)
laguerre = Laguerre(lambda x: 1 - x, lambda x, k, p, q: ((2 * k + (1 - x)) * q - k * p) / (k + 1))
legendre = Legendre(lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1))
