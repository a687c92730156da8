"""Maxima, sums and weighted sums over windows.

A task copies a band of a few channels into scratch, channels last, and pools it there with one channel in each lane.
So every layout and every window runs on whole vectors. An input that already lies that way is read in place.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.steps import Operand, Step, Table
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.boxes import BoxMatrix, box, even_stride, outer_loop, read_block, write_block
from fluvial.kernels.filters import Filter, bins, taps
from fluvial.kernels.memo import remembered
from fluvial.kernels.tile import Matrix, either

_CHANNEL_BYTES = 64
_MOST_CHANNELS = 256
_PIXELS_PER_BAND = 512
_ELEMENTS_PER_TASK = 1 << 14
# Places within a band are counted in lanes as wide as the values'.
_COUNTER = {dtypes.float32: dtypes.int32, dtypes.float64: dtypes.int64}


class _Reach(NamedTuple):
    """What the outputs along one dimension read: each has a first input, and a count of inputs `step` apart."""

    pairs: Table
    step: int
    # For each output, the least input that it or a later one reads, and the end of what it or an earlier one reads.
    starts: np.ndarray
    stops: np.ndarray
    weights: Sequence[Table | int] = ()  # if there are any: a row for each output, and the length of a row


def plan_max_pool(target: Target, out: Operand, indices: Operand, x: Operand, window: Window | None) -> list[Step]:
    """`indices` are flat within the spatial dims. The first maximum wins, or else the last NaN. No window: adaptive."""
    sizes = x.shape[2:], out.shape[2:]
    return _plan(target, [out, indices], x, list(map(_forward, *sizes, *window) if window else map(_adaptive, *sizes)))


def plan_window_sum(target: Target, out: Operand, x: Operand, window: Window) -> list[Step]:
    return _plan(target, [out], x, list(map(_forward, x.shape[2:], out.shape[2:], *window)))


def plan_window_spread(target: Target, out: Operand, grad: Operand, window: Window) -> list[Step]:
    """The transpose of `plan_window_sum`: each element of `out` sums `grad` over the windows that cover it."""
    return _plan(target, [out], grad, list(map(_backward, out.shape[2:], grad.shape[2:], *window)))


def plan_resample(target: Target, out: Operand, x: Operand, filters: Sequence[Filter]) -> list[Step]:
    return _plan(target, [out], x, [_weighted(filter, size, x.dtype) for filter, size in zip(filters, x.shape[2:])])


def _adaptive(inputs: int, outputs: int) -> _Reach:
    starts, stops = bins(inputs, outputs)
    return _reach(starts, stops - 1, 1, inputs)


def _weighted(filter: Filter, inputs: int, dtype: DType) -> _Reach:
    first, count, weights = taps(filter, dtype)
    words = np.pad(weights.ravel(), (0, weights.size % 2)).view(np.int64)
    return _reach(first, first + count - 1, 1, inputs)._replace(weights=(Table(words), weights.shape[1]))


@remembered
def _forward(inputs: int, outputs: int, size: int, stride: int, padding: int, dilation: int) -> _Reach:
    origin = np.arange(outputs) * stride - padding
    low, high = np.maximum(origin, 0), np.minimum(origin + (size - 1) * dilation, inputs - 1)
    return _reach(low + (origin - low) % dilation, high, dilation, inputs)


@remembered
def _backward(inputs: int, outputs: int, size: int, stride: int, padding: int, dilation: int) -> _Reach:
    # Window `o` covers a place if `o * stride` is close enough before it, and congruent to it modulo the dilation.
    place, common = np.arange(inputs) + padding, math.gcd(stride, dilation)
    step = dilation // common
    residue = place // common * pow(stride // common, -1, step)
    low = np.maximum(-(((size - 1) * dilation - place) // stride), 0)
    high = np.where(place % common == 0, np.minimum(place // stride, outputs - 1), -1)
    return _reach(low + (residue - low) % step, high, step, outputs)


def _reach(first: np.ndarray, high: np.ndarray, step: int, end: int) -> _Reach:
    count = np.maximum((high - first) // step + 1, 0)
    starts = np.minimum.accumulate(np.where(count, first, end)[::-1])[::-1]
    return _Reach(Table(np.stack([first, count], 1).ravel()), step, starts, np.maximum.accumulate(high + 1))


def _plan(target: Target, outputs: list[Operand], x: Operand, reaches: Sequence[_Reach]) -> list[Step]:
    out, lanes, width = outputs[0], target.lanes(x.dtype), _CHANNEL_BYTES // x.dtype.itemsize
    (images, channels, *sizes), (_, _, *out_sizes) = x.shape, out.shape
    layouts = [operand.strides[:2] for operand in (x, *outputs)]
    if channels == 1:
        images, channels, layouts = 1, images, [(0, image) for image, _ in layouts]
    elif all(image == channels * channel for image, channel in layouts):
        images, channels = 1, images * channels

    # A band is a range of the outermost spatial dim. Neighbouring bands read some rows twice, so they are not thin.
    row, out_row, height = math.prod(sizes[1:]), math.prod(out_sizes[1:]), max(out_sizes[0], 1)
    pixels = max(math.prod(sizes), math.prod(out_sizes), 1)
    band = min(max(height * _PIXELS_PER_BAND // pixels, 4), height)
    tops = np.arange(0, out_sizes[0], band)
    starts = reaches[0].starts[tops]
    heights = np.maximum(reaches[0].stops[np.minimum(tops + band, height) - 1] - starts, 0)

    pixel_stride = even_stride(box(zip(sizes, x.strides[2:])))
    is_in_place = layouts[0][1] == 1 and channels % width == 0 and pixel_stride is not None
    depth = max(min(channels, _MOST_CHANNELS), width) if is_in_place else width
    pitch = channels if channels < lanes else depth
    read, pooled = int(heights.max(initial=0)) * row * pitch + width, band * out_row * pitch + width
    staged = 0 if is_in_place else read
    items = images * len(tops) * -(-channels // depth) if out.numel else 0
    items_per_task = max(_ELEMENTS_PER_TASK // max(read, pooled), 1)
    launch = _pool.launch(
        [
            [operand, box(zip(operand.shape[2:], operand.strides[2:])), *layout]
            for operand, layout in zip((x, *outputs), layouts)
        ],
        [[reach.pairs, reach.step, *counts, *reach.weights] for reach, *counts in zip(reaches, sizes, out_sizes)],
        Table(np.stack([starts, heights], 1).ravel()),
        [items, items_per_task, channels, depth, len(tops), band],
        [pitch, staged, pooled, pixel_stride or 0],
        tasks=-(-items // items_per_task),
        scratch=(staged + len(outputs) * pooled) * x.dtype.itemsize,
        lanes=lanes,
    )
    return [launch]


class _Span(NamedTuple):
    """The taps of one window along one dim, as pixels of the band."""

    first: kl.Value
    length: kl.Value
    step: kl.Value
    weights: kl.Pointer | None


class _Vectors(NamedTuple):
    """One cache line of channels at each pixel."""

    pixels: Matrix
    lanes: int

    @property
    def columns(self) -> range:
        return range(0, _CHANNEL_BYTES // self.pixels.start.dtype.itemsize, self.lanes)

    def load(self, pixel: kl.Value) -> list[kl.Value]:
        return [self.pixels.at(pixel, column).load(self.lanes) for column in self.columns]

    def variables(self, initial: kl.Value) -> list[kl.Variable]:
        return [kl.Variable(initial.spread(self.lanes)) for _ in self.columns]


@kl.kernel
def _pool(
    operands: list[list], dims: list[list], bands: kl.Pointer, work: list[kl.Value], room: list[kl.Value], *, lanes: int
) -> None:
    """Sums, or maxima if there is an operand for their indices."""
    items, items_per_task, channels, depth, band_count, band = work
    pitch, staged_size, pooled_size, pixel_stride = room
    dtype = operands[0][0].dtype
    width = _CHANNEL_BYTES // dtype.itemsize
    staged = Matrix(kl.scratch(dtype), pitch)
    pooled = [Matrix(staged.start + staged_size, pitch)]
    if len(operands) == 3:
        pooled.append(Matrix((pooled[0].start + pooled_size).cast(_COUNTER[dtype]), pitch))
    row, out_row = (math.prod((dim[word] for dim in dims[1:]), start=kl.constant(1, dtypes.int64)) for word in (2, 3))
    blocks = (channels - 1) // depth + 1

    first_item = kl.task() * items_per_task
    for item in outer_loop(first_item, kl.minimum(first_item + items_per_task, items)):
        channel, number, image = item % blocks * depth, item // blocks % band_count, item // blocks // band_count
        x, *outputs = (
            BoxMatrix(start + (image * image_stride + channel * channel_stride), pixels, channel_stride)
            for start, pixels, image_stride, channel_stride in operands
        )
        columns, origin = kl.minimum(channels - channel, depth), bands[2 * number]
        top, bottom = number * band, kl.minimum((number + 1) * band, dims[0][3])
        with kl.when(staged_size > 0):
            read_block(staged, x, origin * row, bands[2 * number + 1] * row, columns, lanes)
        source = either(staged_size > 0, staged, Matrix(x.start, pixel_stride).skip(origin * row))

        done = kl.Variable(0)
        for spans in _windows(dims, dtype, top, bottom, origin):
            for column in outer_loop(0, columns, width):
                vectors = _Vectors(Matrix(source.start + column, source.row_stride), lanes)
                results = _maximum(vectors, spans, origin * row) if len(pooled) == 2 else [_sum(vectors, spans)]
                for block, result in zip(pooled, results):
                    for part, vector in enumerate(result):
                        block.at(done.value, column + part * lanes).store(vector)
            done.value += 1
        for out, block in zip(outputs, pooled):
            write_block(out, block, top * out_row, done.value, columns, lanes, plus=origin * row)


def _windows(
    dims: Sequence[list], dtype: DType, start: kl.Value | int, stop: kl.Value, origin: kl.Value | int = 0
) -> Iterator[list[_Span]]:
    (pairs, step, _, _, *weighted), *inner = dims
    stride = math.prod(dim[2] for dim in inner)
    for output in outer_loop(start, stop):
        weights = weighted[0].cast(dtype) + output * weighted[1] if weighted else None
        span = _Span((pairs[2 * output] - origin) * stride, pairs[2 * output + 1], step * stride, weights)
        for rest in _windows(inner, dtype, 0, inner[0][3]) if inner else [[]]:
            yield [span, *rest]


def _taps(spans: Sequence[_Span], pixel: kl.Value | int = 0) -> Iterator[kl.Value]:
    span, *inner = spans
    for tap in kl.loop(span.length):
        here = span.first + pixel + tap * span.step
        yield from _taps(inner, here) if inner else [here]


def _sum(source: _Vectors, spans: Sequence[_Span], pixel: kl.Value | int = 0) -> list[kl.Value]:
    """Each line is summed on its own, which keeps the rounding error of a large window small."""
    totals = source.variables(kl.constant(0, source.pixels.start.dtype))
    span, *inner = spans
    for tap in kl.loop(span.length):
        here = span.first + pixel + tap * span.step
        for total, vector in zip(totals, _sum(source, inner, here) if inner else source.load(here)):
            total.value = (
                total.value + vector if span.weights is None else kl.fma(vector, span.weights[tap], total.value)
            )
    return [total.value for total in totals]


def _maximum(source: _Vectors, spans: Sequence[_Span], origin: kl.Value) -> list[list[kl.Value]]:
    """The maxima and their pixels. A dilated window that misses the input gets the image's first pixel."""
    dtype = source.pixels.start.dtype
    is_empty = functools.reduce(kl.minimum, (span.length for span in spans)) == 0
    first = kl.select(is_empty, -origin, sum(span.first for span in spans))
    maxima, places = source.variables(kl.constant(-math.inf, dtype)), source.variables(first.to(_COUNTER[dtype]))
    for pixel in _taps(spans):
        for value, best, place in zip(source.load(pixel), maxima, places):
            wins = (value > best.value) | (value != value)
            best.value = kl.select(wins, value, best.value)
            place.value = kl.select(wins, pixel.to(_COUNTER[dtype]), place.value)
    return [[variable.value for variable in variables] for variables in (maxima, places)]
