"""3×3 convolution by Winograd's F(2×2, 3×3), which takes 16 products for each 2×2 cell of the output instead of 36.

A 4×4 patch of the input and a filter are each mapped to 16 *points*. Every point has a matrix product of its own, of
cells by channels with channels by out channels, and the 16 results map back to the cell. The weight's gradient is the
transpose, with cells as the depth. The maps only add and halve, so the error is about that of a direct sum; larger
cells would save more, but lose a digit, and let a NaN reach outputs that never read it. Here an infinite input
may give NaN for infinity, but only in outputs that read it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64
from fluvial.ir.steps import Argument, Operand, Step, temporary
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.boxes import BoxMatrix, box, outer_loop, read_block, unpack, write_block
from fluvial.kernels.convolution.cells import Image, Map, cell_count, image_arguments, loader, map_strip, mapped
from fluvial.kernels.convolution.inner_loop import add_tile
from fluvial.kernels.convolution.prefetch import LINE_BYTES, PrefetchQueue
from fluvial.kernels.convolution.tasks import digits, even_share, plan_slice_sum, wanted_tasks
from fluvial.kernels.tile import Index, Matrix, Tile, largest_tile, narrowed

_POINTS, _TAPS = 16, 9
_CELLS_PER_TASK = 128
_MOST_ROWS, _MOST_STEPS = 128, 128
_SLAB_BYTES = 32 << 20
_LEAST_CHANNELS, _LEAST_CELLS = 16, 8


def _from_patch(a: kl.Value, b: kl.Value, c: kl.Value, d: kl.Value) -> Sequence[kl.Value]:
    return a - c, b + c, c - b, d - b


def _from_filter(a: kl.Value, b: kl.Value, c: kl.Value) -> Sequence[kl.Value]:
    ends = (a + c) * 0.5
    return a, kl.fma(b, 0.5, ends), kl.fma(b, -0.5, ends), c


def _to_filter(a: kl.Value, b: kl.Value, c: kl.Value, d: kl.Value) -> Sequence[kl.Value]:
    middle = (b + c) * 0.5
    return a + middle, (b - c) * 0.5, middle + d


def _from_cell(a: kl.Value, b: kl.Value) -> Sequence[kl.Value]:
    return a, a + b, a - b, b


def _to_cell(a: kl.Value, b: kl.Value, c: kl.Value, d: kl.Value) -> Sequence[kl.Value]:
    return a + b + c, b - c + d


def applies(window: Window, groups: int) -> bool:
    return groups == 1 and window.size == (3, 3) and window.stride == window.dilation == (1, 1)


def pays(weight: Operand, out: Operand) -> bool:
    """Mapping patches is repaid over the channels, and mapping filters over the cells."""
    return min(weight.shape[:2]) >= _LEAST_CHANNELS and cell_count(out) >= _LEAST_CELLS


def plan_output(
    target: Target, out: Operand, x: Operand, weight: Operand, bias: Operand | None, window: Window
) -> list[Step]:
    return _plan_images(target, out, x, weight, bias, window.padding, is_flipped=False)


def plan_input_grad(target: Target, out: Operand, grad: Operand, weight: Operand, window: Window) -> list[Step]:
    padding = [2 - pixels for pixels in window.padding]
    return _plan_images(target, out, grad, weight.permute((1, 0, 2, 3)), None, padding, is_flipped=True)


def _plan_images(
    target: Target,
    out: Operand,
    x: Operand,
    weight: Operand,
    bias: Operand | None,
    padding: Sequence[int],
    is_flipped: bool,
) -> list[Step]:
    tile = largest_tile(target, out.dtype)
    panels, chunk = -(-out.shape[1] // tile.width), _chunk(tile, x.shape[1])
    steps = []
    for x_slab, out_slab in _slabs(x, out, weight):
        mapping, points, cells = _plan_points(target, x_slab, out_slab, padding)
        rows = even_share(cells, _MOST_ROWS, tile.rows)
        launch = _convolve.launch(
            image_arguments(out_slab, out),
            points,
            _filters(weight),
            int(is_flipped),
            [x, 0, 0] if bias is None else [bias, bias.strides[0], 1],
            [cells, rows, x.shape[1], chunk],
            tasks=panels * -(-cells // rows),
            scratch=_Scratch.nbytes(tile, rows, chunk),
            tile=tile,
        )
        steps += [mapping, launch]
    return steps


def plan_weight_grad(target: Target, out: Operand, grad: Operand, x: Operand, window: Window) -> list[Step]:
    tile, slabs = largest_tile(target, out.dtype), _slabs(x, grad, out)
    rows, most_cells = even_share(x.shape[1], _MOST_ROWS, tile.rows), cell_count(slabs[0][1])
    blocks = -(-out.shape[0] // tile.width) * -(-x.shape[1] // rows)
    wanted = wanted_tasks(most_cells * out.numel * _POINTS // _TAPS)
    slices = max(min(-(-wanted // max(blocks, 1)), most_cells // (2 * _MOST_STEPS)), 1)
    parts = slices * len(slabs)
    sums = temporary(out.dtype, (parts, out.numel)) if parts > 1 else out
    steps = []
    for number, (x_slab, grad_slab) in enumerate(slabs):
        mapping, points, cells = _plan_points(target, x_slab, grad_slab, window.padding)
        slice_cells = -(-cells // slices)
        chunk = _chunk(tile, slice_cells)
        launch = _correlate.launch(
            _filters(sums.view(out.shape, out.strides, number * slices * out.numel)),
            points,
            image_arguments(grad_slab, grad),
            [x.shape[1], rows, cells, chunk],
            [slices, slice_cells, out.numel],
            tasks=blocks * slices,
            scratch=_Scratch.nbytes(tile, rows, chunk),
            tile=tile,
        )
        steps += [mapping, launch]
    return [*steps, plan_slice_sum(target, out, sums, parts)]


def _slabs(x: Operand, out: Operand, weight: Operand) -> list[list[Operand]]:
    """`x` and `out`, a few images at a time, because the points take four times the memory of their image."""
    room = max(_SLAB_BYTES // x.dtype.itemsize, _POINTS * weight.numel)
    images = x.shape[0]
    share = even_share(images, max(room // max(4 * math.prod(x.shape[1:]), 1), 1), 1)
    return [
        [y.view((min(share, images - first), *y.shape[1:]), y.strides, first * y.strides[0]) for y in (x, out)]
        for first in range(0, max(images, 1), share)
    ]


def _chunk(tile: Tile, depth: int) -> int:
    """How much of the depth to take at once."""
    return even_share(depth, _MOST_STEPS * 2 // tile.vectors, LINE_BYTES // tile.dtype.itemsize)


def _plan_points(target: Target, x: Operand, out: Operand, padding: Sequence[int]) -> tuple[Step, list[Argument], int]:
    """The step that maps every patch of `x`, the `_Points` that it writes, and the number of cells."""
    line = LINE_BYTES // x.dtype.itemsize
    cells, blocks = cell_count(out), -(-x.shape[1] // line)
    # Odd numbers of cache lines keep the points, which are used together, out of each other's cache sets.
    block_stride = (cells | 1) * line
    memory = temporary(x.dtype, (_POINTS, (blocks | 1) * block_stride))
    points: list[Argument] = [memory, memory.strides[0], block_stride]
    share = even_share(cells, _CELLS_PER_TASK, 1)
    launch = _map_patches.launch(
        points,
        image_arguments(x, out),
        [*padding],
        cells,
        share,
        tasks=blocks * -(-cells // share),
        scratch=4 * (2 * share + 2) * LINE_BYTES,
        lanes=target.lanes(x.dtype),
    )
    return launch, points, cells


def _filters(weight: Operand) -> list[Argument]:
    return [weight, box(zip(weight.shape[1:], weight.strides[1:])), weight.strides[0], weight.shape[0]]


class _Points(NamedTuple):
    """The mapped patches, as [point, block of channels, cell, channel]. A block fills a cache line."""

    start: kl.Pointer
    point_stride: kl.Value
    block_stride: kl.Value

    def offset(self, cell: Index, channel: Index) -> kl.Value:
        line = LINE_BYTES // self.start.dtype.itemsize
        return (channel >> (line.bit_length() - 1)) * self.block_stride + cell * line + (channel & (line - 1))


@kl.kernel
def _map_patches(out: list, x: list, padding: list[kl.Value], cells: kl.Value, share: kl.Value, *, lanes: int) -> None:
    points, image = _Points(*out), Image(*x)
    line, shares = LINE_BYTES // image.start.dtype.itemsize, (cells - 1) // share + 1
    first, channel = kl.task() % shares * share, kl.task() // shares * line
    block = Matrix(points.start + points.offset(first, channel), line, points.point_stride)
    for strip in image.strips(first, kl.minimum(share, cells - first)):
        patches = strip._replace(y=strip.y - padding[0], x=strip.x - padding[1])
        map_strip(block.at, _from_patch, 4, image, patches, channel, kl.scratch(image.start.dtype), line, lanes)


class _Scratch:
    """A task's memory: for each point, a panel of its right-hand matrix and a block of its product."""

    def __init__(self, tile: Tile, rows: kl.Value, steps: kl.Value) -> None:
        self.tile = tile
        # A spare row each keeps the points out of each other's cache sets. The "column" stride steps between points.
        self.panels = Matrix(kl.scratch(tile.dtype), tile.width, (steps + 1) * tile.width)
        self.blocks = Matrix(self.panels.at(0, _POINTS), tile.width, (rows + 1) * tile.width)
        self.staging = Matrix(self.blocks.at(0, _POINTS), tile.width)
        self.offsets = kl.local(int64, _MOST_STEPS)
        self.queue = PrefetchQueue()
        zero = kl.constant(0, tile.dtype, tile.width)
        for row in outer_loop(_POINTS * (rows + 1)):
            self.blocks.at(row).store(zero)

    @staticmethod
    def nbytes(tile: Tile, rows: int, steps: int) -> int:
        return (_POINTS * (rows + steps + 2) + _TAPS * max(rows, steps)) * tile.width * tile.dtype.itemsize

    def add_products(
        self, points: _Points, first_row: kl.Value, rows: kl.Value, steps: kl.Value, columns: kl.Value, by_cell: bool
    ) -> None:
        """The left-hand matrices are `points`. Their rows are cells or channels, and their steps lie at `offsets`."""
        tile, line = self.tile, LINE_BYTES // self.tile.dtype.itemsize

        def ahead(step: kl.Value, offset: kl.Value) -> kl.Pointer:
            """The next point's data. If rows are cells, the steps of one line share out the rows' lines."""
            here = starts[0] + (step & (line - 1)) * (tile.rows - 1) if by_cell else starts[-1]
            return here + points.point_stride + offset

        for narrow in narrowed(tile, columns):
            for point in outer_loop(_POINTS):
                a, panel = points.start + point * points.point_stride, Matrix(self.panels.at(0, point), tile.width)
                for row in outer_loop(0, rows, tile.rows):
                    numbers = (first_row + kl.minimum(row + step, rows - 1) for step in range(tile.rows))
                    starts = [
                        a + (points.offset(number, 0) if by_cell else points.offset(0, number)) for number in numbers
                    ]
                    block = Matrix(self.blocks.at(row, point), tile.width)
                    add_tile(block, starts, self.offsets, panel, steps, narrow, self.queue, ahead)

    def results(self, function: Map, row: kl.Value, column: kl.Value) -> Iterator[kl.Value]:
        stride = self.blocks.column_stride
        return mapped(function, 4, loader(Matrix(self.blocks.at(row) + column, 4 * stride, stride), self.tile.lanes))


