"""Images as rows of 2×2 cells, for Winograd's method. Cells are numbered through the whole batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from fluvial.ir import language as kl
from fluvial.ir.steps import Argument, Operand
from fluvial.kernels.boxes import outer_loop
from fluvial.kernels.convolution.prefetch import PrefetchQueue
from fluvial.kernels.tile import Matrix, pack

# A linear map of a few vectors.
Map: TypeAlias = Callable[..., Sequence[kl.Value]]


def cell_count(out: Operand) -> int:
    return out.shape[0] * -(-out.shape[2] // 2) * -(-out.shape[3] // 2)


def image_arguments(image: Operand, out: Operand) -> list[Argument]:
    """The fields of an `Image`, with as many cells as cover `out`."""
    return [image, *image.shape[1:], *image.strides, -(-out.shape[2] // 2), -(-out.shape[3] // 2)]


class Strip(NamedTuple):
    """Neighbouring cells of one row: how many came before them, their number, and their first pixel."""

    done: kl.Value
    cells: kl.Value
    image: kl.Value
    y: kl.Value
    x: kl.Value


class Image(NamedTuple):
    start: kl.Pointer
    channels: kl.Value
    height: kl.Value
    width: kl.Value
    image_stride: kl.Value
    channel_stride: kl.Value
    y_stride: kl.Value
    x_stride: kl.Value
    cells_down: kl.Value
    cells_across: kl.Value

    def line(self, image: kl.Value, channel: kl.Value, y: kl.Value, x: kl.Value) -> Matrix:
        """Pixels by channels, from a pixel rightwards."""
        offset = image * self.image_stride + channel * self.channel_stride + y * self.y_stride + x * self.x_stride
        return Matrix(self.start + offset, self.x_stride, self.channel_stride)

    def strips(self, first: kl.Value, count: kl.Value) -> Iterator[Strip]:
        done = kl.Variable(0)
        with kl.repeat(lambda: done.value < count):
            row, across = (first + done.value) // self.cells_across, (first + done.value) % self.cells_across
            cells = kl.minimum(self.cells_across - across, count - done.value)
            yield Strip(done.value, cells, row // self.cells_down, row % self.cells_down * 2, across * 2)
            done.value += cells

    def add_to(
        self, queue: PrefetchQueue, first: kl.Value, count: kl.Value, channel: kl.Value, channels: kl.Value
    ) -> None:
        for strip in self.strips(first, count):
            for y in outer_loop(strip.y, strip.y + 2):
                queue.add(self.line(strip.image, channel, y, strip.x), 2 * strip.cells, channels)


def map_strip(
    out: Callable[[kl.Value, int], kl.Pointer],
    function: Map,
    size: int,
    image: Image,
    strip: Strip,
    channel: kl.Value,
    staging: kl.Pointer,
    width: int,
    lanes: int,
) -> None:
    """Map the square of `size` pixels at each cell, for `width` channels, to `out(cell, point)`. Outside is zero."""
    pixels, channels = 2 * strip.cells + (size - 2), kl.minimum(image.channels - channel, width)
    lines = Matrix(staging, pixels * width, width)
    left = kl.minimum(kl.maximum(-strip.x, 0), pixels)
    inside = kl.maximum(kl.minimum(image.width - strip.x, pixels) - left, 0)
    for number in outer_loop(size):
        y, line = strip.y + number, Matrix(lines.at(number), width)
        count = kl.select((y >= 0) & (y < image.height), inside, 0)
        pack(line.skip(left).at, image.line(strip.image, channel, y, strip.x + left), count, channels, lanes)
        for blank in outer_loop(pixels - count):
            line.at(kl.select(blank < left, blank, blank + count)).store(kl.constant(0, staging.dtype, width))
    for cell in outer_loop(strip.cells):
        for column in outer_loop(0, channels, lanes):
            square = lines._replace(start=lines.at(0, 2 * cell) + column)
            for point, vector in enumerate(mapped(function, size, loader(square, lanes))):
                (out(strip.done + cell, point) + column).store(vector)


def loader(square: Matrix, lanes: int) -> Callable[[int, int], kl.Value]:
    return lambda y, x: square.at(y, x).load(lanes)


def mapped(function: Map, size: int, element: Callable[[int, int], kl.Value]) -> Iterator[kl.Value]:
    """Apply a map along both dims of a square. The results come row by row."""
    for row in zip(*(function(*(element(y, x) for y in range(size))) for x in range(size))):
        yield from function(*row)
