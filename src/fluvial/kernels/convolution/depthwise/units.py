"""A unit of work is one band of a cache line's worth of channels: how tasks share units, and move them to scratch."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fluvial.ir import language as kl
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.dtypes import int64
from fluvial.ir.steps import Argument, Operand, Table
from fluvial.ir.window import Window
from fluvial.kernels.boxes import box, even_stride, outer_loop
from fluvial.kernels.convolution.depthwise.bands import Bands, bands_of
from fluvial.kernels.convolution.tasks import even_share
from fluvial.kernels.tile import Index, Matrix, transposed

# A pixel of scratch is one cache line, so that with channels last no line is fetched twice.
PIXEL_BYTES = 64
_PIECE_BYTES = 16
_BAND_PIXELS = 512
_CACHED_BYTES = 1 << 22  # smaller operands are likely to be in a cache, and prefetching them only costs time
_LONGEST_ROW = 1 << 14  # beyond it, a band's lists and scratch would outgrow the caches
# In multiply-adds of a pixel. Copying one counts as several.
_SMALLEST_TASK, _COPY_COST = 1 << 16, 4
_MOST_TASKS = 64


def breadth(dtype: DType) -> int:
    """The number of channels in a unit."""
    return PIXEL_BYTES // dtype.itemsize


def applies(weight: Operand, groups: int) -> bool:
    return groups > 1 and weight.shape[:2] == (groups, 1)


def fitted(weight: Operand, *images: Operand) -> tuple[bool, tuple[Operand, Operand, Operand]]:
    """Whether the kernels can take a weight and two images. If not, stand-ins follow, to plan idle launches with."""
    fits = _suits(weight, *images)
    if not fits:
        size, rank = breadth(weight.dtype), len(weight.shape)
        weight = weight.view((size, *weight.shape[1:]), (0,) * rank)
        images = tuple(image.view((1, size, *[1] * (rank - 2)), (0,) * rank) for image in images)
    return fits, (weight, images[0], images[1])


def _suits(weight: Operand, *images: Operand) -> bool:
    """Whether the channels fill a unit, and each operand's pixels are one evenly strided run, in rows that fit."""
    return (
        weight.shape[0] >= breadth(weight.dtype)
        and all(x.numel and pixel_stride(x) is not None for x in (weight, *images))
        and all(math.prod(image.shape[3:]) <= _LONGEST_ROW for image in images)
    )


def pixel_stride(image: Operand) -> int | None:
    return even_stride(box(zip(image.shape[2:], image.strides[2:])))


def plan_bands(results: Operand, source: Operand, window: Window, is_transposed: bool) -> Bands:
    return bands_of(results.shape[2:], source.shape[2:], window, is_transposed, _BAND_PIXELS)


