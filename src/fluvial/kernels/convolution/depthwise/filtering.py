"""A depthwise convolution, and its input's gradient, which is one too for each phase of the stride.

A tile is a few results along a line. Taps come in runs along that line too, so each pixel loaded serves a whole run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from fluvial.ir import language as kl
from fluvial.ir.dtypes import uint64
from fluvial.ir.steps import Operand, Step, Table
from fluvial.ir.target import Target
from fluvial.ir.window import Window
from fluvial.kernels.boxes import outer_loop
from fluvial.kernels.convolution.depthwise import units
from fluvial.kernels.convolution.depthwise.bands import Phase, in_runs
from fluvial.kernels.convolution.depthwise.units import Image, Shares, Staging
from fluvial.kernels.tile import Matrix, either

TILE = 8  # enough sums to hide the latency of a multiply-add
_UNBOUNDED = 1 << 60


def plan_filter(
    target: Target, weight: Operand, out: Operand, x: Operand, bias: Operand | None, window: Window, is_transposed: bool
) -> list[Step]:
    size, bands = units.breadth(out.dtype), units.plan_bands(out, x, window, is_transposed)
    step, taps = 1 if is_transposed else window.stride[-1], math.prod(window.size)
    # Registers hold the tile, a run of taps and one pixel.
    longest = target.vector_registers - TILE - 1 if window.dilation[-1] == 1 else 1
    lengths = _run_lengths(window, is_transposed, longest)

    # With channels last, results go straight to their places.
    spacing = (units.pixel_stride(out) or size) if out.strides[1] == 1 else size
    words, used, tiles = [], [], 0
    for phase in bands.phases:
        runs = _runs(phase, lengths, longest)
        results = in_runs(phase.results, TILE, bands.results)
        words += [[len(results), *(len(reaches) for _, reaches in runs)], *(reaches * size for _, reaches in runs)]
        words.append(np.column_stack([phase.origins[:, ::TILE].ravel() * size, results * spacing]).ravel())
        used += [run_taps for run_taps, _ in runs]
        tiles += len(results)
    # Taps are staged in the order of their use. Any that reach no result share a place after those.
    tap_places = np.full(taps, taps)
    tap_places[np.concatenate(used)] = np.arange(sum(map(len, used)))

    shares = Shares.planned(out, bands, sum(phase.results.size * phase.taps.size for phase in bands.phases))
    overhang = TILE * step
    launch = _filter.launch(
        Image.arguments(x, out, bands, tiles),
        [weight, weight.strides[0], units.pixel_stride(weight) or 0, taps, Table(tap_places * size)],
        [bias or weight, bias.strides[0] if bias else 0, int(bias is not None)],
        Staging.arguments(bands, out.dtype),
        [len(bands.phases), Table(np.concatenate(words)), int(len(window.size) > 1), spacing],
        list(shares),
        tasks=shares.tasks,
        scratch=(bands.staged + overhang + bands.results + taps + 1) * units.PIXEL_BYTES,
        lanes=target.lanes(out.dtype),
        step=step,
        lengths=lengths,
    )
    return [launch]


def _run_lengths(window: Window, is_transposed: bool, longest: int) -> tuple[int, ...]:
    """They follow from the window alone, so that the image's size makes no new code."""
    whole, rest = divmod(window.size[-1], window.stride[-1] if is_transposed else 1)
    lines = whole, whole + bool(rest)
    return tuple(sorted({length for line in lines for length in (min(line, longest), line % longest) if length}))


