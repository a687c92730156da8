"""The Kullback-Leibler divergence, and the table of its closed forms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from fluvial.core.namespaces import publish
from fluvial.core.tensor import Tensor
from fluvial.distributions.distribution import Distribution

__all__ = ["kl_divergence", "register_kl"]

Rule: TypeAlias = Callable[[Any, Any], Tensor]

_rules: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """Decorates the function that computes `kl_divergence(p, q)` for these classes and their subclasses."""
    for kind in type_p, type_q:
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise TypeError(f"register_kl: expected subclasses of Distribution, but got {kind!r}.")

    def register(rule: Rule) -> Rule:
        _rules[type_p, type_q] = rule
        _rule_for.cache_clear()
        return rule

    return register


@functools.cache
def _rule_for(type_p: type, type_q: type) -> Rule | None:
    """The most specific rule, for `p` first."""
    return next((_rules[p, q] for p in type_p.__mro__ for q in type_q.__mro__ if (p, q) in _rules), None)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean over `p` of `log(p / q)`, for each member of the batch.

    >>> Normal = flow.distributions.Normal
    >>> kl_divergence(Normal(0.0, 1.0), Normal(2.0, 1.0))
    tensor(2.)
    """
    rule = _rule_for(type(p), type(q))  # type: ignore[arg-type]
    if rule is None:
        raise unknown(p, q)
    return rule(p, q)


def unknown(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(
        f"kl_divergence: no formula is known for this {type(p).__name__} and {type(q).__name__}. Add one with"
        " `register_kl`, or average `p.log_prob(x) - q.log_prob(x)` over draws."
    )


publish(globals())
