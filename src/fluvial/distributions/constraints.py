"""Sets of values, for parameters and supports. `check` tells which events lie in the set."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fluvial import linalg, ops
from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor

__all__ = [
    *("Constraint", "MixtureSameFamilyConstraint", "boolean", "cat", "corr_cholesky", "dependent"),
    *("dependent_property", "greater_than", "greater_than_eq", "half_open_interval", "independent"),
    *("integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky", "lower_triangular"),
    *("multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive", "positive_definite"),
    *("positive_integer", "positive_semidefinite", "real", "real_vector", "simplex", "square", "stack"),
    *("symmetric", "unit_interval"),
]

Bound: TypeAlias = Tensor | float


class Constraint:
    """A set of values. One value, or event, takes up the last `event_dim` dimensions.

    >>> simplex.check(flow.tensor([[0.5, 0.5], [0.5, 0.6]]))
    tensor([ True, False])
    """

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each event in `value` is in the set."""
        raise NotImplementedError(f"{type(self).__name__} has no `check` method. Define one.")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items() if name not in vars(Constraint))
        return f"{type(self).__name__.lstrip('_')}({fields})"


class _Dependent(Constraint):
    """A set that depends on other values, and so cannot be checked."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, *, is_discrete: bool | None = None, event_dim: int | None = None) -> _Dependent:
        return _Dependent(
            is_discrete=self.is_discrete if is_discrete is None else is_discrete,
            event_dim=self.event_dim if event_dim is None else event_dim,
        )

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("check: this constraint depends on other values. Ask a distribution, and not its class.")


class _DependentProperty(property, _Dependent):
    """A `property` that gives a constraint. On the class, it stands for a dependent one."""

    def __init__(self, fn: Callable[..., Any] | None = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, is_discrete=is_discrete, event_dim=event_dim)

    def __call__(self, fn: Callable[..., Any]) -> _DependentProperty:  # type: ignore[override]
        return _DependentProperty(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    """Whether the set depends on other values, as a uniform distribution's support does on its bounds."""
    return isinstance(constraint, _Dependent)


class _Real(Constraint):
    """Any number but NaN."""

    def check(self, value: Tensor) -> Tensor:
        return ~value.isnan()


class _Boolean(Constraint):
    """0 and 1."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class _BoundedBelow(Constraint):
    def __init__(self, lower_bound: Bound) -> None:
        self.lower_bound = lower_bound


class _GreaterThan(_BoundedBelow):
    """Numbers above `lower_bound`."""

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class _GreaterThanEq(_BoundedBelow):
    """Numbers from `lower_bound` up."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _IntegerGreaterThan(_BoundedBelow):
    """Whole numbers from `lower_bound` up."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & (value >= self.lower_bound)


class _LessThan(Constraint):
    """Numbers below `upper_bound`."""

    def __init__(self, upper_bound: Bound) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Bounded(Constraint):
    def __init__(self, lower_bound: Bound, upper_bound: Bound) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _Interval(_Bounded):
    """Numbers from `lower_bound` to `upper_bound`, both included."""


class _HalfOpenInterval(_Bounded):
    """Numbers from `lower_bound` up to, but without, `upper_bound`."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _IntegerInterval(_Bounded):
    """Whole numbers from `lower_bound` to `upper_bound`, both included."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & super().check(value)


class _Simplex(Constraint):
    """Vectors without negative elements that sum to 1."""

    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        # Each element was rounded, so the total is only near 1.
        tolerance = max(1e-6, 8 * ops.finfo(value.dtype).eps) if value.is_floating_point() else 1e-6
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < tolerance)


class _OneHot(Constraint):
    """Vectors of zeros and a single 1."""

    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Multinomial(Constraint):
    """Vectors without negative elements that sum to at most `upper_bound`."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: Bound) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _LowerTriangular(Constraint):
    """Matrices with only zeros above the diagonal."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value == value.tril()).all((-2, -1))


class _LowerCholesky(_LowerTriangular):
    """Lower triangular matrices with a positive diagonal."""

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    """Cholesky factors of correlation matrices: their rows have length 1."""

    def check(self, value: Tensor) -> Tensor:
        tolerance = 10 * value.shape[-1] * ops.finfo(value.dtype).eps
        return super().check(value) & ((value.detach().norm(dim=-1) - 1).abs() <= tolerance).all(-1)


class _Square(Constraint):
    """Matrices with as many rows as columns."""

    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return value.new_zeros(value.shape[:-2]).bool()
        return self._check_square(value.detach())

    def _check_square(self, value: Tensor) -> Tensor:
        return value.new_ones(value.shape[:-2]).bool()


class _Symmetric(_Square):
    """Matrices that equal their transposes, but for rounding."""

    def _check_square(self, value: Tensor) -> Tensor:
        return value.isclose(value.mT, atol=1e-6).all((-2, -1))


class _PositiveSemidefinite(_Symmetric):
    """Symmetric matrices with no negative eigenvalue."""

    def _check_square(self, value: Tensor) -> Tensor:
        return super()._check_square(value) & (linalg.eigvalsh(value) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    """Symmetric matrices whose eigenvalues are all positive."""

    def _check_square(self, value: Tensor) -> Tensor:
        return super()._check_square(value) & (linalg.cholesky_ex(value).info == 0)


class _Independent(Constraint):
    """`base_constraint`, for events of `reinterpreted_batch_ndims` more dimensions."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"check: an event has {self.event_dim} dimensions, but got {list(value.shape)}.")
        holds, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return holds.all(tuple(range(-count, 0))) if count else holds


class MixtureSameFamilyConstraint(Constraint):
    """The values that all the components of a mixture allow."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).all(-1)


class _Cat(Constraint):
    """One constraint for each part, of those `lengths`, along `dim`."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None) -> None:
        self.cseq, self.dim, self.lengths = list(cseq), dim, list(lengths or [1] * len(cseq))
        self.is_discrete, self.event_dim = any(c.is_discrete for c in cseq), max(c.event_dim for c in cseq)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return ops.cat([constraint.check(part) for constraint, part in parts], self.dim)


class _Stack(Constraint):
    """One constraint for each slice along `dim`."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim, inner = list(cseq), dim, max(c.event_dim for c in cseq)
        self.is_discrete, self.event_dim = any(c.is_discrete for c in cseq), inner + (-inner <= dim < 0)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.unbind(self.dim), strict=True)
        return ops.stack([constraint.check(part) for constraint, part in parts], self.dim)


greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval
independent, multinomial, cat, stack = _Independent, _Multinomial, _Cat, _Stack
dependent, dependent_property = _Dependent(), _DependentProperty
real, boolean, simplex, one_hot = _Real(), _Boolean(), _Simplex(), _OneHot()
positive, nonnegative, unit_interval = _GreaterThan(0.0), _GreaterThanEq(0.0), _Interval(0.0, 1.0)
positive_integer, nonnegative_integer = _IntegerGreaterThan(1), _IntegerGreaterThan(0)
real_vector = _Independent(real, 1)
lower_triangular, lower_cholesky, corr_cholesky = _LowerTriangular(), _LowerCholesky(), _CorrCholesky()
square, symmetric = _Square(), _Symmetric()
positive_semidefinite, positive_definite = _PositiveSemidefinite(), _PositiveDefinite()

publish(globals())
