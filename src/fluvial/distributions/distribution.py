"""What all distributions share. Expansion, validation and printing follow from `arg_constraints`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

from fluvial.autograd.modes import no_grad
from fluvial.core.device import META
from fluvial.core.errors import error
from fluvial.core.meta import Size, checked_sizes
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.distributions import constraints
from fluvial.distributions.utils import _sum_rightmost, broadcast_all, lazy_property
from fluvial.func import vjp
from fluvial.ir import dtypes
from fluvial.ops import broadcast_tensors, finfo, ones_like
from fluvial.ops.random import draw

Shape: TypeAlias = Sequence[int]
Parameter: TypeAlias = Tensor | float


class Distribution:
    """A batch of probability distributions. A draw has the shape `sample_shape + batch_shape + event_shape`.

    `support` is the constraint that its draws satisfy, and `arg_constraints` has one for each parameter.

    Unless `validate_args` is false, parameters and values that are out of range raise `ValueError`. That needs their
    values, so only shapes are checked on the meta device, under a transform such as `vmap`, and while compiling.

    >>> pair = flow.distributions.Normal(flow.tensor([0.0, 5.0]), 1.0)
    >>> pair.sample((3,)).shape, pair.expand((4, 2)).batch_shape
    (fluvial.Size([3, 2]), fluvial.Size([4, 2]))
    """

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}  # each parameter's name, with its constraint
    support: Any = None
    _validate_args = True

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            is_derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not is_derived and not constraints.is_dependent(constraint):
                self._check(f"`{name}`", getattr(self, name), constraint)

    def _set_parameters(self, validate_args: bool | None, **parameters: Parameter) -> None:
        """The constructor of a distribution of numbers, whose parameters broadcast to its batch."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    def _one_of(self, **alternatives: Any) -> dict[str, Any]:
        given = {name: value for name, value in alternatives.items() if value is not None}
        if len(given) != 1:
            raise error(ValueError, f"give exactly one of {list(alternatives)}, but got {list(given)}.")
        return given

    def _require_dimensions(self, least: int, **parameters: Any) -> None:
        for name, value in parameters.items():
            if not isinstance(value, Tensor) or value.ndim < least:
                got = list(value.shape) if isinstance(value, Tensor) else type(value).__name__
                raise error(ValueError, f"`{name}` needs {least} dimensions or more, but got {got}.")

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Set whether distributions check their parameters and values, unless they are told otherwise."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, but got {value!r}.")
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one of them."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value of a draw."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element of a draw."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of `variance`."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws, without gradients."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws that can be differentiated by the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """`sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, at `value`."""
        return self._log_prob(self._checked(value))

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of `value` or less."""
        return self._cdf(self._checked(value))

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The entropy of each distribution in the batch, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All the possible values, along a new first dimension. Unless `expand`, the batch's dimensions are 1."""
        values = self._values()
        values = values.reshape(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(-1, *self.batch_shape, *self.event_shape) if expand else values

    def expand(self, batch_shape: Shape, _instance: Self | None = None) -> Self:
        """The same distribution for a larger batch, which shares this one's parameters."""
        new = self._get_checked_instance(type(self), _instance)
        vars(new).update(vars(self) | vars(new), _batch_shape=Size(batch_shape))
        for name in self.arg_constraints:
            if isinstance(value := vars(self).get(name), Tensor):
                setattr(new, name, value.expand((*batch_shape, *value.shape[len(self.batch_shape) :])))
        return new

    def _get_checked_instance(self, cls: type, _instance: Self | None = None) -> Self:
        return object.__new__(type(self)) if _instance is None else _instance

    def _log_prob(self, value: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def _cdf(self, value: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _values(self) -> Tensor:
        raise self._lacks("enumerate_support")

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no `{name}`.")

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*self._sample_sizes(sample_shape), *self._batch_shape, *self._event_shape))

    def _sample_sizes(self, sample_shape: Shape) -> Shape:
        if isinstance(sample_shape, int):
            raise TypeError(f"{type(self).__name__}: sample_shape is a sequence of sizes. Pass ({sample_shape},).")
        return checked_sizes([tuple(sample_shape)])

    def _spread(self, parameter: Tensor, sample_shape: Shape) -> Tensor:
        """`parameter` in the shape of a draw."""
        return parameter.expand(self._extended_shape(sample_shape))

    def _uniform(self, like: Tensor, sample_shape: Shape) -> Tensor:
        """Numbers in (0, 1), in the shape of a draw. They are at least as wide as float32."""
        dtype = dtypes.float64 if like.dtype is dtypes.float64 else dtypes.float32
        drawn = draw(self._spread(like.detach(), sample_shape), None, dtype)
        return drawn.clamp(min=finfo(dtype).eps / 4).contiguous()

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _validate_sample(self, value: Tensor) -> None:
        name, batch, event = type(self).__name__, self._batch_shape, self._event_shape
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a tensor, but got {type(value).__name__}.")
        split = value.ndim - len(event)
        broadcasts = all(a == b or 1 in (a, b) for a, b in zip(reversed(value.shape[:split]), reversed(batch)))
        if split < 0 or value.shape[split:] != event or not broadcasts:
            raise ValueError(
                f"{name}: a value of shape {list(value.shape)} does not fit the batch_shape {list(batch)} and the"
                f" event_shape {list(event)}."
            )
        if self.support is not None and not constraints.is_dependent(self.support):
            self._check("the value", value, self.support)

    def _check(self, what: str, value: Tensor, constraint: constraints.Constraint) -> None:
        if state.recorder is not None or state.transforms or (isinstance(value, Tensor) and value.device is META):
            return
        if not constraint.check(value).all():
            raise error(ValueError, f"{what} must satisfy {constraint}, but is\n{value}")

    def __repr__(self) -> str:
        parameters = {name: value for name in self.arg_constraints if (value := vars(self).get(name)) is not None}
        shown = (
            f"{name}: {x if math.prod(getattr(x, 'shape', ())) == 1 else x.shape}" for name, x in parameters.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class ExponentialFamily(Distribution):
    """Distributions whose log-density is `natural_params · statistics(x) - log_normalizer + carrier(x)`.

    A subclass that states `_natural_params`, `_log_normalizer` and `_mean_carrier_measure` gets its entropy and its KL
    divergence from them, since the gradient of the log-normalizer is the mean of the statistics.
    """

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        raise self._lacks("closed form for this")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Tensor | float:
        raise self._lacks("entropy")

    def entropy(self) -> Tensor:
        return -self._mean_carrier_measure - self._mean_log_density(self)

    def _mean_log_density(self, other: ExponentialFamily) -> Tensor:
        """The mean over this distribution of `other`'s log-density, without the carrier."""
        normalizer, pull_back = vjp(self._log_normalizer, *broadcast_tensors(*self._natural_params))
        terms = zip(other._natural_params, pull_back(ones_like(normalizer)))
        products = sum(_sum_rightmost(weight * statistic, len(self.event_shape)) for weight, statistic in terms)
        return products - other._log_normalizer(*other._natural_params)
