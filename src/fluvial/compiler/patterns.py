"""Access patterns: where in memory the k-th iteration of some loops falls, however the loops are cut up.

Two ops can share loops if they touch shared memory with equal patterns. That sees through reshapes and permutations.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import TypeAlias

# (size, stride) pairs, innermost first, with none of size 1 and no two that could be one.
Pattern: TypeAlias = tuple[tuple[int, int], ...]


def collapse(loops: Iterable[tuple[int, int]]) -> Pattern:
    pattern: list[tuple[int, int]] = []
    for size, stride in loops:
        if size == 1:
            continue
        if pattern and stride == pattern[-1][0] * pattern[-1][1]:
            pattern[-1] = pattern[-1][0] * size, pattern[-1][1]
        else:
            pattern.append((size, stride))
    return tuple(pattern)


def pattern_of(shape: Sequence[int], strides: Sequence[int]) -> Pattern:
    return collapse(zip(shape[::-1], strides[::-1]))


def rows_of(shape: Sequence[int], reduced: Sequence[bool]) -> Pattern:
    """The pattern of an iteration's row: its place among the results of a reduction."""
    loops, step = [], 1
    for size, is_reduced in zip(shape[::-1], reduced[::-1]):
        loops.append((size, 0 if is_reduced else step))
        step *= 1 if is_reduced else size
    return collapse(loops)


def breaks_of(pattern: Pattern) -> set[int]:
    """The iteration counts at which the pattern starts over."""
    return set(itertools.accumulate((size for size, _ in pattern), operator.mul))


def nest_evenly(breaks: Iterable[int]) -> bool:
    """Whether one nest of loops has all these breaks."""
    return all(outer % inner == 0 for inner, outer in itertools.pairwise(sorted(breaks)))


def through(pattern: Pattern, rows: Pattern) -> Pattern | None:
    """A pattern over a reduction's rows, as one over all its iterations. None if the loops do not line up."""
    loops, remaining = [], list(pattern[::-1])
    for size, stride in rows:
        if not stride:
            loops.append((size, 0))
        while stride and size > 1:
            own, step = remaining.pop()
            taken = min(own, size)
            if max(own, size) % taken:
                return None
            loops.append((taken, step))
            size //= taken
            if own > taken:
                remaining.append((own // taken, step * taken))
    return collapse(loops)


def shape_with(breaks: Iterable[int]) -> tuple[int, ...]:
    """The loops with these breaks, outermost first."""
    return tuple(outer // inner for inner, outer in itertools.pairwise([1, *sorted(breaks)]))[::-1]


def strides_over(shape: Sequence[int], pattern: Pattern) -> tuple[int, ...]:
    """`pattern`, over loops that have all its breaks."""
    strides, loops = [], iter(pattern)
    left, stride = 1, 0
    for size in shape[::-1]:
        if left == 1:
            left, stride = next(loops)
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(strides[::-1])
