"""The implicit matrix product behind convolutions: `out[row, column] = sum(a[row + depth] * b[depth, column])`.

Rows and depth are boxes, so a filter's taps and an image's pixels may both move through `a`, which is read in place.
A task packs its own panels of `b`, sums a block of `out` in scratch, and writes it out in any layout.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64
from fluvial.ir.steps import Operand, Step, Table, temporary
from fluvial.ir.target import Target
from fluvial.kernels.boxes import BoxMatrix, box, list_offsets, outer_loop, read_block, write_block
from fluvial.kernels.convolution.inner_loop import add_tile
from fluvial.kernels.convolution.prefetch import PrefetchQueue
from fluvial.kernels.convolution.tasks import digits, even_share, plan_slice_sum, wanted_tasks
from fluvial.kernels.tile import Matrix, Tile, largest_tile, narrowed

_PANEL_BYTES = 16 * 1024  # half of a first-level cache
_MOST_ROWS, _MOST_COLUMNS = 384, 64
_LEAST_SLICE = 1024
_ROWS_AHEAD = 24


class Axis(NamedTuple):
    """A size, and each operand's stride along it."""

    size: int
    out: int = 0
    a: int = 0
    b: int = 0
    bias: int = 0


class Contraction(NamedTuple):
    """`b` does not vary over the rows, nor `out` over the depth.

    If `is_broadcast`, `a` is constant over the columns. If not, it is contiguous, and readable for a vector beyond.
    """

    out: Operand
    a: Operand
    b: Operand
    bias: Operand | None
    batch: Axis
    rows: Sequence[Axis]
    depth: Sequence[Axis]
    columns: Axis
    is_broadcast: bool = True


