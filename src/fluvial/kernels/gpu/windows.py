"""Sliding windows: pools, resizing, and the columns with which a matrix product convolves.

A thread makes each element of a result, so nothing is added atomically. Arrays are [batch, channel, depth, height,
width], with sizes of 1 in front of fewer spatial dimensions.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fluvial.ir import dtypes, grid
from fluvial.ir import language as kl
from fluvial.ir.steps import Argument, Operand, Step, Table
from fluvial.ir.window import Window
from fluvial.kernels import filters
from fluvial.kernels.gpu.walk import coordinates, offsets_at, walk_over

_RANK = 3


class _Array(NamedTuple):
    base: kl.Pointer
    shape: list[kl.Value]
    strides: list[kl.Value]

    def at(self, *place: kl.Value) -> kl.Pointer:
        return self.base + sum(index * stride for index, stride in zip(place, self.strides))

    @contextlib.contextmanager
    def own_place(self) -> Iterator[list[kl.Value]]:
        place = coordinates(grid.global_thread(), self.shape[1:])
        with kl.when(place[0] < self.shape[0]):
            yield place


def _array(x: Operand) -> list[Argument]:
    missing = _RANK + 2 - len(x.shape)
    return [x, [*x.shape[:2], *[1] * missing, *x.shape[2:]], [*x.strides[:2], *[0] * missing, *x.strides[2:]]]


def _axes(window: Window) -> list[Argument]:
    """For each spatial dimension, the window's size, stride, padding and dilation."""
    return [list(axis) for axis in (*[(1, 1, 0, 1)] * (_RANK - len(window.size)), *zip(*window))]


def _taps(axes: list[list[kl.Value]]) -> Iterator[tuple[kl.Value, list[kl.Value]]]:
    """Each tap's number, and its distance from the window's start."""
    for depth in kl.loop(axes[0][0]):
        for row in kl.loop(axes[1][0]):
            for column in kl.loop(axes[2][0]):
                shifts = [tap * axis[3] - axis[2] for tap, axis in zip((depth, row, column), axes)]
                yield (depth * axes[1][0] + row) * axes[2][0] + column, shifts


def _is_inside(spot: list[kl.Value], array: _Array) -> kl.Value:
    first, second, third = ((index >= 0) & (index < size) for index, size in zip(spot, array.shape[2:]))
    return first & second & third


def _zero(array: _Array) -> kl.Value:
    return kl.constant(0, dtypes.widened(array.base.dtype))


def plan_window_sum(out: Operand, x: Operand, window: Window) -> list[Step]:
    return [_window_sum.launch(_array(out), _array(x), _axes(window), threads=out.numel)]


@grid.kernel
def _window_sum(result: list[Any], source: list[Any], axes: list[list[kl.Value]]) -> None:
    out, x = _Array(*result), _Array(*source)
    with out.own_place() as place:
        total = kl.Variable(_zero(out))
        for _, shifts in _taps(axes):
            spot = [index * axis[1] + shift for index, axis, shift in zip(place[2:], axes, shifts)]
            with kl.when(_is_inside(spot, x)):
                total.value += x.at(*place[:2], *spot).load().to(total.value.dtype)
        out.at(*place).store(total.value.to(out.base.dtype))


def plan_window_spread(out: Operand, grad: Operand, window: Window, tap_stride: int = 0) -> list[Step]:
    """The transpose of `plan_window_sum`; or of `plan_columns`, if each tap has a `grad` of its own."""
    return [_window_spread.launch(_array(out), _array(grad), _axes(window), tap_stride, threads=out.numel)]


