"""Gather and scatter in NumPy."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir.steps import HostCall, Operand, Step


def gather(out: Operand, source: Operand, index: Operand, dim: int, error: Callable[[int], Exception]) -> list[Step]:
    def run(out: np.ndarray, source: np.ndarray, index: np.ndarray) -> None:
        out[...] = source[_places(index, dim, source.shape[dim], error)]

    return [HostCall(run, (out, source, index))]


def scatter(
    out: Operand, index: Operand, source: Operand, dim: int, accumulate: bool, error: Callable[[int], Exception]
) -> list[Step]:
    if accumulate:
        return scatter_reduce(out, index, source, dim, np.add, error)

    def overwrite(out: np.ndarray, index: np.ndarray, source: np.ndarray) -> None:
        # NumPy keeps the last of repeated writes in the order of memory, which flattening makes the logical order.
        places = np.broadcast_arrays(*_places(index, dim, out.shape[dim], error))
        out[tuple(place.ravel() for place in places)] = source.ravel()

    return [HostCall(overwrite, (out, index, source))]


def scatter_reduce(
    out: Operand, index: Operand, source: Operand, dim: int, combine: np.ufunc, error: Callable[[int], Exception]
) -> list[Step]:
    wide = dtypes.widened(out.dtype)._numpy

    def run(out: np.ndarray, index: np.ndarray, source: np.ndarray) -> None:
        total = out.astype(wide)
        combine.at(total, _places(index, dim, out.shape[dim], error), source.astype(wide))
        out[...] = total

    return [HostCall(run, (out, index, source))]


def _places(index: np.ndarray, dim: int, bound: int, error: Callable[[int], Exception]) -> tuple[np.ndarray, ...]:
    """The full coordinates that each element of `index` addresses."""
    strays = index[(index < 0) | (index >= bound)]
    if strays.size:
        raise error(int(strays[0]))
    coordinates = np.indices(index.shape, sparse=True)
    return *coordinates[:dim], index, *coordinates[dim + 1 :]
