"""Remembers the tables that plans are made from. They grow with a dimension, so the bound is on their bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
_MOST_BYTES, _OBJECT_BYTES = 4 << 20, 128  # for each function


def _bytes_in(value: Any) -> int:
    if isinstance(value, tuple | list):
        return _OBJECT_BYTES + sum(map(_bytes_in, value))
    return _OBJECT_BYTES + (value.nbytes if isinstance(value, np.ndarray) else 0)


def remembered(function: F) -> F:
    known: dict[tuple[Hashable, ...], Any] = {}
    spent = 0

    @functools.wraps(function)
    def remembering(*args: Hashable) -> Any:
        nonlocal spent
        if (tables := known.get(args)) is None:
            if spent > _MOST_BYTES:
                known.clear()
                spent = 0
            known[args] = tables = function(*args)
            spent += _bytes_in(tables)
        return tables

    return cast(F, remembering)
