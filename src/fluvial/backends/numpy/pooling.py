"""Pooling in NumPy, one tap of the window at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.ir.window import Window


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


def max_pool(out: Operand, indices: Operand, x: Operand, window: Window) -> list[Step]:
    lowest = -math.inf if x.dtype.is_floating_point else x.dtype.is_signed and np.iinfo(x.dtype._numpy).min

    def run(out: np.ndarray, indices: np.ndarray, x: np.ndarray) -> None:
        positions = np.arange(math.prod(x.shape[2:])).reshape(x.shape[2:])
        out[...], indices[...] = lowest, -1
        for _, read, write in taps(window, x.shape[2:], out.shape[2:]):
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
