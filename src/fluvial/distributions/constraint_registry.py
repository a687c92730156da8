"""Transforms from unconstrained numbers onto each constraint."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from fluvial.core.namespaces import publish
from fluvial.distributions import constraints
from fluvial.distributions import transforms as t
from fluvial.distributions.constraints import Constraint

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]

Factory: TypeAlias = Callable[[Any], t.Transform]


class ConstraintRegistry:
    """Gives a transform for a constraint. `biject_to`'s are one to one; `transform_to`'s are better to optimize.

    >>> transform_to(constraints.interval(2.0, 4.0))(flow.tensor(0.0))
    tensor(3.)
    """

    def __init__(self) -> None:
        self._factories: dict[type, Factory] = {}

    def register(self, constraint: Constraint | type[Constraint], factory: Factory | None = None) -> Any:
        """Use `factory(constraint)` for every constraint of this class. Without a factory, it is a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        kind = type(constraint) if isinstance(constraint, Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, Constraint)):
            raise TypeError(f"register: expected a constraint or its class, but got {constraint!r}.")
        self._factories[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> t.Transform:
        if type(constraint) not in self._factories:
            raise NotImplementedError(f"no transform onto {constraint} is known. Add one with `register`.")
        return self._factories[type(constraint)](constraint)


def _onto_interval(c: Any) -> t.Transform:
    bounds = c.lower_bound, c.upper_bound
    if all(isinstance(bound, int | float) for bound in bounds) and bounds == (0, 1):
        return t.SigmoidTransform()
    return t.ComposeTransform([t.SigmoidTransform(), t.AffineTransform(c.lower_bound, c.upper_bound - c.lower_bound)])


def _beyond(bound: Any, direction: int) -> t.Transform:
    return t.ComposeTransform([t.ExpTransform(), t.AffineTransform(bound, direction)])


def _registry(own: dict[Any, Factory]) -> ConstraintRegistry:
    onto = ConstraintRegistry()
    shared: dict[Any, Factory] = {
        constraints.real: lambda c: t.identity_transform,
        constraints.greater_than: lambda c: _beyond(c.lower_bound, 1),
        constraints.greater_than_eq: lambda c: _beyond(c.lower_bound, 1),
        constraints.less_than: lambda c: _beyond(c.upper_bound, -1),
        constraints.interval: _onto_interval,
        constraints.half_open_interval: _onto_interval,
        constraints.corr_cholesky: lambda c: t.CorrCholeskyTransform(),
        constraints.independent: lambda c: t.IndependentTransform(onto(c.base_constraint), c.reinterpreted_batch_ndims),
        constraints.cat: lambda c: t.CatTransform([onto(part) for part in c.cseq], c.dim, c.lengths),
        constraints.stack: lambda c: t.StackTransform([onto(part) for part in c.cseq], c.dim),
    }
    for constraint, factory in (shared | own).items():
        onto.register(constraint, factory)
    return onto


biject_to = _registry({constraints.simplex: lambda c: t.StickBreakingTransform()})
transform_to = _registry(
    {
        constraints.simplex: lambda c: t.SoftmaxTransform(),
        constraints.lower_cholesky: lambda c: t.LowerCholeskyTransform(),
        constraints.positive_definite: lambda c: t.PositiveDefiniteTransform(),
        constraints.positive_semidefinite: lambda c: t.PositiveDefiniteTransform(),
    }
)

publish(globals())
