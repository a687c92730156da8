"""Distributions of counts."""

from __future__ import annotations

import math

from fluvial.core.meta import Size
from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.distribution import Distribution, ExponentialFamily, Parameter, Shape
from fluvial.distributions.half_line import Gamma
from fluvial.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from fluvial.nn.functional import logsigmoid
from fluvial.ops import arange, binomial, poisson, zeros_like


def weighted(weight: Tensor, logarithm: Tensor) -> Tensor:
    """`weight * logarithm`, where an outcome that never happens adds nothing."""
    return weight * logarithm.masked_fill((weight == 0) & logarithm.isinf(), 0)


class ByProbsOrLogits(Distribution):
    """Takes either `probs` or `logits`, and derives the other when it is needed."""

    _is_binary = True

    @lazy_property
    def probs(self) -> Tensor:
        """The probabilities. They are worked out if `logits` were given."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds, or for categories the log-probabilities. They are worked out if `probs` were given."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and `logits`."""
        return self._given.shape

    @property
    def _given(self) -> Tensor:
        return self.probs if "probs" in vars(self) else self.logits

    def _log_sequence(self, successes: Tensor, failures: Tensor) -> Tensor:
        """The log-probability of one order of so many successes and failures."""
        return weighted(successes, logsigmoid(self.logits)) + weighted(failures, logsigmoid(-self.logits))


class Bernoulli(ByProbsOrLogits, ExponentialFamily):
    """1 with the probability `probs`, or the log-odds `logits`, and otherwise 0.

    >>> Bernoulli(logits=0.0).entropy()
    tensor(0.6931)
    """

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean
    has_enumerate_support = True

    def __init__(
        self, probs: Parameter | None = None, logits: Parameter | None = None, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, **self._one_of(probs=probs, logits=logits))

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).where(self.probs != 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._spread(self.probs.detach(), sample_shape).bernoulli()

    def _log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self.logits.dtype)
        return self._log_sequence(value, 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_sequence(self.probs, 1 - self.probs)

    def _values(self) -> Tensor:
        return arange(2, dtype=self._given.dtype, device=self._given.device)


class Geometric(ByProbsOrLogits):
    """The number of failures before the first success."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Parameter | None = None, logits: Parameter | None = None, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, **self._one_of(probs=probs, logits=logits))
        if self._validate_args and probs is not None:
            self._check("`probs`", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return zeros_like(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs.detach()
        return (self._uniform(probs, sample_shape).log() / (-probs).log1p()).floor().to(probs.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        return self.probs.log() + value * (-self.probs.masked_fill((value == 0) & (self.probs == 1), 0)).log1p()

    def entropy(self) -> Tensor:
        return -self._log_sequence(self.probs, 1 - self.probs) / self.probs


class _Trials(ByProbsOrLogits):
    total_count: Tensor

    def _set_trials(
        self, total_count: Parameter, probs: Parameter | None, logits: Parameter | None, validate_args: bool | None
    ) -> None:
        given = self._one_of(probs=probs, logits=logits)
        self._set_parameters(validate_args, **given, total_count=total_count)
        self.total_count = self.total_count.to(self._given.dtype)


class Binomial(_Trials):
    """The number of successes among `total_count` trials.

    >>> Binomial(2, 0.5).log_prob(flow.arange(3.0)).exp()
    tensor([0.2500, 0.5000, 0.2500])
    """

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Bernoulli.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Parameter = 1,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_trials(total_count, probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return binomial(self._spread(self.total_count, sample_shape), self.probs)

    def _log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - value
        orders = (self.total_count + 1).lgamma() - (value.to(failures.dtype) + 1).lgamma() - (failures + 1).lgamma()
        return orders + self._log_sequence(value, failures)

    def entropy(self) -> Tensor:
        log_probs = self._log_prob(self.enumerate_support(expand=False))
        return -weighted(log_probs.exp(), log_probs).sum(0)

    def _values(self) -> Tensor:
        count = int(self.total_count.max())
        if self.total_count.min() != count:
            raise NotImplementedError("Binomial: to list the support, `total_count` must be the same across the batch.")
        return arange(count + 1, dtype=self._given.dtype, device=self._given.device)


class NegativeBinomial(_Trials):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_trials(total_count, probs, logits, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        has_trials = self.total_count > 0
        rates = Gamma(self.total_count.where(has_trials, 1), (-self.logits).exp(), validate_args=False)
        return poisson(rates.sample(sample_shape) * has_trials)

    def _log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self.total_count.dtype)
        failures = self.total_count.where(self.total_count + value > 0, 1)  # no trials have one order, as one has
        orders = (failures + value).lgamma() - (value + 1).lgamma() - failures.lgamma()
        return orders + self._log_sequence(value, self.total_count)


class Poisson(ExponentialFamily):
    """The number of independent events, of which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Parameter, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return poisson(self._spread(self.rate, sample_shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self.rate.dtype)
        return value.xlogy(self.rate) - self.rate - (value + 1).lgamma()
