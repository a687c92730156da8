"""Orthogonal polynomials. As in PyTorch, they cannot be differentiated."""

from __future__ import annotations

from collections.abc import Callable

from fluvial.core.tensor import Tensor
from fluvial.ops.maths.arguments import operands
from fluvial.ops.special.forms import described
from fluvial.primitives.special import polynomials

__all__ = [
    "chebyshev_polynomial_t", "chebyshev_polynomial_u", "chebyshev_polynomial_v", "chebyshev_polynomial_w",
    "hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p",
    "shifted_chebyshev_polynomial_t", "shifted_chebyshev_polynomial_u", "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
]  # fmt: skip


def _family(name: str, primitive: polynomials.Polynomial, meaning: str, result: str) -> Callable[..., Tensor]:
    def evaluate(x: Tensor | float, n: Tensor | float) -> Tensor:
        return primitive(*operands(x, n))

    text = f"{meaning}. The degree `n` is truncated, and a negative one gives 0."
    return described(evaluate, name, text, "flow.tensor([3.0]), 2", result)


def _chebyshev(kind: str, result: str) -> Callable[..., Tensor]:
    meaning = f"Chebyshev's polynomial {kind.upper()}ₙ(x)"
    return _family(f"chebyshev_polynomial_{kind}", polynomials.chebyshev[kind], meaning, result)


def _shifted(kind: str, result: str) -> Callable[..., Tensor]:
    meaning = f"Chebyshev's polynomial {kind.upper()}ₙ(2x - 1)"
    return _family(f"shifted_chebyshev_polynomial_{kind}", polynomials.shifted_chebyshev[kind], meaning, result)


chebyshev_polynomial_t, shifted_chebyshev_polynomial_t = _chebyshev("t", "17."), _shifted("t", "49.")
chebyshev_polynomial_u, shifted_chebyshev_polynomial_u = _chebyshev("u", "35."), _shifted("u", "99.")
chebyshev_polynomial_v, shifted_chebyshev_polynomial_v = _chebyshev("v", "29."), _shifted("v", "89.")
chebyshev_polynomial_w, shifted_chebyshev_polynomial_w = _chebyshev("w", "41."), _shifted("w", "109.")
hermite_polynomial_h = _family("hermite_polynomial_h", polynomials.hermite_h, "Hermite's polynomial Hₙ(x)", "34.")
hermite_polynomial_he = _family("hermite_polynomial_he", polynomials.hermite_he, "Hermite's polynomial Heₙ(x)", "8.")
laguerre_polynomial_l = _family("laguerre_polynomial_l", polynomials.laguerre, "Laguerre's polynomial Lₙ(x)", "-0.5000")
legendre_polynomial_p = _family("legendre_polynomial_p", polynomials.legendre, "Legendre's polynomial Pₙ(x)", "13.")
