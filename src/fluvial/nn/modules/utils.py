"""Settings that are given once, or once for each dimension. Libraries import these by PyTorch's private names."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def as_tuple(value: Any, rank: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * rank


def _ntuple(rank: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda value: as_tuple(value, rank)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))
