"""What the transform classes share: how they print, and how they draw."""

from __future__ import annotations

import math
from collections.abc import Sequence

import fluvial as flow
from fluvial import nn


class Transform(nn.Module):
    def extra_repr(self) -> str:
        settings = {name: value for name, value in vars(self).items() if name[0] != "_" and name != "training"}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())


def uniform(low: float = 0.0, high: float = 1.0) -> float:
    return low + (high - low) * flow.rand((), dtype=flow.float64).item()


def up_to(most: int) -> int:
    return int(flow.randint(most + 1, ()))


def probability(function: str, p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"{function}: p must be from 0 to 1, not {p}.")
    return p


def interval(function: str, name: str, bounds: Sequence[float], low: float, high: float = math.inf) -> Sequence[float]:
    if not isinstance(bounds, Sequence) or len(bounds) != 2:
        raise TypeError(f"{function}: {name} must be a pair (min, max), not {bounds!r}.")
    if not low <= bounds[0] <= bounds[1] <= high or math.isinf(bounds[1]):
        raise ValueError(f"{function}: {name} must be (min, max) within {low} and {high}, not {bounds}.")
    return bounds
