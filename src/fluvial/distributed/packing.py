"""Lays NumPy's or CuPy's arrays end to end for one collective, and takes them apart again."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np


def as_bits(x: Any) -> Any:
    """For moving elements about, since not every CuPy can copy bfloat16."""
    return x.view(np.uint16) if x.dtype.itemsize == 2 else x


def dense(xp: Any, x: Any) -> Any:
    return x if x.flags.c_contiguous else xp.ascontiguousarray(as_bits(x)).view(x.dtype)


def packed(xp: Any, parts: Sequence[Any]) -> Any:
    """The elements of arrays of one dtype, end to end."""
    if len(parts) == 1:
        return dense(xp, parts[0]).reshape(-1)
    return xp.concatenate([as_bits(part).reshape(-1) for part in parts]).view(parts[0].dtype)


def stretches(flat: Any, arrays: Sequence[Any]) -> list[Any]:
    """Consecutive parts of `flat`, in the shapes of `arrays`."""
    ends = itertools.accumulate(array.size for array in arrays)
    return [flat[end - array.size : end].reshape(array.shape) for array, end in zip(arrays, ends)]


def unpack(flat: Any, parts: Sequence[Any]) -> None:
    for part, stretch in zip(parts, stretches(as_bits(flat), parts)):
        as_bits(part)[...] = stretch
