"""`filtering` without the copies, for channels last and few taps for each pixel, where memory sets the pace.

A tile is a few results along a line. It lists the address of each pixel that it reads, or of zeros for padding, and
then runs through all channels. So memory is read and written in order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64
from fluvial.ir.steps import Operand, Step, Table
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.boxes import outer_loop
from fluvial.kernels.convolution.depthwise import units
from fluvial.kernels.convolution.depthwise.bands import phases_along
from fluvial.kernels.convolution.depthwise.filtering import TILE, add_run
from fluvial.kernels.convolution.staging import turned
from fluvial.kernels.convolution.tasks import digits
from fluvial.kernels.tile import Matrix

_MOST_PRODUCTS = 9  # for each pixel of the input. With more, a compact copy pays
_LONGEST_RUN, _LONGEST_STRIDE, _MOST_LINES = 5, 2, 9
_SMALLEST_TASK = 1 << 15  # in elements


def applies(window: Window) -> bool:
    return (
        math.prod(window.size) <= _MOST_PRODUCTS * math.prod(window.stride)
        and math.prod(window.size[:-1]) <= _MOST_LINES
        and window.size[-1] <= _LONGEST_RUN
        and window.stride[-1] <= _LONGEST_STRIDE
        and window.dilation[-1] == 1
    )


def suits(*images: Operand) -> bool:
    return all(image.strides[1] == 1 for image in images)


def plan_filter(
    target: Target, weight: Operand, out: Operand, x: Operand, bias: Operand | None, window: Window, is_transposed: bool
) -> list[Step]:
    steps, weight = turned(target, weight, 0)
    size, stride, padding, _ = (part[-1] for part in window)
    phases = phases_along(stride if is_transposed else 1, size, stride, padding, 1, is_transposed)
    lines = _source_lines(out, x, window, is_transposed)
    images, channels = out.shape[:2]
    across = -(-out.shape[-1] // (TILE * len(phases)))
    tiles = images * len(lines) * across
    share = -(-max(_SMALLEST_TASK // (TILE * channels), TILE) // across) * across if len(lines) > 1 else 4 * TILE
    # The input is prefetched in order, as fast as results use it up, from just beyond the lines that are being read.
    lead = int(lines[0].max() + 1) * x.shape[-1] if len(lines) > 1 else 2 * TILE * stride
    out_lines = max(TILE * target.vector_bytes // units.PIXEL_BYTES, 1)
    x_lines = (
        -(-out_lines // math.prod(window.stride)) if is_transposed else out_lines * min(math.prod(window.stride), 4)
    )
    launch = _filter_in_place.launch(
        [[image, image.strides[0], units.pixel_stride(image) or 0, image.shape[-1]] for image in (x, out)],
        [weight, weight.strides[-1] * size, weight.strides[-1]],
        [bias or weight, bias.strides[0] if bias else 0, int(bias is not None)],
        [[int(phase.taps[0]), int(phase.reaches[0])] if len(phase.taps) else [0, 0] for phase in phases],
        [Table(lines.ravel()), *lines.shape],
        [channels, across, tiles, share, lead, math.prod(x.shape[2:])],
        tasks=-(-tiles // share),
        scratch=3 * channels * out.dtype.itemsize,
        lanes=target.lanes(out.dtype),
        step=1 if is_transposed else stride,
        tap_step=-stride if is_transposed else 1,
        lengths=tuple(len(phase.taps) for phase in phases),
        prefetched=(x_lines, out_lines),
    )
    return [*steps, launch]


def _source_lines(out: Operand, x: Operand, window: Window, is_transposed: bool) -> np.ndarray:
    """For each line of results and each line of taps, the line of `x` that it reads, or a negative number."""
    lines = np.zeros((1, 1), np.int64)
    for count, limit, size, stride, padding, dilation in zip(out.shape[2:-1], x.shape[2:], *window):
        reads = np.full((count, size), -1)
        for phase in phases_along(count, size, stride, padding, dilation, is_transposed):
            reads[np.ix_(phase.results, phase.taps)] = np.add.outer(phase.origins, phase.reaches)
        outer, inner = lines[:, None, :, None], reads[:, None]
        lines = np.where((inner >= 0) & (inner < limit), outer * limit + inner, -1).reshape(len(lines) * count, -1)
    return lines


@kl.kernel
def _filter_in_place(
    images: list,
    weight: list,
    bias: list,
    phases: list,
    lines: list,
    sizes: list,
    *,
    lanes: int,
    step: int,
    tap_step: int,
    lengths: tuple[int, ...],
    prefetched: tuple[int, int],
) -> None:
    (x, x_image_stride, x_stride, x_width), (out, out_image_stride, out_stride, out_width) = images
    filters, (biases, bias_stride, has_bias) = Matrix(*weight), bias
    source_lines, line_count, tap_lines = lines
    channels, across, tiles, share, lead, x_pixels = sizes
    zeros, initial, spare = (kl.scratch(out.dtype) + channels * number for number in range(3))
    # Each run has the addresses of its pixels, then of its taps.
    span = (TILE - 1) * step + max(lengths)
    runs = Matrix(kl.local(int64, _MOST_LINES * (span + _LONGEST_RUN)), span + _LONGEST_RUN)
    results = kl.local(int64, TILE)

    def vectors() -> Iterator[kl.Value]:
        return (kl.minimum(channel, channels - lanes) for channel in outer_loop(0, channels, lanes))

    def listed(addresses: kl.Pointer, channel: kl.Value, number: int) -> kl.Pointer:
        return kl.Pointer.at(addresses[number], out.dtype) + channel

    for channel in vectors():
        for start in zeros, initial:
            (start + channel).store(kl.constant(0, out.dtype, lanes))
    for channel in outer_loop(channels * has_bias):
        initial[channel] = biases[channel * bias_stride]

    for tile in outer_loop(kl.task() * share, kl.minimum((kl.task() + 1) * share, tiles)):
        column, line, image = digits(tile, [across, line_count, tiles])
        pixel = line * out_width + column * (TILE * len(lengths))
        x_ahead = image * x_image_stride + (pixel * x_pixels // (line_count * out_width) + lead) * x_stride
        out_ahead = image * out_image_stride + (pixel + TILE * len(lengths)) * out_stride
        cursors = [kl.Variable(ahead.address()) for ahead in (x + x_ahead, out + out_ahead)]
        for phase, (length, (first_tap, reach)) in enumerate(zip(lengths, phases)):
            places = (kl.constant(range(TILE), int64) + column * TILE) * len(lengths) + phase
            start = out + (image * out_image_stride + line * out_width * out_stride)
            addresses = places * (out_stride * out.dtype.itemsize) + start.address()
            results.store(kl.select(places < out_width, addresses, spare.address()))
            places = kl.constant(range(span), int64) + (column * (TILE * step) + reach)
            is_inside, offsets = (places >= 0) & (places < x_width), places * (x_stride * x.dtype.itemsize)
            count = kl.Variable(0)
            for tap_line in outer_loop(tap_lines if length else 0):
                source_line = source_lines[line * tap_lines + tap_line]
                with kl.when(source_line >= 0):
                    start = x + (image * x_image_stride + source_line * x_width * x_stride)
                    runs.at(count.value).store(kl.select(is_inside, offsets + start.address(), zeros.address()))
                    for tap in range(length):
                        runs.at(count.value, span + tap).store(
                            filters.at(tap_line, first_tap + tap * tap_step).address()
                        )
                    count.value += 1

            for channel in vectors():
                for cursor, cache_lines in zip(cursors, prefetched):
                    for number in range(cache_lines):
                        kl.Pointer.at(cursor.value + number * units.PIXEL_BYTES, out.dtype).prefetch()
                    cursor.value += cache_lines * units.PIXEL_BYTES
                sums = [kl.Variable((initial + channel).load(lanes)) for _ in range(TILE)]
                for run in kl.loop(count.value):
                    at = functools.partial(listed, runs.at(run), channel)
                    add_run(sums, at, [at(span + tap).load(lanes) for tap in range(length)], step)
                for number, total in enumerate(sums):
                    listed(results, channel, number).store(total.value)
