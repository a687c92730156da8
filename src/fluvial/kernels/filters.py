"""The weights with which resizing mixes neighbours along one dimension. They are worked out once, while planning."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.kernels.memo import remembered


class Filter(NamedTuple):
    """A sparse matrix that takes `inputs` elements to `outputs`, or with `is_transposed`, the other way."""

    mode: str  # "nearest", "nearest-exact", "area", or a key of `_CURVES`
    inputs: int
    outputs: int
    step: float = 1.0  # the distance between outputs, counted in inputs
    aligns_corners: bool = False
    antialias: bool = False
    is_fixed_point: bool = False  # weights are rounded to 16 bits, as image libraries do for bytes
    is_transposed: bool = False

    @property
    def size(self) -> int:
        return self.inputs if self.is_transposed else self.outputs

    def transposed(self) -> Filter:
        return self._replace(is_transposed=not self.is_transposed)


class Taps(NamedTuple):
    """Result `i` is the sum of `count[i]` neighbours from `first[i]` on, times the start of `weights[i]`."""

    first: np.ndarray
    count: np.ndarray  # type: ignore[assignment]
    weights: np.ndarray


def bins(inputs: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each of an adaptive pool's windows starts and stops."""
    edges = np.arange(outputs + 1) * inputs
    return edges[:-1] // max(outputs, 1), -(-edges[1:] // max(outputs, 1))


@remembered
def taps(filter: Filter, dtype: DType) -> Taps:
    """Positions are rounded to `dtype`, as PyTorch's are, since that decides which neighbours are read."""
    if filter.mode == "area":
        starts, stops = (edge[:, None] for edge in bins(filter.inputs, filter.outputs))
        reads = starts + np.arange((stops - starts).max())
        weights, reads = (reads < stops) / (stops - starts), np.minimum(reads, stops - 1)
    elif filter.mode.startswith("nearest"):
        reads, weights = _nearest(filter)[:, None], np.ones(1)
    else:
        real = (dtypes.float64 if filter.is_fixed_point else dtype)._numpy.type
        reads, weights = (_smoothed if filter.antialias else _interpolated)(filter, real)
    writes = np.arange(filter.outputs)[:, None]
    writes, reads, weights = map(np.ravel, np.broadcast_arrays(writes, reads.clip(0, filter.inputs - 1), weights))
    rows, columns = (reads, writes) if filter.is_transposed else (writes, reads)
    first, count, weights = _banded(rows, columns, weights, filter.size)
    return Taps(first, count, (_fixed_point(weights) if filter.is_fixed_point else weights).astype(dtype._numpy))


def _banded(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, size: int) -> Taps:
    """The matrix with these entries. Those that share a place add up."""
    first, last = np.full(size, columns.max() + 1), np.full(size, -1)
    np.minimum.at(first, rows, columns)
    np.maximum.at(last, rows, columns)
    count = np.maximum(last + 1 - first, 0)
    weights = np.zeros((size, count.max()))
    np.add.at(weights, (rows, columns - first[rows]), values)
    return Taps(np.where(count, first, 0), count, weights)


def _nearest(filter: Filter) -> np.ndarray:
    outputs = np.arange(filter.outputs)
    if filter.mode == "nearest-exact":
        return ((outputs + 0.5) * np.float32(filter.step)).astype(np.float32).astype(np.int64)
    if filter.outputs in (filter.inputs, 2 * filter.inputs):
        return outputs * filter.inputs // filter.outputs  # whatever the scale factor, as in PyTorch
    return (outputs.astype(np.float32) * np.float32(filter.step)).astype(np.int64)


def _interpolated(filter: Filter, real: type[np.floating]) -> tuple[np.ndarray, np.ndarray]:
    """A curve of fixed width around each output. Beyond the ends, the last inputs repeat."""
    radius, curve = _CURVES[filter.mode]
    outputs, step = np.arange(filter.outputs, dtype=real)[:, None], real(filter.step)
    centres = outputs * step if filter.aligns_corners else (outputs + 0.5) * step - 0.5
    if filter.mode == "linear":
        centres = centres.clip(min=0)
    reads = np.floor(centres).astype(np.int64) + np.arange(1 - radius, 1 + radius)
    return reads, curve(abs(reads - centres))


def _smoothed(filter: Filter, real: type[np.floating]) -> tuple[np.ndarray, np.ndarray]:
    """A curve that widens as the image shrinks, so that every input counts. It is cut off at the ends."""
    radius, curve = _CURVES[filter.mode]
    curve = functools.partial(_cubic, slope=-0.5) if filter.mode == "cubic" else curve
    width = max(filter.step, 1.0)
    centres = (np.arange(filter.outputs, dtype=real)[:, None] + 0.5) * real(filter.step)
    starts = (centres - radius * width + 0.5).astype(np.int64).clip(min=0)
    stops = (centres + radius * width + 0.5).astype(np.int64).clip(max=filter.inputs)
    reads = starts + np.arange(max((stops - starts).max(), 1))
    weights = curve(abs(reads - centres + 0.5) / width) * (reads < stops)
    totals = weights.sum(1, keepdims=True)
    return np.minimum(reads, stops - 1), weights / np.where(totals, totals, 1)


def _fixed_point(weights: np.ndarray) -> np.ndarray:
    bits = next((bits for bits in range(22) if math.floor(weights.max() * 2 ** (bits + 1) + 0.5) >= 2**15), 22)
    return np.trunc(weights * 2**bits + np.copysign(0.5, weights)) / 2**bits


def _cubic(distance: np.ndarray, slope: float = -0.75) -> np.ndarray:
    """Keys' kernel, which has `slope` at a distance of 1."""
    near = ((slope + 2) * distance - (slope + 3)) * distance**2 + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * slope
    return np.where(distance < 1, near, far * (distance < 2))


# A radius, and the weight at each distance.
_CURVES: dict[str, tuple[int, Callable[[np.ndarray], np.ndarray]]] = {
    "linear": (1, lambda distance: (1 - distance).clip(min=0)),
    "cubic": (2, _cubic),
    "lanczos": (3, lambda distance: np.sinc(distance) * np.sinc(distance / 3) * (distance < 3)),
}
