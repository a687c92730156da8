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
from fluvial.kernels.convolution.prefetch import PrefetchQueue
from fluvial.kernels.tile import Matrix, Sums, Tile, largest_tile, narrowed, spans

_PANEL_BYTES = 16 * 1024  # half of a first-level cache
_MOST_ROWS, _MOST_COLUMNS = 384, 64
_LEAST_SLICE = 1024
_SUMS_PER_TASK = 4096
_ROWS_AHEAD = 24
_UNROLL = 4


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
    is_broadcast: bool


def plan_contraction(target: Target, problem: Contraction, is_flat: bool = False) -> list[Step]:
    """If `out` is all of a contiguous array, `is_flat` lets tasks share the depth, and then add up their slices."""
    out, a, b, bias, batch, row_axes, depth_axes, columns, _ = problem
    tile = largest_tile(target, out.dtype)
    row_axes, depth_axes = sorted(row_axes, key=lambda axis: -axis.out), sorted(depth_axes, key=lambda axis: -axis.b)
    rows, depth = (math.prod(axis.size for axis in axes) for axes in (row_axes, depth_axes))

    # Tall blocks spread the cost of packing `b`, and wide ones that of fetching `a`. Width gives way first.
    wanted = wanted_tasks(batch.size * rows * depth * max(columns.size, tile.lanes))
    row_block, column_block = (
        even_share(rows, _MOST_ROWS, tile.rows),
        even_share(columns.size, _MOST_COLUMNS, tile.width),
    )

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


def plan_slice_sum(target: Target, out: Operand, sums: Operand, slices: int) -> Step:
    """Add up contiguous copies of `out`. If there is one slice, it is `out` itself."""
    tasks = -(-out.numel // _SUMS_PER_TASK) if slices > 1 else 0
    return _add_slices.launch(out, sums, slices, out.numel, tasks=tasks, lanes=target.lanes(out.dtype))


def wanted_tasks(products: int) -> int:
    """Smaller tasks repeat more packing, so beyond the first few they must be large."""
    return max(min(products >> 19, 16), min(products >> 25, 128))


def _box_in_a(axes: Sequence[Axis]) -> Table:
    return box((axis.size, axis.a) for axis in axes)


def even_share(total: int, most: int, unit: int) -> int:
    """A block size, in whole units, that cuts `total` into the fewest equal blocks of about `most` at most."""
    units = max(-(-total // unit), 1)
    return -(-units // -(-units * unit // most)) * unit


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
    height, breadth = (
        kl.minimum(row_block, row_count - first_row),
        kl.minimum(column_block, column_count - first_column),
    )

    panel = Matrix(kl.scratch(tile.dtype), width)
    totals = panel.at(chunk)
    row_offsets = (totals + row_block * column_block).cast(int64)
    depth_offsets = row_offsets + row_block
    list_offsets(row_offsets, rows_in_a, first_row, height)
    for row in kl.loop(height, row_block):
        row_offsets[row] = row_offsets[0]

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

    queue = PrefetchQueue()
    stop = kl.minimum((slice_number + 1) * slice_depth, depth_count)
    for first in outer_loop(slice_number * slice_depth, stop, chunk):
        steps = kl.minimum(chunk, stop - first)
        is_last = first + steps == stop
        list_offsets(depth_offsets, depth_in_a, first, steps + 1)
        for column, columns, block in panels():
            read_block(panel, in_b(column), first, steps, columns, lanes)
            wraps = column + width >= breadth
            next_column, next_first = kl.select(wraps, 0, column + width), kl.select(wraps, first + steps, first)
            next_columns = kl.minimum(breadth - next_column, width)
            queue.clear()
            queue.add_block(in_b(next_column), next_first, kl.minimum(chunk, stop - next_first), next_columns)
            with kl.when(is_last):
                queue.add_block(in_out(column), first_row, height, columns)
            # After the last rows come the first rows of the next panel, which may lie further along the depth.
            onward = kl.select(wraps, depth_offsets[steps] - depth_offsets[0], 0) + next_column * a_stride
            for narrow in narrowed(tile, columns):
                for row in outer_loop(0, height, tile.rows):
                    starts = [a + (row_offsets[row + step] + column * a_stride) for step in range(tile.rows)]
                    later = row + _ROWS_AHEAD
                    ahead = a + (
                        row_offsets[kl.select(later < height, later, kl.minimum(later - height, height - 1))]
                        + kl.select(later < height, column * a_stride, onward)
                    )
                    add_tile(
                        block.skip(row), starts, depth_offsets, panel, steps, narrow, queue, _along(ahead), is_broadcast
                    )

    for column, columns, block in panels():
        write_block(in_out(column), block, first_row, height, columns, lanes)


def _along(row: kl.Pointer) -> Callable[[kl.Value, kl.Value], kl.Pointer]:
    return lambda _, offset: row + offset


def digits(number: kl.Value, bases: Sequence[kl.Value]) -> list[kl.Value]:
    found = []
    for base in bases:
        found.append(number % base)
        number //= base
    return found


def add_tile(
    block: Matrix,
    starts: Sequence[kl.Pointer],
    offsets: kl.Pointer,
    panel: Matrix,
    steps: kl.Value,
    tile: Tile,
    queue: PrefetchQueue,
    ahead: Callable[[kl.Value, kl.Value], kl.Pointer],
    is_broadcast: bool = True,
) -> None:
    """Add to a tile of `block`. Each step prefetches `ahead(step, offset)`, and every few one line of the queue."""
    sums, lanes = Sums(tile), tile.lanes

    def add_step(step: kl.Value) -> None:
        offset = offsets[step]
        ahead(step, offset).prefetch()
        vectors = [panel.at(step, vector * lanes).load(lanes) for vector in range(tile.vectors)]
        for row, column, cell in sums:
            factor = starts[row][offset] if is_broadcast else (starts[row] + offset + column).load(lanes)
            cell.value = kl.fma(factor, vectors[column // lanes], cell.value)

    # Narrow tiles are rare, and not worth the time to compile them unrolled.
    unrolled = steps & -_UNROLL if tile.width == panel.row_stride else 0
    if tile.width == panel.row_stride:
        for first in kl.loop(0, unrolled, _UNROLL):
            queue.fetch_one()
            for number in range(_UNROLL):
                add_step(first + number)
    for step in kl.loop(unrolled, steps):
        add_step(step)
    sums.add(block)
    sums.store(block)


@kl.kernel
def _add_slices(out: kl.Pointer, slices: kl.Pointer, count: kl.Value, size: kl.Value, *, lanes: int) -> None:
    first = kl.task() * _SUMS_PER_TASK
    for start, length in spans(kl.minimum(size - first, _SUMS_PER_TASK), 4 * lanes):
        total = kl.Variable(kl.constant(0, out.dtype, length))
        for number in kl.loop(count):
            total.value += (slices + (number * size + first + start)).load(length)
        (out + (first + start)).store(total.value)
