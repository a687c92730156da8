"""Distributions made of other distributions."""

from __future__ import annotations

from typing import Self

from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.categories import Categorical
from fluvial.distributions.distribution import Distribution, Shape
from fluvial.distributions.utils import _sum_rightmost


class Independent(Distribution):
    """Treats the last `reinterpreted_batch_ndims` dimensions of a batch as one event.

    >>> Independent(flow.distributions.Normal(flow.zeros(4, 3), 1.0), 1).entropy().shape
    fluvial.Size([4])
    """

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch, count = base_distribution.batch_shape, reinterpreted_batch_ndims
        if not 0 <= count <= len(batch):
            raise ValueError(f"Independent: cannot reinterpret {count} dimensions of the batch_shape {list(batch)}.")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, count
        self.has_rsample = base_distribution.has_rsample
        self.has_enumerate_support = base_distribution.has_enumerate_support and not count
        split = len(batch) - count
        super().__init__(batch[:split], (*batch[split:], *base_distribution.event_shape), validate_args)

    def expand(self, batch_shape: Shape, _instance: Self | None = None) -> Self:
        new = super().expand(batch_shape, _instance)
        new.base_dist = self.base_dist.expand((*batch_shape, *self.event_shape[: self.reinterpreted_batch_ndims]))
        return new

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        base, count = self.base_dist.support, self.reinterpreted_batch_ndims
        return constraints.independent(base, count) if count and base is not None else base

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class MixtureSameFamily(Distribution):
    """A draw from the component that a `Categorical` picks. The components are the last dimension of their batch.

    >>> components = flow.distributions.Normal(flow.tensor([0.0, 4.0]), 1.0)
    >>> MixtureSameFamily(Categorical(flow.tensor([0.75, 0.25])), components).mean
    tensor(1.)
    """

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        weights, components = mixture_distribution, component_distribution
        if not isinstance(weights, Categorical) or not isinstance(components, Distribution):
            raise ValueError(
                f"MixtureSameFamily: expected a Categorical and a distribution, not {weights} and {components}."
            )
        ours, theirs = weights.param_shape, components.batch_shape
        if ours[-1:] != theirs[-1:] or any(a != b and 1 not in (a, b) for a, b in zip(ours[::-1], theirs[::-1])):
            raise ValueError(
                f"MixtureSameFamily: weights of shape {list(ours)} do not fit components of batch_shape {list(theirs)}."
            )
        self.mixture_distribution, self.component_distribution = weights, components
        super().__init__(broadcast_shapes(ours, theirs)[:-1], components.event_shape, validate_args)

    def expand(self, batch_shape: Shape, _instance: Self | None = None) -> Self:
        new, components = super().expand(batch_shape, _instance), self.component_distribution
        new.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        new.component_distribution = components.expand((*batch_shape, components.batch_shape[-1]))
        return new

    @constraints.dependent_property
    def support(self) -> constraints.Constraint | None:
        base = self.component_distribution.support
        return base and constraints.MixtureSameFamilyConstraint(base)

    @property
    def _dim(self) -> int:
        """Where the components lie, in their draws and moments."""
        return -1 - len(self.event_shape)

    def _before_events(self, x: Tensor) -> Tensor:
        return x.reshape((*x.shape, *[1] * len(self.event_shape)))

    def _average(self, x: Tensor) -> Tensor:
        return (self._before_events(self.mixture_distribution.probs) * x).sum(self._dim)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._average(components.variance + (components.mean - self.mean.unsqueeze(self._dim)).square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        is_whole = self.component_distribution.batch_shape[:-1] == self.batch_shape
        components = self.component_distribution if is_whole else self.expand(self.batch_shape).component_distribution
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape).unsqueeze(-1)
        index = self._before_events(chosen).expand((*chosen.shape, *self.event_shape))
        return components.sample(sample_shape).gather(self._dim, index).squeeze(self._dim)

    def _log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(value.unsqueeze(self._dim))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def _cdf(self, value: Tensor) -> Tensor:
        return (self.component_distribution.cdf(value.unsqueeze(self._dim)) * self.mixture_distribution.probs).sum(-1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(\n  {self.mixture_distribution},\n  {self.component_distribution})"
