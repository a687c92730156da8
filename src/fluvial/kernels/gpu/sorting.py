"""Sorting's keys, the ranks in short rows, and binary search."""

from __future__ import annotations

from typing import Any

from fluvial.ir import dtypes, grid
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step
from fluvial.kernels.gpu.walk import pointers_at, walk_along

LONGEST_COUNTED = 512
_LEAST, _GREATEST = -(2**63), 2**63 - 1


def _key(x: kl.Value) -> kl.Value:
    """An int64 that sorts as `x` does, with NaN above all and the two zeros equal."""
    if not x.dtype.is_floating_point:
        return x.bitcast(dtypes.int64) ^ _LEAST if x.dtype is dtypes.uint64 else x.to(dtypes.int64)
    wide = x.to(dtypes.float64) + 0.0
    bits = wide.bitcast(dtypes.int64)
    return kl.select(wide != wide, _GREATEST, bits ^ ((bits >> 63) & _GREATEST))


def plan_keys(keys: Operand, x: Operand, descending: bool) -> list[Step]:
    walk = walk_along(range(len(x.shape)), keys, x)
    return [_keys.launch([keys, x], x.numel, -descending, walk, threads=x.numel)]


@grid.kernel
def _keys(operands: list[kl.Pointer], count: kl.Value, flip: kl.Value, walk: list[Any]) -> None:
    with kl.when(grid.global_thread() < count):
        key, x = pointers_at(walk, grid.global_thread(), operands)
        key.store(_key(x.load()) ^ flip)


def plan_counting(out: Operand, keys: Operand, start: int) -> list[Step]:
    """Each of the contiguous `keys` counts those of its row that come before it."""
    sizes = [keys.numel, keys.shape[-1], start, out.shape[-1], out.strides[-1]]
    return [_count.launch(out, keys, [*sizes], walk_along(range(len(out.shape) - 1), out), threads=keys.numel)]


@grid.kernel
def _count(out: kl.Pointer, keys: kl.Pointer, sizes: list[kl.Value], rows: list[Any]) -> None:
    total, length, start, count, stride = sizes
    with kl.when(grid.global_thread() < total):
        row, own, rank = grid.global_thread() // length, grid.global_thread() % length, kl.Variable(-start)
        mine = keys[grid.global_thread()]
        for other in kl.loop(length):
            theirs = keys[row * length + other]
            rank.value += ((theirs < mine) | ((theirs == mine) & (other < own))).to(dtypes.int64)
        with kl.when((rank.value >= 0) & (rank.value < count)):
            pointers_at(rows, row, [out])[0][rank.value * stride] = own


def plan_search(out: Operand, sequence: Operand, values: Operand, right: bool) -> list[Step]:
    starts = sequence.view(out.shape, (*sequence.strides[:-1], 0))
    args: list[Any] = [[out, starts, values], out.numel, sequence.shape[-1], sequence.strides[-1]]
    return [
        _search.launch(*args, walk_along(range(len(out.shape)), out, starts, values), threads=out.numel, right=right)
    ]


@grid.kernel
def _search(
    operands: list[kl.Pointer], count: kl.Value, length: kl.Value, stride: kl.Value, walk: list[Any], *, right: bool
) -> None:
    with kl.when(grid.global_thread() < count):
        out, sequence, values = pointers_at(walk, grid.global_thread(), operands)
        wide, low, high = dtypes.widened(values.dtype), kl.Variable(0), kl.Variable(length)
        value = values.load().to(wide)
        with kl.repeat(lambda: low.value < high.value):
            middle = (low.value + high.value) >> 1
            pivot = sequence[middle * stride].to(wide)
            is_before = pivot > value if right else pivot >= value
            low.value, high.value = (
                kl.select(is_before, low.value, middle + 1),
                kl.select(is_before, middle, high.value),
            )
        out.store(low.value)
