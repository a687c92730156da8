"""Cuts a loop nest into tasks, by its sizes alone."""

from __future__ import annotations

import math
from typing import NamedTuple

from fluvial.ir import dtypes
from fluvial.ir.nest import LoopNest
from fluvial.ir.steps import Argument, Step, Table, choose, temporary
from fluvial.ir.target import Target
from fluvial.kernels.loops import schedules
from fluvial.kernels.loops.accumulators import MAX_COLUMNS, SLOT, ColumnAccumulators
from fluvial.kernels.loops.body import Body, analyse
from fluvial.kernels.loops.cursor import dims_table
from fluvial.kernels.loops.space import Access, Schedule, Space, classify, find_output_stores, simplify, volume
from fluvial.kernels.loops.sweep import MAX_LANES, Variant
from fluvial.kernels.loops.transposing import plan_transposing

# A task's least work, in elements times instructions: a few microseconds.
_TASK_WORK = 1 << 18
# What memory adds to an element's instructions, and what starting a run costs, in elements.
_ELEMENT_OVERHEAD, _RUN_OVERHEAD = 12, 32
_MAX_TASKS = 256
# A reduction with fewer tasks than this shares out its elements too.
_ENOUGH_TASKS = 32
# Fewer rows than this would not pay for saving and absorbing a row of partial results.
_LEAST_ROWS = 64
# The columns of a transposing task. Each keeps a cache line busy.
_TRANSPOSED_COLUMNS = 32


class _Axis(NamedTuple):
    length: int
    share: int
    shares: int


def _cut(length: int, share: int, multiple: int = 1) -> _Axis:
    """Even shares of at most `share`, rounded up to a `multiple`."""
    if length <= share:
        return _Axis(length, length, 1)
    share = _ceil_div(_ceil_div(length, _ceil_div(length, max(share, 1))), multiple) * multiple
    return _Axis(length, share, _ceil_div(length, share))


def _whole(length: int) -> _Axis:
    return _Axis(length, length, 1)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _grid(*axes: _Axis) -> tuple[Table, int]:
    return Table([word for axis in axes for word in axis]), math.prod([axis.shares for axis in axes])


def _body(nest: LoopNest) -> Body:
    return analyse(nest.body, tuple([operand.dtype for operand in nest.operands]))


def is_native(target: Target, nest: LoopNest) -> bool:
    """Whether `plan_loops` can run `nest`."""
    body = _body(nest)
    return body.has_native_form and (target.converts_float16 or dtypes.float16 not in body.dtypes)


def plan_loops(target: Target, nest: LoopNest) -> list[Step]:
    body = _body(nest)
    space = simplify(nest, body)
    output_stores = find_output_stores(space, body)
    variant = Variant(target, body, classify(nest, space, body, output_stores), output_stores)
    grain = max(_TASK_WORK // (sum(body.costs) + _ELEMENT_OVERHEAD), math.prod(nest.shape) // _MAX_TASKS, MAX_LANES)
    plan = _plan_pointwise if space.schedule is Schedule.POINTWISE else _plan_reduction
    steps = plan(nest, space, variant, grain)
    transposing = plan_transposing(target, nest, space)
    return steps if transposing is None else choose(transposing.tasks > 0, [transposing], steps)


def _plan_pointwise(nest: LoopNest, space: Space, variant: Variant, grain: int) -> list[Step]:
    """`grain` is the number of elements that make a task."""
    dims, columns = space.kept, grain
    if dims and Access.STRIDED in variant.accesses[: len(nest.operands)]:
        # If a strided operand is dense along another dimension, walk that next, while its cache lines are still here.
        stream = variant.accesses.index(Access.STRIDED)
        dense = min(dims, key=lambda dim: dim.strides[stream] or math.inf)
        if 0 < dense.strides[stream] < space.inner.strides[stream]:
            dims = sorted(dims, key=lambda dim: dim is not dense)
            columns = max(_TRANSPOSED_COLUMNS, grain // max(dense.size, 1) if dense.size < 16 else 0)
    inner = _cut(space.inner.size, columns, MAX_LANES)
    axes, tasks = _grid(inner, _cut(volume(dims), grain // (inner.share + _RUN_OVERHEAD)))
    tables = Table(space.inner.strides), dims_table(dims, len(variant.accesses))
    tasks = 0 if 0 in nest.shape else tasks
    return [schedules.pointwise.launch([*nest.operands], axes, *tables, tasks=tasks, error=nest.error, variant=variant)]


def _plan_reduction(nest: LoopNest, space: Space, variant: Variant, grain: int) -> list[Step]:
    body, is_rows = variant.body, space.schedule is Schedule.ROWS
    length, outputs = space.inner.size, volume(space.kept)
    runs = volume(space.reduced) if length else 0
    can_share = len(body.sweeps(variant.output_stores)) == 1

    inner = whole_inner = _whole(length) if is_rows else _cut(length, MAX_COLUMNS, MAX_LANES)
    if not (is_rows or can_share) and outputs < _ENOUGH_TASKS:
        inner = _cut(length, min(max(grain // max(runs, 1), 4 * MAX_LANES), MAX_COLUMNS), MAX_LANES)
    reduced, run_cost = _whole(runs), inner.share + _RUN_OVERHEAD
    kept = _cut(outputs, grain // (run_cost * max(runs, 1)))
    if can_share and runs * run_cost > 2 * grain and outputs * inner.shares < _ENOUGH_TASKS:
        if is_rows:
            inner = _cut(length, grain, 4 * MAX_LANES)
        reduced = _cut(runs, max(grain // (inner.share + _RUN_OVERHEAD), 1 if is_rows else _LEAST_ROWS))
    parts = reduced.shares * (inner.shares if is_rows else 1)

    width = 1 if is_rows else _ceil_div(length, MAX_LANES) * MAX_LANES
    if parts > 1:
        partials = temporary(SLOT, (outputs, parts, len(body.reductions), width))
    else:  # never read, and a temporary would cost an allocation
        partials = nest.operands[0]._replace(dtype=SLOT)
    streams = len(variant.accesses)
    tables = Table(space.inner.strides), dims_table(space.kept, streams), dims_table(space.reduced, streams)

    def launch(*axes: _Axis, save: int = 0, absorb: int = 0) -> Step:
        grid, tasks = _grid(*axes)
        args: list[Argument] = [[*nest.operands], grid, *tables, partials, save, absorb]
        tasks = tasks if outputs and (is_rows or length) else 0
        if is_rows:
            return schedules.reduce_rows.launch(*args, tasks=tasks, error=nest.error, variant=variant)
        scratch = ColumnAccumulators.scratch_bytes(body)
        return schedules.reduce_columns.launch(
            *args, width, tasks=tasks, scratch=scratch, error=nest.error, variant=variant
        )

    if parts == 1:
        return [launch(inner, reduced, kept)]
    return [
        launch(inner, reduced, _cut(outputs, 1), save=parts),
        launch(whole_inner, _whole(0), _cut(outputs, grain // (parts * width)), absorb=parts),
    ]
