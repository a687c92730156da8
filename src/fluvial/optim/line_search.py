"""A search for a step length that meets the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from fluvial.core.tensor import Tensor

_DECREASE, _CURVATURE = 1e-4, 0.9


class Point(NamedTuple):
    """The function at the distance `t` along a line."""

    t: float
    loss: float
    grad: Tensor
    slope: float


def _cubic_minimum(a: Point, b: Point, low: float, high: float) -> float:
    """Where, within bounds, the cubic with the values and slopes of two points is least."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        t = b.t - (b.t - a.t) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):  # it has no minimum
        t = math.nan
    return (low + high) / 2 if math.isnan(t) else min(max(t, low), high)


def strong_wolfe(probe: Callable[[float], Point], start: Point, t: float, retries: int, resolution: float) -> Point:
    """The best point found by probing at `t`, and up to `retries` times more, no closer than `resolution`."""

    def is_too_high(point: Point) -> bool:
        return not point.loss <= start.loss + _DECREASE * point.t * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_CURVATURE * start.slope

    # Go further and further, until a minimum lies between the last two points.
    before, point = start, probe(t)
    for used in range(retries):
        if is_too_high(point) or (used > 1 and point.loss >= before.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        t = _cubic_minimum(before, point, point.t + 0.01 * (point.t - before.t), 10 * point.t)
        before, point = point, probe(t)
    else:
        return point if point.loss < start.loss else start

    best, other = (point, before) if point.loss < before.loss else (before, point)
    was_near_end = False
    for _ in range(used, retries):
        low, high = sorted((best.t, other.t))
        if high - low < resolution:
            break
        t, margin = _cubic_minimum(best, other, low, high), 0.1 * (high - low)
        is_near_end = min(high - t, t - low) < margin
        if is_near_end and (was_near_end or t in (low, high)):  # the interval would hardly shrink
            t, is_near_end = min(max(t, low + margin), high - margin), False
        point, was_near_end = probe(t), is_near_end
        if is_too_high(point) or point.loss >= best.loss:
            best, other = (point, best) if point.loss < best.loss else (best, point)
        elif is_flat(point):
            return point
        else:
            best, other = point, best if point.slope * (other.t - best.t) >= 0 else other
    return best