def _runs(phase: Phase, lengths: Sequence[int], longest: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each length, the taps of the runs that have it, and each run's first reach."""
    line, found = phase.taps.shape[1], []
    for length in lengths:
        starts = np.array([start for start in range(0, line, longest) if min(line - start, longest) == length], int)
        found.append((phase.taps[:, np.add.outer(starts, range(length))].ravel(), phase.reaches[:, starts].ravel()))
    return found


@kl.kernel
def _filter(
    images: list,
    weight: list,
    bias: list,
    geometry: list,
    phases: list,
    shares: list,
    *,
    lanes: int,
    step: int,
    lengths: tuple[int, ...],
) -> None:
    (x, out), bands = (Image(*image) for image in images), Staging(*geometry)
    filters, filter_stride, tap_stride, taps, tap_places = weight
    biases, bias_stride, has_bias = bias
    phase_count, words, has_rows, spacing = phases
    staged, size = kl.scratch(filters.dtype), units.breadth(filters.dtype)
    results = staged + (bands.staged + TILE * step) * size
    factors, initial = results + out.length * size, kl.local(staged.dtype, size)

    units.clear(staged, bands.staged + TILE * step)
    units.clear(initial, 1)
    for place, unit, upcoming in Shares(*shares).units(bands.number):
        bands.stage(staged, x, unit, place == 0, lanes)
        own_filters = Matrix(filters + unit.channel * filter_stride, tap_stride, filter_stride)
        units.read(lambda tap: factors + tap_places[tap], own_filters, taps, lanes)
        for channel in outer_loop(size * has_bias):
            initial[channel] = biases[(unit.channel + channel) * bias_stride]
        destination, (_, count) = out.at(unit), out.inside(unit)
        sink = either(destination.has_contiguous_rows, destination, Matrix(results, size)).start
        prefetchers = x.prefetcher(upcoming), out.prefetcher(upcoming)
        # Rows of padding are skipped. With one dimension there are none: a run may lie partly in the image.
        start, stop = x.inside(unit)
        low, high = (bands.places[kl.minimum(edge, x.length - 1)] - bands.places[0] for edge in (start, stop))
        low, high = kl.select(has_rows != 0, low, 0), kl.select(stop < x.length, high, _UNBOUNDED)

        word, first_factor = kl.Variable(0), kl.Variable(0)
        for _ in outer_loop(phase_count):
            tiles, counts = words[word.value], [words[word.value + 1 + number] for number in range(len(lengths))]
            reaches = words + (word.value + 1 + len(lengths))
            first_tile = word.value + 1 + len(lengths) + sum(counts)
            word.value = first_tile + tiles * (1 + TILE)
            for tile in outer_loop(first_tile, word.value, 1 + TILE):
                for prefetch in prefetchers:
                    prefetch()
                for channel in outer_loop(0, size, lanes):
                    sums = [kl.Variable((initial + channel).load(lanes)) for _ in range(TILE)]
                    run, factor = kl.Variable(0), kl.Variable(first_factor.value + channel)
                    for length, runs in zip(lengths, counts):
                        for _ in kl.loop(runs):
                            first = words[tile] + reaches[run.value]
                            with kl.when((first - low).to(uint64) < (high - low).to(uint64)):
                                pixels = Matrix(staged + kl.opaque(first + channel), size)
                                weights = [(factors + factor.value + tap * size).load(lanes) for tap in range(length)]
                                add_run(sums, pixels.at, weights, step)
                            run.value, factor.value = run.value + 1, kl.opaque(factor.value + length * size)
                    for number, total in enumerate(sums):
                        offset = words[tile + (1 + number)]
                        with kl.when(offset < count * spacing):
                            (sink + channel + offset).store(total.value)
            first_factor.value += sum(runs * (length * size) for length, runs in zip(lengths, counts))
        with kl.when(~destination.has_contiguous_rows):
            units.write(destination, results, count, lanes)


def add_run(
    sums: Sequence[kl.Variable], pixel_at: Callable[[int], kl.Pointer], factors: Sequence[kl.Value], step: int
) -> None:
    """Add a run of taps to results whose pixels are `step` apart."""
    for place in range((len(sums) - 1) * step + len(factors)):
        pixel = pixel_at(place).load(sums[0].value.lanes)
        for number, total in enumerate(sums):
            if 0 <= place - number * step < len(factors):
                total.value = kl.fma(pixel, factors[place - number * step], total.value)
