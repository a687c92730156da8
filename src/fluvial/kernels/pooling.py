"""Maxima and sums over sliding windows.

A task copies a band of a few channels into scratch, channels last, and pools it there with one channel in each lane.
So every layout and every window runs on whole vectors.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step, Table
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.boxes import BoxMatrix, box, read_block, write_block
from fluvial.kernels.tile import Matrix

_CHANNEL_BYTES = 64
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


def plan_max_pool(target: Target, out: Operand, indices: Operand, x: Operand, window: Window) -> list[Step]:
    """`indices` are flat within the spatial dims. The first maximum wins, or else the last NaN."""
    return _plan(target, [out, indices], x, list(map(_forward, x.shape[2:], out.shape[2:], *window)))


def plan_window_sum(target: Target, out: Operand, x: Operand, window: Window) -> list[Step]:
    return _plan(target, [out], x, list(map(_forward, x.shape[2:], out.shape[2:], *window)))


def plan_window_spread(target: Target, out: Operand, grad: Operand, window: Window) -> list[Step]:
    """The transpose of `plan_window_sum`: each element of `out` sums `grad` over the windows that cover it."""
    return _plan(target, [out], grad, list(map(_backward, out.shape[2:], grad.shape[2:], *window)))


@functools.lru_cache(256)
def _forward(inputs: int, outputs: int, size: int, stride: int, padding: int, dilation: int) -> _Reach:
    origin = np.arange(outputs) * stride - padding
    low, high = np.maximum(origin, 0), np.minimum(origin + (size - 1) * dilation, inputs - 1)
    return _reach(low + (origin - low) % dilation, high, dilation, inputs)


@functools.lru_cache(256)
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

    pitch = channels if channels < lanes else width
    staged, pooled = int(heights.max(initial=0)) * row * pitch + width, band * out_row * pitch + width
    items = images * len(tops) * -(-channels // width) if out.numel else 0
    items_per_task = max(_ELEMENTS_PER_TASK // max(staged, pooled), 1)
    launch = _pool.launch(
        [
            [operand, box(zip(operand.shape[2:], operand.strides[2:])), *layout]
            for operand, layout in zip((x, *outputs), layouts)
        ],
        [[reach.pairs, reach.step, size, count] for reach, size, count in zip(reaches, sizes, out_sizes)],
        Table(np.stack([starts, heights], 1).ravel()),
        [items, items_per_task, channels, len(tops), band],
        [pitch, staged, pooled],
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


@kl.kernel
def _pool(
    operands: list[list], dims: list[list], bands: kl.Pointer, work: list[kl.Value], room: list[kl.Value], *, lanes: int
) -> None:
    """Sums, or maxima if there is an operand for their indices."""
    items, items_per_task, channels, band_count, band = work
    pitch, staged_size, pooled_size = room
    dtype = operands[0][0].dtype
    width = _CHANNEL_BYTES // dtype.itemsize
    staged = Matrix(kl.scratch(dtype), pitch)
    pooled = [Matrix(staged.start + staged_size, pitch)]
    if len(operands) == 3:
        pooled.append(Matrix((pooled[0].start + pooled_size).cast(_COUNTER[dtype]), pitch))
    row, out_row = (math.prod((dim[word] for dim in dims[1:]), start=kl.constant(1, dtypes.int64)) for word in (2, 3))
    blocks = (channels + (width - 1)) // width

    first_item = kl.task() * items_per_task
    for item in kl.loop(first_item, kl.minimum(first_item + items_per_task, items)):
        channel, number, image = item % blocks * width, item // blocks % band_count, item // blocks // band_count
        x, *outputs = (
            BoxMatrix(start + (image * image_stride + channel * channel_stride), pixels, channel_stride)
            for start, pixels, image_stride, channel_stride in operands
        )
        columns, origin = kl.minimum(channels - channel, width), bands[2 * number]
        top, bottom = number * band, kl.minimum((number + 1) * band, dims[0][3])
        read_block(staged, x, origin * row, bands[2 * number + 1] * row, columns, lanes)

        done = kl.Variable(0)
        for spans in _windows(dims, top, bottom, origin):
            results = _maximum(staged, spans, origin * row) if len(pooled) == 2 else [_sum(staged, spans)]
            for block, result in zip(pooled, results):
                block.at(done.value).store(result)
            done.value += 1
        for out, block in zip(outputs, pooled):
            write_block(out, block, top * out_row, done.value, columns, lanes, plus=origin * row)


def _windows(
    dims: Sequence[list], start: kl.Value | int, stop: kl.Value, origin: kl.Value | int = 0
) -> Iterator[list[_Span]]:
    (pairs, step, _, _), *inner = dims
    stride = math.prod(dim[2] for dim in inner)
    for output in kl.loop(start, stop):
        span = _Span((pairs[2 * output] - origin) * stride, pairs[2 * output + 1], step * stride)
        for rest in _windows(inner, 0, inner[0][3]) if inner else [[]]:
            yield [span, *rest]


def _taps(spans: Sequence[_Span], pixel: kl.Value | int = 0) -> Iterator[kl.Value]:
    span, *inner = spans
    for tap in kl.loop(span.length):
        here = span.first + pixel + tap * span.step
        yield from _taps(inner, here) if inner else [here]


def _sum(staged: Matrix, spans: Sequence[_Span], pixel: kl.Value | int = 0) -> kl.Value:
    """Each line is summed on its own, which keeps the rounding error of a large window small."""
    dtype = staged.start.dtype
    width = _CHANNEL_BYTES // dtype.itemsize
    total = kl.Variable(kl.constant(0, dtype, width))
    for here in _taps(spans[:1], pixel):
        total.value += _sum(staged, spans[1:], here) if spans[1:] else staged.at(here).load(width)
    return total.value


def _maximum(staged: Matrix, spans: Sequence[_Span], origin: kl.Value) -> list[kl.Value]:
    """The maxima and their pixels. A dilated window that misses the input gets the image's first pixel."""
    dtype = staged.start.dtype
    width = _CHANNEL_BYTES // dtype.itemsize
    is_empty = functools.reduce(kl.minimum, (span.length for span in spans)) == 0
    first = kl.select(is_empty, -origin, sum(span.first for span in spans))
    best, place = (
        kl.Variable(kl.constant(-math.inf, dtype, width)),
        kl.Variable(first.to(_COUNTER[dtype]).spread(width)),
    )
    for pixel in _taps(spans):
        value = staged.at(pixel).load(width)
        wins = (value > best.value) | (value != value)
        best.value = kl.select(wins, value, best.value)
        place.value = kl.select(wins, pixel.to(_COUNTER[dtype]), place.value)
    return [best.value, place.value]
