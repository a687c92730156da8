"""Minimises a sum of terms that each depend on a few discrete variables, by eliminating the variables one by one.

A training step is long but narrow, so that is usually exact. Where a table would grow too large, the variable with the
most neighbours keeps its present value instead.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_LARGEST_TABLE = 1 << 18


class Term(NamedTuple):
    variables: tuple[int, ...]
    costs: np.ndarray  # with a dimension for each of them


class _Terms:
    """With the terms on the same variables added together, and those in ascending order."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.tables: dict[tuple[int, ...], np.ndarray] = {}
        self.scopes: list[set[tuple[int, ...]]] = [set() for _ in sizes]  # for each variable, the terms that have it

    def add(self, variables: Sequence[int], costs: np.ndarray) -> None:
        scope = tuple(sorted(variable for variable in variables if self.sizes[variable] > 1))
        costs = costs.transpose(np.argsort(variables).tolist()).reshape([self.sizes[variable] for variable in scope])
        self.tables[scope] = self.tables.get(scope, 0) + costs
        for variable in scope:
            self.scopes[variable].add(scope)

    def remove(self, variable: int) -> list[Term]:
        taken = [Term(scope, self.tables.pop(scope)) for scope in sorted(self.scopes[variable])]
        for scope, _ in taken:
            for other in scope:
                self.scopes[other].discard(scope)
        return taken

    def around(self, variable: int) -> list[int]:
        """It and its neighbours."""
        return sorted({variable}.union(*self.scopes[variable]))

    def table_size(self, variable: int) -> int:
        return math.prod(self.sizes[other] for other in self.around(variable))

    def fix(self, variable: int, value: int) -> None:
        for scope, costs in self.remove(variable):
            self.add([other for other in scope if other != variable], costs.take(value, scope.index(variable)))

    def eliminate(self, variable: int) -> Term:
        """Returns its best value, for all values of its neighbours."""
        around = self.around(variable)
        total = np.zeros([self.sizes[other] for other in around])
        for scope, costs in self.remove(variable):
            total += costs.reshape([self.sizes[other] if other in scope else 1 for other in around])
        neighbours, place = tuple(other for other in around if other != variable), around.index(variable)
        self.add(neighbours, total.min(place))
        return Term(neighbours, total.argmin(place).astype(np.uint8))


def minimize(sizes: Sequence[int], given: Sequence[Term], present: Sequence[int]) -> list[int]:
    """Values for variables with `sizes` options. They cost no more than the `present` ones."""
    terms, values = _Terms(sizes), list(present)
    for term in given:
        terms.add(*term)
    remaining = {variable for variable, size in enumerate(sizes) if size > 1}
    queue = sorted((terms.table_size(variable), variable) for variable in remaining)
    answers: list[tuple[int, Term]] = []
    while remaining:
        size, variable = heapq.heappop(queue)
        if variable not in remaining or size != terms.table_size(variable):
            continue  # a later entry stands for it
        if size > _LARGEST_TABLE:
            variable = max(terms.around(variable), key=lambda other: len(terms.around(other)))
        changed = terms.around(variable)
        if size > _LARGEST_TABLE:
            terms.fix(variable, values[variable])
        else:
            answers.append((variable, terms.eliminate(variable)))
        remaining.remove(variable)
        for other in changed:
            heapq.heappush(queue, (terms.table_size(other), other))
    for variable, (neighbours, best) in reversed(answers):
        values[variable] = int(best[tuple(values[other] for other in neighbours)])
    return values
