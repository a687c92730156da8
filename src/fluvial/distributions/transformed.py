"""Distributions of functions of other distributions' draws."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from fluvial.autograd.modes import no_grad
from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.combined import Independent
from fluvial.distributions.distribution import Distribution, Parameter, Shape
from fluvial.distributions.real_line import Normal
from fluvial.distributions.transforms import ComposeTransform, ExpTransform, StickBreakingTransform, Transform
from fluvial.distributions.utils import _sum_rightmost


class TransformedDistribution(Distribution):
    """The distribution of `base_distribution`'s draws after `transforms`, in that order.

    >>> doubled = TransformedDistribution(Normal(0.0, 1.0), flow.distributions.AffineTransform(0.0, 2.0))
    >>> doubled.log_prob(flow.tensor(1.0)) == Normal(0.0, 2.0).log_prob(flow.tensor(1.0))
    tensor(True)
    """

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not all(isinstance(transform, Transform) for transform in self.transforms):
            raise ValueError(
                f"TransformedDistribution: expected a Transform or a list of them, but got {transforms!r}."
            )
        base, whole = base_distribution, self._whole
        base_shape, event_dim = base._extended_shape(), max(len(base.event_shape), whole.domain.event_dim)
        if len(base_shape) < event_dim:
            raise ValueError(
                f"TransformedDistribution: events need {event_dim} dimensions, but draws are {list(base_shape)}."
            )
        # The transforms' parameters may enlarge the batch, and each member needs a draw of its own.
        shape = whole.forward_shape(base_shape)
        if (needed := whole.inverse_shape(shape)) != base_shape:
            base = base.expand(needed[: len(needed) - len(base.event_shape)])
        self.base_dist = Independent(base, extra) if (extra := event_dim - len(base.event_shape)) else base
        self.has_rsample = base.has_rsample
        split = len(shape) - (event_dim + whole.codomain.event_dim - whole.domain.event_dim)
        super().__init__(shape[:split], shape[split:], validate_args)

    @property
    def _whole(self) -> ComposeTransform:
        return ComposeTransform(self.transforms)

    def expand(self, batch_shape: Shape, _instance: Self | None = None) -> Self:
        new = super().expand(batch_shape, _instance)
        new.base_dist = self.base_dist.expand(batch_shape)
        return new

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        if not self.transforms:
            return self.base_dist.support
        support = self.transforms[-1].codomain
        extra = len(self.event_shape) - support.event_dim
        return constraints.independent(support, extra) if extra else support

    @no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._whole(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._whole(self.base_dist.rsample(sample_shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        event_dim, stretches = len(self.event_shape), []
        for transform in reversed(self.transforms):
            source = transform.inv(value)
            event_dim += transform.domain.event_dim - transform.codomain.event_dim
            stretch = transform.log_abs_det_jacobian(source, value)
            stretches.append(_sum_rightmost(stretch, event_dim - transform.domain.event_dim))
            value = source
        return self.base_dist.log_prob(value) - sum(stretches)

    def _cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(self._whole.inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._whole(self.base_dist.icdf(self._oriented(value)))

    def _oriented(self, share: Tensor) -> Tensor:
        """`share`, or its complement where the transforms reverse the order."""
        sign = self._whole.sign
        return share if isinstance(sign, int) and sign == 1 else sign * (share - 0.5) + 0.5


class LogNormal(TransformedDistribution):
    """The exponential of a draw from `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support = constraints.positive
    has_rsample = True
    base_dist: Normal

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of the normal distribution that is transformed."""
        return self.base_dist.loc

    @property
    def scale(self) -> Tensor:
        """The standard deviation of the normal distribution that is transformed."""
        return self.base_dist.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """A probability vector, made by stick-breaking from a normal vector that is one shorter."""

    arg_constraints = Normal.arg_constraints
    support = constraints.simplex
    has_rsample = True

    def __init__(self, loc: Parameter, scale: Parameter, validate_args: bool | None = None) -> None:
        normal = Normal(loc, scale, validate_args)
        super().__init__(normal.expand(normal.batch_shape or (1,)), StickBreakingTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of the normal distribution that is transformed."""
        return self.base_dist.base_dist.loc  # type: ignore[attr-defined]

    @property
    def scale(self) -> Tensor:
        """The standard deviation of the normal distribution that is transformed."""
        return self.base_dist.base_dist.scale  # type: ignore[attr-defined]
