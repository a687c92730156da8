"""Gather and scatter, which are one kernel run in opposite directions.

The kernel walks the index's shape as planes of rows and columns. At each place it moves one element between the
`listed` operand, which has that shape too, and the `addressed` one, whose position along `dim` the index gives.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Literal, NamedTuple

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.steps import Operand, Step, Table
from fluvial.ir.target import Target

_Combine = Callable[[kl.Value, kl.Value], kl.Value]
_Mode = Literal["gather", "scatter"] | _Combine  # a scatter may combine the old element with the new
_BITS = {1: dtypes.uint8, 2: dtypes.uint16, 4: dtypes.uint32, 8: dtypes.uint64}
_ELEMENTS_PER_TASK = 1 << 14
_MOST_OWNERS = 16
_AT_ONCE = 8


class _Axis(NamedTuple):
    """A size, and the three operands' strides along it."""

    size: int
    listed: int
    addressed: int
    indices: int


_UNIT = _Axis(1, 0, 0, 0)


def is_native(dtype: DType, accumulate: bool) -> bool:
    if accumulate:
        return dtype._kind is dtypes.Kind.INTEGER or dtype in (dtypes.float32, dtypes.float64)
    return dtype.itemsize in _BITS


def plan_gather(
    target: Target, out: Operand, source: Operand, index: Operand, dim: int, error: Callable[[int], Exception]
) -> list[Step]:
    """`out[.., i, ..] = source[.., index[.., i, ..], ..]`, with `i` at `dim`."""
    return _plan(target, out, source, index, dim, "gather", error)


def plan_scatter(
    target: Target,
    out: Operand,
    index: Operand,
    source: Operand,
    dim: int,
    accumulate: bool,
    error: Callable[[int], Exception],
) -> list[Step]:
    """Set or add to `out[.., index[.., i, ..], ..]` from `source[.., i, ..]`, in place and in order of `i`."""
    return _plan(target, source, out, index, dim, operator.add if accumulate else "scatter", error)


def plan_scatter_reduce(
    target: Target,
    out: Operand,
    index: Operand,
    source: Operand,
    dim: int,
    combine: _Combine,
    error: Callable[[int], Exception],
) -> list[Step]:
    """`plan_scatter`, with any way to accumulate."""
    return _plan(target, source, out, index, dim, combine, error)