@grid.kernel
def _window_spread(result: list[Any], source: list[Any], axes: list[list[kl.Value]], tap_stride: kl.Value) -> None:
    out, grad = _Array(*result), _Array(*source)
    with out.own_place() as place:
        total = kl.Variable(_zero(out))
        for tap, shifts in _taps(axes):
            starts = [index - shift for index, shift in zip(place[2:], shifts)]
            spot = [start // axis[1] for start, axis in zip(starts, axes)]
            first, second, third = (index * axis[1] == start for index, axis, start in zip(spot, axes, starts))
            with kl.when(first & second & third & _is_inside(spot, grad)):
                total.value += grad.at(*place[:2], *spot)[tap * tap_stride].to(total.value.dtype)
        out.at(*place).store(total.value.to(out.base.dtype))


def plan_columns(out: Operand, x: Operand, window: Window, tap_stride: int) -> list[Step]:
    """For each window, what its taps read. `out` is the first tap's array."""
    return [_columns.launch(_array(out), _array(x), _axes(window), tap_stride, threads=out.numel)]


@grid.kernel
def _columns(result: list[Any], source: list[Any], axes: list[list[kl.Value]], tap_stride: kl.Value) -> None:
    out, x = _Array(*result), _Array(*source)
    with out.own_place() as place:
        for tap, shifts in _taps(axes):
            spot = [index * axis[1] + shift for index, axis, shift in zip(place[2:], axes, shifts)]
            with kl.when(_is_inside(spot, x)):
                out.at(*place)[tap * tap_stride] = x.at(*place[:2], *spot).load()
            with kl.otherwise():
                out.at(*place)[tap * tap_stride] = 0


def plan_max_pool(out: Operand, indices: Operand, x: Operand, window: Window | None) -> list[Step]:
    """With no window, it is adaptive."""
    axes = _axes(window) if window else []
    return [_max_pool.launch(_array(out), _array(indices), _array(x), axes, threads=out.numel)]


@grid.kernel
def _max_pool(result: list[Any], found: list[Any], source: list[Any], axes: list[list[kl.Value]]) -> None:
    out, indices, x = _Array(*result), _Array(*found), _Array(*source)
    dtype = dtypes.widened(x.base.dtype)
    with out.own_place() as place:
        if axes:
            starts = [index * axis[1] for index, axis in zip(place[2:], axes)]
        else:
            bins = list(zip(place[2:], x.shape[2:], out.shape[2:]))
            starts = [index * size // count for index, size, count in bins]
            stops = [((index + 1) * size + count - 1) // count for index, size, count in bins]
            axes = [[stop - start, 1, 0, 1] for start, stop in zip(starts, stops)]  # type: ignore[list-item]
        lowest = -math.inf if dtype.is_floating_point else dtype.is_signed and np.iinfo(dtype._numpy).min
        best, winner = kl.Variable(kl.constant(lowest, dtype)), kl.Variable(-1)
        for _, shifts in _taps(axes):
            spot = [start + shift for start, shift in zip(starts, shifts)]
            with kl.when(_is_inside(spot, x)):
                value = x.at(*place[:2], *spot).load().to(dtype)
                with kl.when((value > best.value) | (value != value) | (winner.value < 0)):
                    best.value, winner.value = value, (spot[0] * x.shape[3] + spot[1]) * x.shape[4] + spot[2]
        out.at(*place).store(best.value.to(out.base.dtype))
        indices.at(*place).store(kl.maximum(winner.value, 0))  # a dilated window can miss the input altogether


def plan_resample(out: Operand, x: Operand, dim: int, filter: filters.Filter) -> list[Step]:
    """Along one dimension."""
    first, count, weights = filters.taps(filter, dtypes.widened(out.dtype))
    rows = np.column_stack([first, count, weights.astype(np.float64).view(np.int64)])
    of_rows = [rows.shape[1] * (own == dim) for own in range(len(out.shape))]
    of_x = [stride * (own != dim) for own, stride in enumerate(x.strides)]
    walk = walk_over(out.shape, [out.strides, of_x, of_rows])
    return [_resample.launch(out, x, Table(rows.ravel()), out.numel, x.strides[dim], walk, threads=out.numel)]


@grid.kernel
def _resample(
    out: kl.Pointer, x: kl.Pointer, rows: kl.Pointer, count: kl.Value, stride: kl.Value, walk: list[Any]
) -> None:
    with kl.when(grid.global_thread() < count):
        out, x, row = (base + offset for base, offset in zip((out, x, rows), offsets_at(walk, grid.global_thread())))
        total = kl.Variable(kl.constant(0, dtype := dtypes.widened(out.dtype)))
        for tap in kl.loop(row[1]):
            weight = row[2 + tap].bitcast(dtypes.float64).to(dtype)
            total.value = kl.fma(x[(row[0] + tap) * stride].to(dtype), weight, total.value)
        out.store(total.value.to(out.dtype))
