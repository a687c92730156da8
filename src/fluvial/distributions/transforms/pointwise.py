"""Transforms of single numbers."""

from __future__ import annotations

import math

from fluvial.core.meta import Size, broadcast_shapes
from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.distribution import Distribution, Parameter, Shape
from fluvial.distributions.transforms.base import Transform
from fluvial.distributions.utils import _sum_rightmost, broadcast_all
from fluvial.nn.functional import logsigmoid, softplus
from fluvial.ops import finfo, full_like


def sigmoid_inside(x: Tensor) -> Tensor:
    """A sigmoid that rounds to neither 0 nor 1, and so can be inverted."""
    limits = finfo(x.dtype)
    return x.sigmoid().clamp(limits.tiny, 1 - limits.eps)


class ExpTransform(Transform):
    """`y = exp(x)`."""

    domain, codomain = constraints.real, constraints.positive
    bijective, sign = True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`y = 1 / (1 + exp(-x))`."""

    domain, codomain = constraints.real, constraints.unit_interval
    bijective, sign = True, 1

    def _call(self, x: Tensor) -> Tensor:
        return sigmoid_inside(x)

    def _inverse(self, y: Tensor) -> Tensor:
        limits = finfo(y.dtype)
        return y.clamp(limits.tiny, 1 - limits.eps).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class SoftplusTransform(Transform):
    """`y = log(1 + exp(x))`."""

    domain, codomain = constraints.real, constraints.positive
    bijective, sign = True, 1

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(Transform):
    """`y = tanh(x)`. It rounds to ±1 early, so pass `cache_size=1` to invert its own results."""

    domain, codomain = constraints.real, constraints.interval(-1.0, 1.0)
    bijective, sign = True, 1

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(2 * x) + logsigmoid(-2 * x) + math.log(4)


class AbsTransform(Transform):
    """`y = |x|`."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class PowerTransform(Transform):
    """`y = x ** exponent`."""

    domain, codomain = constraints.positive, constraints.positive
    bijective = True

    def __init__(self, exponent: Parameter, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Tensor:
        return self.exponent.sign()

    def forward_shape(self, shape: Shape) -> Size:
        return Size(broadcast_shapes(tuple(shape), self.exponent.shape))

    inverse_shape = forward_shape

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class AffineTransform(Transform):
    """`y = loc + scale * x`, for events of `event_dim` dimensions.

    >>> AffineTransform(1.0, 2.0).inv(flow.tensor(7.0))
    tensor(3.)
    """

    bijective = True

    def __init__(self, loc: Parameter, scale: Parameter, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = (
            constraints.independent(constraints.real, event_dim) if event_dim else constraints.real
        )

    @property
    def sign(self) -> Tensor | int:
        return self.scale.sign() if isinstance(self.scale, Tensor) else int(self.scale > 0) - int(self.scale < 0)

    def forward_shape(self, shape: Shape) -> Size:
        return Size(broadcast_shapes(tuple(shape), *(getattr(x, "shape", ()) for x in (self.loc, self.scale))))

    inverse_shape = forward_shape

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        scale = self.scale if isinstance(self.scale, Tensor) else full_like(y, self.scale)
        stretch = scale.abs().log().expand(broadcast_shapes(scale.shape, x.shape))
        return _sum_rightmost(stretch, self.event_dim)


class CumulativeDistributionTransform(Transform):
    """`y = distribution.cdf(x)`, as for copulas."""

    bijective, sign = True, 1

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain, self.codomain = distribution, distribution.support, constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)
