"""Distributions of positive numbers."""

from __future__ import annotations

import math

from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.distribution import Distribution, ExponentialFamily, Parameter, Shape
from fluvial.distributions.real_line import HALF_LOG_TAU, ByInversion, log_beta
from fluvial.distributions.utils import euler_constant
from fluvial.ops import finfo, full_like, randn_like, zeros_like
from fluvial.ops.sampling import log_standard_gamma


def _positive_exp(logarithm: Tensor, like: Tensor) -> Tensor:
    """A draw from its logarithm. It does not underflow to 0, where densities are infinite."""
    return logarithm.exp().to(like.dtype).clamp(min=finfo(like.dtype).tiny)


class Exponential(ByInversion, ExponentialFamily):
    """The wait for an event that comes at the rate `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def _log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * value

    def _cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(ExponentialFamily):
    """The wait for `concentration` events that come at the rate `rate`.

    >>> Gamma(3.0, 2.0).mean
    tensor(1.5000)
    """

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        standard = log_standard_gamma(self._spread(self.concentration, sample_shape))
        return _positive_exp(standard - self.rate.log(), self.mean)

    def _log_prob(self, value: Tensor) -> Tensor:
        k, rate = self.concentration, self.rate
        return k.xlogy(rate) + (k - 1).xlogy(value) - rate * value - k.lgamma()

    def _cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * value)

    def entropy(self) -> Tensor:
        k = self.concentration
        return k - self.rate.log() + k.lgamma() + (1 - k) * k.digamma()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal draws."""

    arg_constraints = {"df": constraints.positive}
    df: Tensor

    def __init__(self, df: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, df=df)

    @property
    def concentration(self) -> Tensor:  # type: ignore[override]
        """Half of `df`."""
        return self.df / 2

    @property
    def rate(self) -> Tensor:  # type: ignore[override]
        """One half."""
        return full_like(self.concentration, 0.5)


class InverseGamma(Distribution):
    """The reciprocal of a `Gamma` draw."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Parameter, rate: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, concentration=concentration, rate=rate)

    @property
    def mean(self) -> Tensor:
        return (self.rate / (self.concentration - 1)).where(self.concentration > 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return (self.mean.square() / (self.concentration - 2)).where(self.concentration > 2, math.inf)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return Gamma(self.concentration, self.rate, validate_args=False).rsample(sample_shape).reciprocal()

    def _log_prob(self, value: Tensor) -> Tensor:
        k, rate = self.concentration, self.rate
        return k * rate.log() - (k + 1) * value.log() - rate / value - k.lgamma()

    def _cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igammac(self.rate / value)

    def entropy(self) -> Tensor:
        k = self.concentration
        return k + self.rate.log() + k.lgamma() - (1 + k) * k.digamma()


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two `Chi2` draws, each over its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Parameter, df2: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        return self.df2 / (self.df2 - 2).where(self.df2 > 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return ((self.df1 - 2) / self.df1 * self.df2 / (self.df2 + 2)).where(self.df1 > 2, math.nan)

    @property
    def variance(self) -> Tensor:
        return (
            2
            * self.mean.square()
            * (self.df1 + self.df2 - 2)
            / (self.df1 * (self.df2 - 4).where(self.df2 > 4, math.nan))
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        above, below = (
            log_standard_gamma(self._spread(df / 2, sample_shape)) - df.log() for df in (self.df1, self.df2)
        )
        return _positive_exp(above - below, self.df1 / self.df2)

    def _log_prob(self, value: Tensor) -> Tensor:
        a, b, ratio = self.df1 / 2, self.df2 / 2, self.df1 / self.df2
        return a * ratio.log() + (a - 1) * value.log() - (a + b) * (ratio * value).log1p() - log_beta(a, b)


class HalfNormal(Distribution):
    """The size of a draw from `Normal(0, scale)`."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    scale: Tensor

    def __init__(self, scale: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.scale * randn_like(self._spread(self.scale, sample_shape)).abs()

    def _log_prob(self, value: Tensor) -> Tensor:
        return (-(value / self.scale).square() / 2 - (self.scale / 2).log() - HALF_LOG_TAU).where(value >= 0, -math.inf)

    def _cdf(self, value: Tensor) -> Tensor:
        return (value / (self.scale * math.sqrt(2))).erf()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * math.sqrt(2) * value.erfinv()

    def entropy(self) -> Tensor:
        return (self.scale / 2).log() + (0.5 + HALF_LOG_TAU)


class HalfCauchy(ByInversion):
    """The size of a draw from `Cauchy(0, scale)`."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale: Tensor

    def __init__(self, scale: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, scale=scale)

    @property
    def mean(self) -> Tensor:
        return full_like(self.scale, math.inf)

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def _log_prob(self, value: Tensor) -> Tensor:
        return (-(value / self.scale).square().log1p() - (math.pi / 2 * self.scale).log()).where(value >= 0, -math.inf)

    def _cdf(self, value: Tensor) -> Tensor:
        return (value / self.scale).atan() * (2 / math.pi)

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (math.pi / 2 * value).tan().abs()

    def entropy(self) -> Tensor:
        return (math.tau * self.scale).log()


class Weibull(ByInversion):
    """`scale` times the root of order `concentration` of an exponential draw."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    scale: Tensor
    concentration: Tensor

    def __init__(self, scale: Parameter, concentration: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, scale=scale, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration).clamp(min=0) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 + 2 / self.concentration).lgamma().exp() - self.mean.square()

    def _log_prob(self, value: Tensor) -> Tensor:
        k, z = self.concentration, value / self.scale
        return (k / self.scale).log() + (k - 1).xlogy(z) - z**k

    def _cdf(self, value: Tensor) -> Tensor:
        return -(-((value / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-value).log1p()) ** (1 / self.concentration)

    def entropy(self) -> Tensor:
        return euler_constant * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class Pareto(ByInversion):
    """A power law above `scale`, whose tail has the exponent `alpha`."""

    arg_constraints = {"scale": constraints.positive, "alpha": constraints.positive}
    scale: Tensor
    alpha: Tensor

    def __init__(self, scale: Parameter, alpha: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, scale=scale, alpha=alpha)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.alpha * self.scale / (self.alpha - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0))

    def _log_prob(self, value: Tensor) -> Tensor:
        return (self.alpha / value).log() + self.alpha * (self.scale / value).log()

    def _cdf(self, value: Tensor) -> Tensor:
        return 1 - (self.scale / value) ** self.alpha

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (1 - value) ** (-1 / self.alpha)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha
