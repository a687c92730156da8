"""Quantile functions. Of a uniform number, each gives a draw, with no loop of rejections to upset the random stream."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor
from fluvial.primitives.special.base import RealPairFunction, from_scipy

_gamma_quantile = from_scipy("gammaincinv")
_STEP = 1e-5


def _from_scipy_stats(name: str) -> Callable[..., Any]:
    def quantile(share: np.ndarray, *parameters: np.ndarray) -> Any:
        import scipy.stats

        return np.maximum(getattr(scipy.stats, name).ppf(share, *parameters), 0)  # a share of 0 gives -1

    return quantile


class PoissonQuantile(RealPairFunction):
    reference = staticmethod(_from_scipy_stats("poisson"))


class BinomialQuantile(RealPairFunction):
    operand_names = "share", "count", "probability"  # type: ignore[assignment]
    reference = staticmethod(_from_scipy_stats("binom"))


class GammaQuantile(RealPairFunction):
    operand_names = "shape", "share"
    reference = staticmethod(_gamma_quantile)

    def vjp_shape(self, grad: Tensor, shape: Tensor, share: Tensor) -> Tensor:
        return grad * gamma_quantile_slope(shape, share)


class GammaQuantileSlope(RealPairFunction):
    """By the shape. With no closed form, it is a central difference, which is good to about 8 digits."""

    operand_names = "shape", "share"

    @staticmethod
    def reference(shape: np.ndarray, share: np.ndarray) -> Any:
        above, below = (_gamma_quantile(shape * (1 + step), share) for step in (_STEP, -_STEP))
        return (above - below) / (2 * _STEP * shape)

    def vjp_shape(self, grad: Tensor) -> Tensor:
        raise error(NotImplementedError, "the second derivative of a gamma draw has no closed form.")


poisson_quantile, binomial_quantile = PoissonQuantile(), BinomialQuantile()
gamma_quantile, gamma_quantile_slope = GammaQuantile(), GammaQuantileSlope()
