"""Scans: each element of the result follows from the one before it, and from the operands' elements at its place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.steps import Operand, Step
from fluvial.ir.target import Target
from fluvial.kernels.batch import batch_item, batch_table, merged_batch

_ELEMENTS_PER_TASK = 1 << 14
_COLUMNS_PER_TASK = 256


class Scanner(NamedTuple):
    """`total = step(total, *elements)`, from `initial` on. Floats keep their totals in float64."""

    initial: Callable[[DType], float]
    step: Callable[..., kl.Value]
    reference: Callable[..., Any]  # the whole scan, along the first axis of arrays


def is_native(dtype: DType) -> bool:
    return dtype._kind is dtypes.Kind.INTEGER or dtype in (dtypes.float32, dtypes.float64)


def plan_scan(
    target: Target, scanner: Scanner, out: Operand, sources: Sequence[Operand], dim: int, reverse: bool
) -> list[Step]:
    length, operands = out.shape[dim], [out, *sources]
    others = [other for other in range(len(out.shape)) if other != dim]
    firsts = [(length - 1) * operand.strides[dim] if reverse else 0 for operand in operands]
    steps = [-operand.strides[dim] if reverse else operand.strides[dim] for operand in operands]
    batch = merged_batch([operand.permute([*others, dim]) for operand in operands], len(others))
    # Scans that lie side by side in memory advance together, in the lanes of vectors.
    width = batch.pop(0)[0] if batch and set(batch[0][1:]) == {1} else 1
    count = math.prod(size for size, *_ in batch) if out.numel else 0
    block = -(-_ELEMENTS_PER_TASK // max(length * min(width, _COLUMNS_PER_TASK), 1))
    tasks = -(-count // block) * -(-width // _COLUMNS_PER_TASK)
    args: list[Any] = [operands, firsts, steps, length, batch_table(batch), count, block]
    lanes = target.lanes(_total_dtype(out.dtype))
    return [
        _scan_rows.launch(*args, tasks=tasks if width == 1 else 0, scanner=scanner),
        _scan_columns.launch(*args, width, tasks=0 if width == 1 else tasks, scanner=scanner, lanes=lanes),
    ]


def _total_dtype(dtype: DType) -> DType:
    return dtypes.float64 if dtype.is_floating_point else dtype


@kl.kernel
def _scan_rows(
    operands: list[kl.Pointer],
    firsts: list[kl.Value],
    steps: list[kl.Value],
    length: kl.Value,
    batch: kl.Pointer,
    count: kl.Value,
    block: kl.Value,
    *,
    scanner: Scanner,
) -> None:
    dtype = _total_dtype(operands[0].dtype)
    for item in kl.loop(kl.task() * block, kl.minimum((kl.task() + 1) * block, count)):
        starts = batch_item(batch, item, [operand + first for operand, first in zip(operands, firsts)])
        total = kl.Variable(kl.constant(scanner.initial(dtype), dtype))
        for index in kl.loop(length):
            out, *sources = (start + index * step for start, step in zip(starts, steps))
            total.value = scanner.step(total.value, *(source.load().to(dtype) for source in sources))
            out.store(total.value.to(out.dtype))


@kl.kernel
def _scan_columns(
    operands: list[kl.Pointer],
    firsts: list[kl.Value],
    steps: list[kl.Value],
    length: kl.Value,
    batch: kl.Pointer,
    count: kl.Value,
    block: kl.Value,
    width: kl.Value,
    *,
    scanner: Scanner,
    lanes: int,
) -> None:
    dtype = _total_dtype(operands[0].dtype)
    strips = (width - 1) // _COLUMNS_PER_TASK + 1
    first_item, left = kl.task() // strips * block, kl.task() % strips * _COLUMNS_PER_TASK
    columns = kl.minimum(width - left, _COLUMNS_PER_TASK)
    totals = kl.local(dtype, _COLUMNS_PER_TASK)

    def advance(row: list[kl.Pointer], column: kl.Value, mask: kl.Value | None) -> None:
        out, *sources = (start + column for start in row)
        total = scanner.step((totals + column).load(lanes), *(source.load(lanes, mask).to(dtype) for source in sources))
        (totals + column).store(total)
        out.store(total.to(out.dtype), mask)

    for item in kl.loop(first_item, kl.minimum(first_item + block, count)):
        starts = batch_item(batch, item, [operand + (first + left) for operand, first in zip(operands, firsts)])
        for column in kl.loop(0, columns, lanes):
            (totals + column).store(kl.constant(scanner.initial(dtype), dtype, lanes))
        for index in kl.loop(length):
            row, whole = [start + index * step for start, step in zip(starts, steps)], columns & -lanes
            for column in kl.loop(0, whole, lanes):
                advance(row, column, None)
            with kl.when(whole < columns):
                advance(row, whole, kl.first_lanes(columns - whole, lanes))
