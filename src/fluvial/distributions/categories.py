"""Distributions over the categories that lie along the last dimension of their parameter."""

from __future__ import annotations

import math

from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.counts import Binomial, ByProbsOrLogits, weighted
from fluvial.distributions.distribution import Shape
from fluvial.ops import arange, eye, full_like, multinomial, ones_like


class ByCategories(ByProbsOrLogits):
    """Normalizes `probs` or `logits`."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _draws_vectors = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        ((name, given),) = self._one_of(probs=probs, logits=logits).items()
        self._require_dimensions(1, **{name: given})
        setattr(self, name, given.log_softmax(-1) if probs is None else given / given.sum(-1, keepdim=True))
        super().__init__(given.shape[:-1], given.shape[-1:] if self._draws_vectors else (), validate_args)

    @property
    def _num_events(self) -> int:
        return self.param_shape[-1]

    def _indices(self, sample_shape: Shape) -> Tensor:
        shape = (*self._sample_sizes(sample_shape), *self.batch_shape)
        rows = self.probs.detach().reshape(math.prod(self.batch_shape), self._num_events)
        count = math.prod(sample_shape)
        return multinomial(rows, count or 1, replacement=True).T[:count].reshape(shape)

    def _one_hot(self, indices: Tensor) -> Tensor:
        zeros = self._given.new_zeros((*indices.shape, self._num_events))
        return zeros.scatter(-1, indices.unsqueeze(-1), 1)

    def _entropy_of_one(self) -> Tensor:
        # Masking by the logits alone keeps the gradients of masked categories finite too.
        return -(self.probs * self.logits.masked_fill(self.logits.isinf(), 0)).sum(-1)


class Categorical(ByCategories):
    """The index of a category. `probs` are weights, and `logits` their logarithms: neither need be normalized.

    >>> Categorical(flow.tensor([1.0, 3.0])).log_prob(flow.tensor(1)).exp()
    tensor(0.7500)
    """

    has_enumerate_support = True
    _draws_vectors = False

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return full_like(self._given[..., 0], math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._indices(sample_shape)

    def _log_prob(self, value: Tensor) -> Tensor:
        shape = broadcast_shapes(value.shape, self.batch_shape)
        return self.logits.expand(*shape, -1).gather(-1, value.long().expand(shape).unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def _values(self) -> Tensor:
        return arange(self._num_events, device=self._given.device)


class OneHotCategorical(ByCategories):
    """`Categorical`, whose draws are vectors with a 1 at the index."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self.probs.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._indices(sample_shape))

    def _log_prob(self, value: Tensor) -> Tensor:
        return weighted(value.detach(), self.logits).sum(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def _values(self) -> Tensor:
        return eye(self._num_events, dtype=self._given.dtype, device=self._given.device)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical`, whose `rsample` passes its gradient to `probs` unchanged."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(ByCategories):
    """How often each category comes up in `total_count` draws. `log_prob` accepts any total up to that."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"Multinomial: `total_count` must be one integer, but got {total_count!r}.")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        indices = self._indices((self.total_count, *sample_shape)).movedim(0, -1)
        counts = indices.new_zeros(self._extended_shape(sample_shape)).scatter_add(-1, indices, ones_like(indices))
        return counts.to(self._given.dtype)

    def _log_prob(self, value: Tensor) -> Tensor:
        value = value.to(self._given.dtype)
        orders = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return orders + weighted(value, self.logits).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(expand=False)
        mean_log_orders = math.lgamma(self.total_count + 1) - (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum(
            (0, -1)
        )
        return self.total_count * self._entropy_of_one() - mean_log_orders