class Image(NamedTuple):
    """A batch with its pixels in one run. Band `b` has `length` of them, from `first + b * advance` on."""

    start: kl.Pointer
    image_stride: kl.Value
    channel_stride: kl.Value
    pixel_stride: kl.Value
    pixels: kl.Value
    first: kl.Value
    advance: kl.Value
    length: kl.Value
    # During each unit's `tiles`, so many `groups` of lines are prefetched.
    groups: kl.Value
    tiles: kl.Value

    @staticmethod
    def arguments(source: Operand, results: Operand, bands: Bands, tiles: int) -> list[Argument]:
        def fields(image: Operand, first: int, advance: int, length: int) -> list[Argument]:
            pixels, is_cached = math.prod(image.shape[2:]), image.numel * image.dtype.itemsize < _CACHED_BYTES
            groups = 0 if is_cached else -(-min(length, pixels) // breadth(image.dtype))
            return [image, *image.strides[:2], pixel_stride(image) or 0, pixels, first, advance, length, groups, tiles]

        return [
            fields(source, bands.first, bands.advance, len(bands.places)),
            fields(results, 0, bands.results, bands.results),
        ]

    def inside(self, unit: Unit) -> tuple[kl.Value, kl.Value]:
        """The range of a band's pixels that are in the image."""
        first = self.first + unit.band * self.advance
        start = kl.minimum(kl.maximum(-first, 0), self.length)
        return start, kl.maximum(kl.minimum(self.pixels - first, self.length), start)

    def at(self, unit: Unit) -> Matrix:
        """Those pixels, by channels."""
        pixel = kl.maximum(self.first + unit.band * self.advance, 0)
        offset = unit.image * self.image_stride + unit.channel * self.channel_stride + pixel * self.pixel_stride
        return Matrix(self.start + offset, self.pixel_stride, self.channel_stride)

    def prefetcher(self, unit: Unit) -> Callable[[], None]:
        """A function that prefetches one tile's share of a unit. A group is a square of pixels by channels."""
        offset, credit, size = kl.Variable(0), kl.Variable(0), breadth(self.start.dtype)
        start, gap = self.at(unit).start, kl.select(self.pixel_stride == 1, self.channel_stride, self.pixel_stride)

        def prefetch() -> None:
            credit.value += self.groups
            with kl.repeat(lambda: credit.value > 0):
                for line in _lines(start + offset.value, gap, size):
                    line.prefetch()
                offset.value += size * self.pixel_stride
                credit.value -= self.tiles

        return prefetch


class Unit(NamedTuple):
    image: kl.Value
    band: kl.Value
    channel: kl.Value


class Shares(NamedTuple):
    """A task has a range of the bands of all images, and one of the channels. While planning, these are ints."""

    bands: Any
    band_share: Any
    channels: Any
    channel_share: Any
    breadth: Any

    @staticmethod
    def planned(results: Operand, bands: Bands, products: int) -> Shares:
        size, (images, channels) = breadth(results.dtype), results.shape[:2]
        count, per_unit = images * bands.number, products + _COPY_COST * (bands.staged + bands.results)
        wanted = max(min(count * -(-channels // size) * per_unit // _SMALLEST_TASK, _MOST_TASKS), 1)
        band_share = -(-count // wanted)
        across = wanted // -(-count // band_share)
        return Shares(count, band_share, channels, even_share(channels, max(channels // across, 4 * size), size), size)

    @property
    def slices(self) -> int:
        """The number of tasks that have the same channels."""
        return -(-self.bands // self.band_share)

    @property
    def tasks(self) -> int:
        return self.slices * -(-self.channels // self.channel_share)

    def of_task(self) -> tuple[kl.Value, kl.Value, kl.Value]:
        """The number of the task's range of bands, and where its channels start and stop."""
        across = (self.channels - 1) // self.channel_share + 1
        first = kl.task() % across * self.channel_share
        return kl.task() // across, first, kl.minimum(first + self.channel_share, self.channels)

    def whole(self, channel: kl.Value) -> kl.Value:
        """The last unit overlaps the one before. Both store the same bits, so their order does not matter."""
        return kl.minimum(channel, self.channels - self.breadth)

    def units(self, per_image: kl.Value) -> Iterator[tuple[kl.Value, Unit, Unit]]:
        """Each of the task's units, after its channels' place among the task's, and before the next unit."""
        number, first, stop = self.of_task()
        for band in outer_loop(number * self.band_share, kl.minimum((number + 1) * self.band_share, self.bands)):
            here, onward = ((index // per_image, index % per_image) for index in (band, band + 1))
            for channel in outer_loop(first, stop, self.breadth):
                pairs = zip((*onward, first), (*here, channel + self.breadth))
                following = Unit(*(kl.select(channel + self.breadth >= stop, *pair) for pair in pairs))
                yield channel - first, Unit(here[0], here[1], self.whole(channel)), following


class Staging(NamedTuple):
    """`Bands` as a kernel sees them, with places in elements."""

    number: kl.Value
    staged: kl.Value
    places: kl.Pointer

    @staticmethod
    def arguments(bands: Bands, dtype: DType) -> list[Argument]:
        return [bands.number, bands.staged, Table(bands.places * breadth(dtype))]

    def stage(self, staged: kl.Pointer, x: Image, unit: Unit, is_new: kl.Value, lanes: int) -> None:
        """The padding beside each row is zero already. So are the rows beyond the image, unless the band `is_new`."""
        start, stop = x.inside(unit)
        with kl.when(is_new):
            for outside in (0, start), (stop, x.length):
                for pixel in outer_loop(*outside):
                    (staged + self.places[pixel]).store(kl.constant(0, staged.dtype, breadth(staged.dtype)))
        places = self.places + start
        read(lambda pixel: staged + places[pixel], x.at(unit), stop - start, lanes)


def clear(start: kl.Pointer, pixels: Index) -> None:
    size = breadth(start.dtype)
    for pixel in kl.loop(pixels):
        (start + pixel * size).store(kl.constant(0, start.dtype, size))


def read(place: Callable[[kl.Value], kl.Pointer], source: Matrix, pixels: kl.Value, lanes: int) -> None:
    """Copy a unit's channels of each pixel to its place."""
    size, piece = breadth(source.start.dtype), _PIECE_BYTES // source.start.dtype.itemsize
    with kl.when(source.has_contiguous_rows):
        for pixel in kl.loop(pixels):
            place(pixel).store(source.at(pixel).load(size))
    with kl.otherwise():
        for channel in outer_loop(0, size, lanes):
            part = source.skip(0, channel)
            with kl.when(source.T.has_contiguous_rows & (pixels >= piece)):
                for pixel in kl.loop(0, pixels, piece):
                    first = kl.minimum(pixel, pixels - piece)
                    pieces = [line.load(piece) for line in _lines(part.start + first, source.column_stride, lanes)]
                    for step, vector in enumerate(transposed(pieces)):
                        (place(first + step) + channel).store(vector)
            with kl.otherwise():
                offsets = kl.constant(range(lanes), int64) * source.column_stride
                for pixel in outer_loop(pixels):
                    (place(pixel) + channel).store(part.at(pixel).gather(offsets))


def write(out: Matrix, start: kl.Pointer, pixels: kl.Value, lanes: int) -> None:
    """The reverse of `read`, for pixels that follow one another in scratch. At its best if they do in `out` too."""
    size, piece = breadth(start.dtype), _PIECE_BYTES // start.dtype.itemsize
    block = Matrix(start, size)
    with kl.when(out.T.has_contiguous_rows & (pixels >= lanes)):
        for channel in outer_loop(0, size, piece):
            for pixel in kl.loop(0, pixels, lanes):
                first = kl.minimum(pixel, pixels - lanes)
                corner = block.at(first, channel)
                vectors = transposed([(corner + lane * size).load(piece) for lane in range(lanes)])
                for line, vector in zip(_lines(out.at(0, channel) + first, out.column_stride, piece), vectors):
                    line.store(vector)
    with kl.otherwise():
        for channel in outer_loop(size):
            for pixel in outer_loop(pixels):
                out.at(pixel, channel).store(block.at(pixel, channel).load())


def _lines(first: kl.Pointer, stride: Index, count: int) -> Iterator[kl.Pointer]:
    """Each address follows from the one before, since there are too few registers to hold them all."""
    address, gap = first.address(), stride * first.dtype.itemsize
    for _ in range(count):
        yield kl.Pointer.at(address, first.dtype)
        address = kl.opaque(address + gap)
