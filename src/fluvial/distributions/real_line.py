"""Distributions that a location and a scale place on the real line."""

from __future__ import annotations

import math

from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.distribution import Distribution, ExponentialFamily, Parameter, Shape
from fluvial.distributions.utils import euler_constant
from fluvial.ops import full_like, randn_like
from fluvial.ops.sampling import log_standard_gamma

HALF_LOG_TAU = math.log(math.tau) / 2


class ByInversion(Distribution):
    """Draws are the quantiles of uniform numbers."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        like = getattr(self, next(iter(self.arg_constraints)))
        drawn = self.icdf(self._uniform(like, sample_shape))
        return drawn.to(like.dtype) if like.is_floating_point() else drawn


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


class Normal(ExponentialFamily):
    """The Gaussian with the mean `loc` and the standard deviation `scale`.

    >>> Normal(0.0, 1.0).log_prob(flow.tensor(0.0))
    tensor(-0.9189)
    """

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self.scale * randn_like(self._spread(self.scale, sample_shape)).contiguous()

    def _log_prob(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return -z * z / 2 - self.scale.log() - HALF_LOG_TAU

    def _cdf(self, value: Tensor) -> Tensor:
        return ((self.loc - value) / (self.scale * math.sqrt(2))).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * math.sqrt(2) * (2 * value - 1).erfinv()

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + HALF_LOG_TAU)


class Laplace(ByInversion):
    """The density falls exponentially on both sides of `loc`."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def _log_prob(self, value: Tensor) -> Tensor:
        return -(value - self.loc).abs() / self.scale - (2 * self.scale).log()

    def _cdf(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        tail = z.where(z < 0, -z).exp() / 2
        return tail.where(z < 0, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        is_low = value < 0.5
        depth = (2 * value.where(is_low, 1 - value)).log()
        return self.loc + self.scale * depth.where(is_low, -depth)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(ByInversion):
    """The ratio of two normal draws. Its median is `loc`, and it has no mean."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return full_like(self.scale, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return full_like(self.scale, math.inf)

    def _log_prob(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return -(z * z).log1p() - (math.pi * self.scale).log()

    def _cdf(self, value: Tensor) -> Tensor:
        return ((value - self.loc) / self.scale).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Gumbel(ByInversion):
    """The limit of the largest of many draws with exponential tails."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc + euler_constant * self.scale

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def _log_prob(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return -z - (-z).exp() - self.scale.log()

    def _cdf(self, value: Tensor) -> Tensor:
        return (-((self.loc - value) / self.scale).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom: like a normal, with heavier tails."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True
    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(
        self, df: Parameter, loc: Parameter = 0.0, scale: Parameter = 1.0, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc.where(self.df > 1, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).where(self.df > 2, 1)
        return finite.where(self.df > 2, math.inf).where(self.df > 1, math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        half = self._spread(self.df / 2, sample_shape)
        widening = ((half.log() - log_standard_gamma(half)) / 2).exp().to(half.dtype)
        return self.loc + self.scale * randn_like(half) * widening

    def _log_prob(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z * z / self.df).log1p() - self._log_area()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) + self._log_area()

    def _log_area(self) -> Tensor:
        return self.scale.log() + self.df.log() / 2 + log_beta(self.df / 2, full_like(self.df, 0.5))


class Uniform(ByInversion):
    """All numbers in [low, high) are equally likely.

    >>> Uniform(1.0, 5.0).cdf(flow.tensor(2.0))
    tensor(0.2500)
    """

    low: Tensor
    high: Tensor

    def __init__(self, low: Parameter, high: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        drawn = super().rsample(sample_shape)
        return drawn.where(drawn < self.high, self.low)  # it may have been rounded up, to where the density is 0

    def _log_prob(self, value: Tensor) -> Tensor:
        return (-self.entropy()).where((self.low <= value) & (value < self.high), -math.inf)

    def _cdf(self, value: Tensor) -> Tensor:
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()