def plan_contraction(target: Target, problem: Contraction, is_flat: bool = False) -> list[Step]:
    """If `out` is all of a contiguous array, `is_flat` lets tasks share the depth, and then add up their slices."""
    out, a, b, bias, batch, row_axes, depth_axes, columns, _ = problem
    tile = largest_tile(target, out.dtype)
    row_axes, depth_axes = sorted(row_axes, key=lambda axis: -axis.out), sorted(depth_axes, key=lambda axis: -axis.b)
    rows, depth = (math.prod(axis.size for axis in axes) for axes in (row_axes, depth_axes))

    # Tall blocks spread the cost of packing `b`, and wide ones that of fetching `a`. Width gives way first.
    wanted = wanted_tasks(batch.size * rows * depth * max(columns.size, tile.lanes))
    row_block = even_share(rows, _MOST_ROWS, tile.rows)
    column_block = even_share(columns.size, _MOST_COLUMNS, tile.width)

    def blocks() -> int:
        return batch.size * -(-rows // row_block) * -(-columns.size // column_block)

    slices = max(min(-(-wanted // max(blocks(), 1)), depth // _LEAST_SLICE), 1) if is_flat else 1
    while blocks() * slices < wanted and column_block > tile.width:
        column_block = even_share(columns.size, max(column_block // 2, tile.width), tile.width)
    while blocks() * slices < wanted // 2 and row_block > _MOST_ROWS // 4:
        row_block = even_share(rows, row_block // 2, tile.rows)
    slice_depth = -(-depth // slices)
    chunk = even_share(slice_depth, max(_PANEL_BYTES // (tile.width * out.dtype.itemsize), 128), 4)

    sums = temporary(out.dtype, (slices, out.numel)) if slices > 1 else out
    launch = _contract.launch(
        [sums, a, b, b if bias is None else bias],
        int(bias is not None),
        [[*batch], [*columns]],
        [rows, row_block, box((axis.size, axis.out) for axis in row_axes), _box_in_a(row_axes)],
        [depth, chunk, box((axis.size, axis.b) for axis in depth_axes), _box_in_a(depth_axes)],
        column_block,
        [slices, slice_depth, out.numel],
        tasks=blocks() * slices,
        scratch=(chunk * tile.width + row_block * column_block) * out.dtype.itemsize + 8 * (chunk + 1 + row_block),
        tile=tile,
        is_broadcast=problem.is_broadcast,
    )
    return [launch, plan_slice_sum(target, out, sums, slices)] if is_flat else [launch]


def _box_in_a(axes: Sequence[Axis]) -> Table:
    return box((axis.size, axis.a) for axis in axes)


@kl.kernel
def _contract(
    operands: list[kl.Pointer],
    has_bias: kl.Value,
    axes: list[list[kl.Value]],
    rows: list,
    depth: list,
    column_block: kl.Value,
    slices: list[kl.Value],
    *,
    tile: Tile,
    is_broadcast: bool,
) -> None:
    (batch_size, *_), (column_count, out_stride, a_stride, b_stride, bias_stride) = axes
    row_count, row_block, rows_in_out, rows_in_a = rows
    depth_count, chunk, depth_in_b, depth_in_a = depth
    slice_count, slice_depth, slice_stride = slices
    lanes, width = tile.lanes, tile.width

    counts = [(column_count - 1) // column_block + 1, (row_count - 1) // row_block + 1, slice_count]
    column_number, row_number, slice_number, batch_number = digits(kl.task(), [*counts, batch_size])
    first_column, first_row = column_number * column_block, row_number * row_block
    for number, (_, *strides) in zip([batch_number, first_column], axes):
        operands = [operand + number * stride for operand, stride in zip(operands, strides)]
    out, a, b, bias = operands
    height = kl.minimum(row_block, row_count - first_row)
    breadth = kl.minimum(column_block, column_count - first_column)

    panel = Matrix(kl.scratch(tile.dtype), width)
    totals = panel.at(chunk)
    row_offsets = (totals + row_block * column_block).cast(int64)
    depth_offsets = row_offsets + row_block
    list_offsets(row_offsets, rows_in_a, first_row, height)
    for row in kl.loop(height, row_block):
        row_offsets[row] = row_offsets[0]  # the last tile's spare rows must read somewhere

    def panels() -> Iterator[tuple[kl.Value, kl.Value, Matrix]]:
        for column in outer_loop(0, breadth, width):
            yield column, kl.minimum(breadth - column, width), Matrix(totals + column * row_block, width)

    for column, columns, block in panels():
        panel.start.store(kl.constant(0, tile.dtype, width))
        with kl.when(has_bias != 0):
            for lane in kl.loop(columns):
                panel.start[lane] = bias[(column + lane) * bias_stride]
        initial = panel.start.load(width)
        for row in kl.loop(row_block):
            block.at(row).store(initial)

    def in_b(column: kl.Value) -> BoxMatrix:
        return BoxMatrix(b + column * b_stride, depth_in_b, b_stride)

    def in_out(column: kl.Value) -> BoxMatrix:
        return BoxMatrix(out + (slice_number * slice_stride + column * out_stride), rows_in_out, out_stride)

    def row_ahead(row: kl.Value, here: kl.Value, onward: kl.Value) -> Callable[[kl.Value, kl.Value], kl.Pointer]:
        """After the last rows come the first ones again, at the next panel's offset."""
        again = row_offsets[kl.minimum(kl.maximum(row - height, 0), height - 1)] + onward
        start = a + kl.select(row < height, row_offsets[kl.minimum(row, height - 1)] + here, again)
        return lambda _, offset: start + offset

    queue = PrefetchQueue()
    stop = kl.minimum((slice_number + 1) * slice_depth, depth_count)
    for first in outer_loop(slice_number * slice_depth, stop, chunk):
        steps = kl.minimum(chunk, stop - first)
        list_offsets(depth_offsets, depth_in_a, first, steps + 1)
        for column, columns, block in panels():
            read_block(panel, in_b(column), first, steps, columns, lanes)
            wraps = column + width >= breadth
            next_column, next_first = kl.select(wraps, 0, column + width), kl.select(wraps, first + steps, first)
            next_columns = kl.minimum(breadth - next_column, width)
            queue.clear()
            queue.add_block(in_b(next_column), next_first, kl.minimum(chunk, stop - next_first), next_columns)
            with kl.when(first + steps == stop):
                queue.add_block(in_out(column), first_row, height, columns)
            onward = kl.select(wraps, depth_offsets[steps] - depth_offsets[0], 0) + next_column * a_stride
            for narrow in narrowed(tile, columns):
                for row in outer_loop(0, height, tile.rows):
                    starts = [a + (row_offsets[row + step] + column * a_stride) for step in range(tile.rows)]
                    ahead = row_ahead(row + _ROWS_AHEAD, column * a_stride, onward)
                    add_tile(block.skip(row), starts, depth_offsets, panel, steps, narrow, queue, ahead, is_broadcast)

    for column, columns, block in panels():
        write_block(in_out(column), block, first_row, height, columns, lanes)
