"""How a global tensor lies along one axis of its ranks: split, broadcast or as a partial sum."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Literal, Self

from fluvial.ir import naming

__all__ = ["broadcast", "partial_sum", "sbp", "split"]


@dataclass(frozen=True, slots=True, repr=False)
class sbp:
    """The type of `split(dim)`, `broadcast` and `partial_sum`.

    >>> isinstance(broadcast, sbp), broadcast() == broadcast
    (True, True)
    """

    _kind: Literal["split", "broadcast", "partial_sum"]
    _dim: int | None = None

    def __call__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{naming.library}.sbp.{self._kind}" + ("" if self._dim is None else f"(dim={self._dim})")


def split(dim: int) -> sbp:
    """Each rank holds one part of dimension `dim`. If the parts cannot be equal, the first ranks get one more.

    >>> split(0)
    fluvial.sbp.split(dim=0)
    """
    if isinstance(dim, bool) or not hasattr(dim, "__index__"):
        raise TypeError(f"split: `dim` must be an int, but got {dim!r}.")
    if dim < 0:
        raise RuntimeError(f"split: `dim` cannot be negative, but got {dim}. Count it from the front.")
    return sbp("split", operator.index(dim))


broadcast = sbp("broadcast")  # each rank holds the whole
partial_sum = sbp("partial_sum")  # each rank holds a tensor of the whole shape, and these add up to the value