def _plan(
    target: Target,
    listed: Operand,
    addressed: Operand,
    index: Operand,
    dim: int,
    mode: _Mode,
    error: Callable[[int], Exception],
) -> list[Step]:
    if not callable(mode):
        bits = _BITS[listed.dtype.itemsize]
        listed, addressed = listed._replace(dtype=bits), addressed._replace(dtype=bits)
    axes = list(map(_Axis, index.shape, listed.strides, addressed.strides, index.strides))
    along = axes.pop(dim)._replace(addressed=0)
    *planes, across = _merged(axes) or [_UNIT]
    along_is_inner = along.size > 1 and (
        across is _UNIT or along.listed + along.indices < across.listed + across.indices
    )
    rows, columns = (across, along) if along_is_inner else (along, across)

    # Writes along `dim` may collide, so a scatter never cuts that axis. It shares out the destination rows instead.
    column_block = max(columns.size, 1)
    has_whole_rows = not along_is_inner and columns.indices == 0
    if mode == "gather" or not along_is_inner:
        column_block = min(column_block, _ELEMENTS_PER_TASK)
    row_block, owners = max(rows.size, 1), 1
    if mode == "gather" or along_is_inner:
        row_block = min(row_block, -(-_ELEMENTS_PER_TASK // column_block))
    elif has_whole_rows:
        # Every owner scans all the indices, which only long rows repay.
        worthwhile = min(row_block * column_block // _ELEMENTS_PER_TASK, column_block // 32, _MOST_OWNERS)
        owners = 1 << max(worthwhile.bit_length() - 1, 0)
    else:
        column_block = min(column_block, max(_ELEMENTS_PER_TASK // row_block, 256))
    plane_count = math.prod(axis.size for axis in planes)
    plane_block = -(-_ELEMENTS_PER_TASK // (row_block * column_block))
    tasks = owners * -(-plane_count // plane_block) * -(-rows.size // row_block) * -(-columns.size // column_block)
    launch = _move.launch(
        [listed, addressed, index],
        Table([word for axis in reversed(planes) for word in axis]),
        [len(planes), plane_count, plane_block],
        [row_block, *rows],
        [column_block, *columns],
        addressed.shape[dim],
        addressed.strides[dim],
        owners,
        tasks=tasks,
        error=error,
        mode=mode,
        lanes=target.lanes(listed.dtype),
    )
    return [launch]


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """The fewest axes that cover the same elements, outermost first."""
    merged: list[_Axis] = []
    for axis in sorted(axes, key=lambda axis: -axis.listed - axis.addressed):
        if merged and merged[-1][1:] == tuple(stride * axis.size for stride in axis[1:]):
            merged[-1] = axis._replace(size=axis.size * merged[-1].size)
        elif axis.size != 1:
            merged.append(axis)
    return merged


@kl.kernel
def _move(
    operands: list[kl.Pointer],
    plane_axes: kl.Pointer,
    planes: list[kl.Value],
    rows: list[kl.Value],
    columns: list[kl.Value],
    bound: kl.Value,
    index_stride: kl.Value,
    owners: kl.Value,
    *,
    mode: _Mode,
    lanes: int,
) -> None:
    rank, plane_count, plane_block = planes
    row_block, row_count, *row_strides = rows
    column_block, column_count, *column_strides = columns
    listed_step, addressed_step, index_step = column_strides

    def move(listed: kl.Pointer, addressed: kl.Pointer, lanes: int = 1) -> None:
        if mode == "gather":
            listed.store(addressed.load(lanes))
        else:
            addressed.store(mode(addressed.load(lanes), listed.load(lanes)) if callable(mode) else listed.load(lanes))

    def checked(position: kl.Value) -> kl.Value:
        kl.require(position.bitcast(dtypes.uint64) < bound.bitcast(dtypes.uint64), position)
        return position

    def move_whole_row(listed: kl.Pointer, addressed: kl.Pointer) -> None:
        for column in kl.loop(0, vector_width, lanes):
            move(listed + column, addressed + column, lanes)
        for column in kl.loop(vector_width, width):
            move(listed + column * listed_step, addressed + column * addressed_step)

    def move_each(listed: kl.Pointer, addressed: kl.Pointer, index: kl.Pointer) -> None:
        """Where `dim` is innermost, several indices are checked at once. A bad one is left for the last loop."""
        done = kl.Variable(0)

        def are_next_in_range() -> kl.Value:
            positions = (index + done.value).load(_AT_ONCE, (done.value < run_width).spread(_AT_ONCE))
            is_stray = positions.bitcast(dtypes.uint64) >= bound.bitcast(dtypes.uint64)
            return (done.value < run_width) & ~kl.any_lane(is_stray)

        with kl.repeat(are_next_in_range):
            for lane in range(_AT_ONCE):
                move(listed + done.value + lane, addressed + (index + done.value)[lane])
            done.value += _AT_ONCE
        for column in kl.loop(done.value, width):
            position = checked(index[column * index_step])
            move(listed + column * listed_step, addressed + (column * addressed_step + position * index_stride))

    owner, block = kl.task() & (owners - 1), kl.task() // owners
    column_blocks, row_blocks = (column_count - 1) // column_block + 1, (row_count - 1) // row_block + 1
    first_column, block = block % column_blocks * column_block, block // column_blocks
    first_row, first_plane = block % row_blocks * row_block, block // row_blocks * plane_block
    width = kl.minimum(column_block, column_count - first_column)
    vector_width = kl.select((listed_step == 1) & (addressed_step == 1), width & -lanes, 0)
    is_innermost = (listed_step == 1) & (index_step == 1) & (index_stride == 1) & (addressed_step == 0)
    run_width = kl.select(is_innermost, width & -_AT_ONCE, 0)

    for plane in kl.loop(first_plane, kl.minimum(first_plane + plane_block, plane_count)):
        starts, rest = [kl.Variable(first_column * stride) for stride in column_strides], kl.Variable(plane)
        for number in kl.loop(rank):
            axis = plane_axes + number * len(_UNIT)
            coordinate, rest.value = rest.value % axis[0], rest.value // axis[0]
            for word, start in enumerate(starts, 1):
                start.value += coordinate * axis[word]
        for row in kl.loop(first_row, kl.minimum(first_row + row_block, row_count)):
            listed, addressed, index = (
                operand + (start.value + row * stride) for operand, start, stride in zip(operands, starts, row_strides)
            )
            with kl.when(index_step == 0):
                position = checked(index.load())
                with kl.when(position & (owners - 1) == owner):
                    move_whole_row(listed, addressed + position * index_stride)
            with kl.otherwise():
                move_each(listed, addressed, index)
