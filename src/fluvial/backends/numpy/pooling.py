"""Pooling in NumPy, one tap of the window at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.ir.window import Window
from fluvial.kernels import filters


def taps(window: Window, inputs: Sequence[int], outputs: Sequence[int]) -> Iterator[tuple[tuple[Any, ...], ...]]:
    """Three subscripts for each tap: its place in the window, the inputs it reads, and the outputs that read them."""
    for tap in np.ndindex(window.size):
        reads, writes = [], []
        for place, _, stride, padding, dilation, size, count in zip(tap, *window, inputs, outputs):
            shift = place * dilation - padding
            first, last = max(-(shift // stride), 0), min((size - 1 - shift) // stride, count - 1)
            if first > last:
                break
            reads.append(slice(first * stride + shift, last * stride + shift + 1, stride))
            writes.append(slice(first, last + 1))
        else:
            yield (..., *tap), (..., *reads), (..., *writes)


def _adaptive_taps(inputs: Sequence[int], outputs: Sequence[int]) -> Iterator[tuple[tuple[Any, ...], ...]]:
    """`taps`, for windows of uneven sizes. A shorter one reads its last input again."""
    edges = list(map(filters.bins, inputs, outputs))
    for tap in np.ndindex(*((stops - starts).max(initial=0) for starts, stops in edges)):
        reads = [np.minimum(starts + place, stops - 1) for place, (starts, stops) in zip(tap, edges)]
        yield (..., *tap), (..., *np.ix_(*reads)), (...,)


def max_pool(out: Operand, indices: Operand, x: Operand, window: Window | None) -> list[Step]:
    lowest = -math.inf if x.dtype.is_floating_point else x.dtype.is_signed and np.iinfo(x.dtype._numpy).min

    def run(out: np.ndarray, indices: np.ndarray, x: np.ndarray) -> None:
        positions = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
        out[...], indices[...] = lowest, -1
        sizes = x.shape[2:], out.shape[2:]
        for _, read, write in taps(window, *sizes) if window else _adaptive_taps(*sizes):
            wins = (x[read] > out[write]) | (x[read] != x[read]) | (indices[write] < 0)
            np.copyto(out[write], x[read], where=wins)
            np.copyto(indices[write], positions[read], where=wins)
        # A dilated window can miss the input altogether.
        np.maximum(indices, 0, out=indices)

    return [HostCall(run, (out, indices, x))]


def window_sum(out: Operand, x: Operand, window: Window) -> list[Step]:
    wide = dtypes.widened(out.dtype)._numpy

    def run(out: np.ndarray, x: np.ndarray) -> None:
        total = np.zeros(out.shape, wide)
        for _, read, write in taps(window, x.shape[2:], out.shape[2:]):
            total[write] += x[read]
        out[...] = total

    return [HostCall(run, (out, x))]


def window_spread(out: Operand, grad: Operand, window: Window) -> list[Step]:
    wide = dtypes.widened(out.dtype)._numpy

    def run(out: np.ndarray, grad: np.ndarray) -> None:
        total = np.zeros(out.shape, wide)
        for _, read, write in taps(window, out.shape[2:], grad.shape[2:]):
            total[read] += grad[write]
        out[...] = total

    return [HostCall(run, (out, grad))]


def resample(out: Operand, x: Operand, along: Sequence[filters.Filter]) -> list[Step]:
    real = dtypes.real_part(out.dtype)

    def run(out: np.ndarray, x: np.ndarray) -> None:
        for filter in along:  # each pass takes the first spatial dimension, and leaves it last
            first, count, weights = filters.taps(filter, real)
            lines, x = np.moveaxis(x, 2, -1), np.zeros((*x.shape[:2], *x.shape[3:], filter.size), x.dtype)
            for tap, column in enumerate(weights.T):
                writes = tap < count
                x[..., writes] += lines[..., first[writes] + tap] * column[writes]
        out[...] = x

    return [HostCall(run, (out, x))]
