"""Continuous stand-ins for discrete draws, which have gradients. They become discrete as the temperature nears 0."""

from __future__ import annotations

import math

from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.categories import ByCategories
from fluvial.distributions.counts import Bernoulli, ByProbsOrLogits
from fluvial.distributions.distribution import Parameter, Shape
from fluvial.distributions.transformed import TransformedDistribution
from fluvial.distributions.transforms import ExpTransform, SigmoidTransform
from fluvial.nn.functional import logsigmoid


def _log(temperature: Parameter) -> Parameter:
    return temperature.log() if isinstance(temperature, Tensor) else math.log(temperature)


class LogitRelaxedBernoulli(ByProbsOrLogits):
    """The log-odds of a `RelaxedBernoulli` draw."""

    arg_constraints = Bernoulli.arg_constraints
    support = constraints.real
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._set_parameters(validate_args, **self._one_of(probs=probs, logits=logits))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self._uniform(self.logits, sample_shape).logit().to(self.logits.dtype)
        return (self.logits + noise) / self.temperature

    def _log_prob(self, value: Tensor) -> Tensor:
        noise = value * self.temperature - self.logits
        return logsigmoid(noise) + logsigmoid(-noise) + _log(self.temperature)


class ExpRelaxedCategorical(ByCategories):
    """The logarithm of a `RelaxedOneHotCategorical` draw."""

    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = -(-self._uniform(self.logits, sample_shape).log()).log().to(self.logits.dtype)
        return ((self.logits + noise) / self.temperature).log_softmax(-1)

    def _log_prob(self, value: Tensor) -> Tensor:
        scores, count = self.logits - value * self.temperature, self._num_events
        return scores.log_softmax(-1).sum(-1) + math.lgamma(count) + (count - 1) * _log(self.temperature)


class _Relaxed(TransformedDistribution):
    has_rsample = True
    base_dist: LogitRelaxedBernoulli | ExpRelaxedCategorical

    @property
    def temperature(self) -> Parameter:
        """The lower it is, the closer the draws are to discrete ones."""
        return self.base_dist.temperature

    @property
    def probs(self) -> Tensor:
        """The probabilities of the discrete distribution that this one relaxes."""
        return self.base_dist.probs

    @property
    def logits(self) -> Tensor:
        """The logits of the discrete distribution that this one relaxes."""
        return self.base_dist.logits


class RelaxedBernoulli(_Relaxed):
    """A number in (0, 1) that is above 0.5 with the probability `probs`."""

    support = constraints.unit_interval

    def __init__(
        self,
        temperature: Parameter,
        probs: Parameter | None = None,
        logits: Parameter | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = LogitRelaxedBernoulli(temperature, probs, logits, validate_args)
        super().__init__(base, SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """The Gumbel softmax: a probability vector whose largest element is at a `Categorical` draw."""

    support = constraints.simplex

    def __init__(
        self,
        temperature: Parameter,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        base = ExpRelaxedCategorical(temperature, probs, logits, validate_args)
        super().__init__(base, ExpTransform(), validate_args)