@kl.kernel
def _convolve(
    out: list, x: list, weight: list, is_flipped: kl.Value, bias: list, sizes: list[kl.Value], *, tile: Tile
) -> None:
    image, points, (filters, taps, filter_stride, filter_count) = Image(*out), _Points(*x), weight
    (biases, bias_stride, has_bias), (cells, rows, channels, chunk) = bias, sizes
    lanes, width = tile.lanes, tile.width
    panels = (filter_count - 1) // width + 1
    first_filter, first_cell = kl.task() % panels * width, kl.task() // panels * rows
    columns, height = kl.minimum(filter_count - first_filter, width), kl.minimum(cells - first_cell, rows)
    scratch = _Scratch(tile, rows, chunk)
    staging = scratch.staging

    own_filters = BoxMatrix(filters + first_filter * filter_stride, taps, filter_stride)
    tap_stride = (1 - 2 * is_flipped) * width
    for first in outer_loop(0, channels, chunk):
        steps = kl.minimum(chunk, channels - first)
        read_block(staging, own_filters, first * _TAPS, steps * _TAPS, columns, lanes)
        for step in outer_loop(steps):
            scratch.offsets[step] = points.offset(0, first + step)
            for column in outer_loop(0, columns, lanes):
                square = Matrix(staging.at(step * _TAPS + is_flipped * (_TAPS - 1), column), 3 * tap_stride, tap_stride)
                for point, vector in enumerate(mapped(_from_filter, 3, loader(square, lanes))):
                    (scratch.panels.at(step, point) + column).store(vector)
        scratch.queue.clear()
        following = kl.minimum(chunk, channels - first - steps)
        scratch.queue.add_block(own_filters, (first + steps) * _TAPS, following * _TAPS, columns)
        with kl.when(following == 0):
            image.add_to(scratch.queue, first_cell, height, first_filter, columns)
        scratch.add_products(points, first_cell, height, steps, columns, by_cell=True)

    addend = kl.local(tile.dtype, width)
    addend.store(kl.constant(0, tile.dtype, width))
    for column in outer_loop(columns * has_bias):
        addend[column] = biases[(first_filter + column) * bias_stride]
    for strip in image.strips(first_cell, height):
        for cell in outer_loop(strip.cells):
            for column in outer_loop(0, columns, lanes):
                for pixel, vector in enumerate(scratch.results(_to_cell, strip.done + cell, column)):
                    place = staging.at(2 * (pixel // 2 * strip.cells + cell) + pixel % 2, column)
                    place.store(vector + (addend + column).load(lanes))
        pixels = kl.minimum(2 * strip.cells, image.width - strip.x)
        for y in outer_loop(kl.minimum(image.height - strip.y, 2)):
            line = image.line(strip.image, first_filter, strip.y + y, strip.x)
            unpack(line, staging.skip(2 * y * strip.cells), pixels, columns, lanes)


@kl.kernel
def _correlate(out: list, x: list, grad: list, sizes: list[kl.Value], slices: list[kl.Value], *, tile: Tile) -> None:
    (filters, taps, filter_stride, filter_count), points, image = out, _Points(*x), Image(*grad)
    (channels, rows, cells, chunk), (slice_count, slice_cells, slice_stride) = sizes, slices
    lanes, width = tile.lanes, tile.width
    panel, block, number = digits(kl.task(), [(filter_count - 1) // width + 1, (channels - 1) // rows + 1, slice_count])
    first_filter, first_channel = panel * width, block * rows
    columns, height = kl.minimum(filter_count - first_filter, width), kl.minimum(channels - first_channel, rows)
    scratch = _Scratch(tile, rows, chunk)
    staging = scratch.staging

    own_filters = BoxMatrix(filters + (number * slice_stride + first_filter * filter_stride), taps, filter_stride)
    stop = kl.minimum((number + 1) * slice_cells, cells)
    for first in outer_loop(number * slice_cells, stop, chunk):
        steps = kl.minimum(chunk, stop - first)
        for strip in image.strips(first, steps):
            map_strip(scratch.panels.at, _from_cell, 2, image, strip, first_filter, staging.start, width, lanes)
        for step in outer_loop(steps):
            scratch.offsets[step] = points.offset(first + step, 0)
        scratch.queue.clear()
        following = kl.minimum(chunk, stop - first - steps)
        image.add_to(scratch.queue, first + steps, following, first_filter, columns)
        with kl.when(following == 0):
            scratch.queue.add_block(own_filters, first_channel * _TAPS, height * _TAPS, columns)
        scratch.add_products(points, first_channel, height, steps, columns, by_cell=False)

    for row in outer_loop(height):
        for column in outer_loop(0, columns, lanes):
            for tap, vector in enumerate(scratch.results(_to_filter, row, column)):
                staging.at(row * _TAPS + tap, column).store(vector)
    write_block(own_filters, staging, first_channel * _TAPS, height * _TAPS, columns, lanes)
