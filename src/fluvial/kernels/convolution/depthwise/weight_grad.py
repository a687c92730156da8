"""The gradient of a depthwise convolution's filters. A tile is a few runs of taps, summed over a stretch of pixels."""

from __future__ import annotations

import numpy as np

from fluvial.ir import language as kl
from fluvial.ir.steps import Operand, Step, Table, temporary
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.boxes import outer_loop
from fluvial.kernels.convolution.depthwise import units
from fluvial.kernels.convolution.depthwise.bands import in_runs
from fluvial.kernels.convolution.depthwise.units import Image, Shares, Staging
from fluvial.kernels.convolution.tasks import even_share, plan_slice_sum
from fluvial.kernels.tile import Matrix

_MOST_SUMS = 10  # enough to hide the latency of a multiply-add
_MOST_RUNS = 5  # each needs a register for its address
_STRETCH = 32  # short, so that prefetches are spread out


def plan_weight_grad(target: Target, out: Operand, grad: Operand, x: Operand, window: Window) -> list[Step]:
    """`out` is contiguous. Tasks that share channels each fill a slice, and the slices are then added up."""
    size, bands = units.breadth(out.dtype), units.plan_bands(grad, x, window, False)
    (phase,) = bands.phases
    length = even_share(window.size[-1], _MOST_SUMS, 1) if window.dilation[-1] == 1 else 1
    taps, reaches = in_runs(phase.taps, length, phase.taps.size), phase.reaches[:, ::length].ravel()
    height = even_share(len(taps), min(_MOST_SUMS // length, _MOST_RUNS), 1)
    # Each tile has its runs' reaches, then its taps. The spare taps share a place after the others.
    tiles = np.hstack(
        [in_runs(reaches[None], height, 0), in_runs(taps.reshape(1, -1), height * length, phase.taps.size)]
    )

    shares = Shares.planned(grad, bands, bands.results * len(tiles) * height * length)
    sums = temporary(out.dtype, (shares.slices, out.numel)) if shares.slices > 1 else out
    stretches = len(tiles) * -(-bands.results // _STRETCH)
    totals = (phase.taps.size + 1) * shares.channel_share // size
    launch = _correlate.launch(
        Image.arguments(x, grad, bands, stretches),
        [sums, phase.taps.size, tiles.size, Table(tiles.ravel() * size), Table(phase.origins.ravel() * size)],
        Staging.arguments(bands, out.dtype),
        list(shares),
        tasks=shares.tasks,
        scratch=(bands.staged + length + bands.results + totals) * units.PIXEL_BYTES,
        lanes=target.lanes(out.dtype),
        height=height,
        length=length,
    )
    return [launch, plan_slice_sum(target, out, sums, shares.slices)]


@kl.kernel
def _correlate(
    images: list, weight: list, geometry: list, sharing: list, *, lanes: int, height: int, length: int
) -> None:
    (x, grad), bands, shares = (Image(*image) for image in images), Staging(*geometry), Shares(*sharing)
    slices, taps, word_count, words, origins = weight
    staged, size = kl.scratch(slices.dtype), units.breadth(slices.dtype)
    factors = staged + (bands.staged + length) * size
    totals = Matrix(factors + grad.length * size, taps + 1)  # each unit's are at the row of its first channel

    units.clear(staged, bands.staged + length)
    units.clear(totals.start, shares.channel_share // size * (taps + 1))
    for place, unit, upcoming in shares.units(bands.number):
        bands.stage(staged, x, unit, place == 0, lanes)
        _, count = grad.inside(unit)
        units.read(lambda pixel: factors + pixel * size, grad.at(unit), count, lanes)
        prefetchers = x.prefetcher(upcoming), grad.prefetcher(upcoming)
        for first in outer_loop(0, count, _STRETCH):
            for tile in outer_loop(0, word_count, height + height * length):
                for prefetch in prefetchers:
                    prefetch()
                for channel in outer_loop(0, size, lanes):
                    runs = [staged + kl.opaque(words[tile + run] + channel) for run in range(height)]
                    sums = [kl.Variable(kl.constant(0, staged.dtype, lanes)) for _ in range(height * length)]
                    for pixel in kl.loop(first, kl.minimum(first + _STRETCH, count)):
                        origin, factor = origins[pixel], (factors + channel + pixel * size).load(lanes)
                        starts = [kl.Pointer.at(kl.opaque((run + origin).address()), staged.dtype) for run in runs]
                        for number, total in enumerate(sums):
                            value = (starts[number // length] + number % length * size).load(lanes)
                            total.value = kl.fma(value, factor, total.value)
                    for number, total in enumerate(sums):
                        kept = totals.at(place, channel + words[tile + (height + number)])
                        kept.store(kept.load(lanes) + total.value)

    slice_number, start, stop = shares.of_task()
    for channel in outer_loop(start, stop, size):
        out = Matrix(slices + (slice_number * shares.channels + shares.whole(channel)) * taps, 1, taps)
        units.write(out, totals.at(channel - start), taps, lanes)
