"""How a depthwise convolution is cut into bands, and where each pixel and tap of a band lies in scratch.

A band is a few whole rows: a range of the first spatial dimension. All bands have one geometry, so lists made while
planning serve them all, whatever the rank, stride and dilation. Places in those lists count pixels.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fluvial.ir.steps import contiguous_strides
from fluvial.ir.window import Window
from fluvial.kernels.convolution.tasks import even_share
from fluvial.kernels.memo import remembered


class Phase(NamedTuple):
    """Results that use the same taps: `results[i]` is the sum over `j` of `taps[j]` times `origins[i] + reaches[j]`.

    Each has a row for every line along the last dimension. Within a row, the reaches rise.
    """

    results: np.ndarray
    origins: np.ndarray
    taps: np.ndarray
    reaches: np.ndarray


class Bands(NamedTuple):
    """Band `b` makes `results` pixels from `b * results` on, out of the source's from `first + b * advance` on."""

    number: int
    results: int
    first: int
    advance: int
    staged: int  # the size of a band of the source, padding included
    places: np.ndarray  # where each of the source's pixels lies in that
    phases: list[Phase]


@remembered
def bands_of(
    results: tuple[int, ...], source: tuple[int, ...], window: Window, is_transposed: bool, room: int
) -> Bands:
    """Bands of about `room` pixels. If `is_transposed`, the results are the input's gradient."""
    size, stride, _, dilation = (part[0] for part in window)
    per_row = max(math.prod(results[1:]), math.prod(source[1:]) * (1 if is_transposed else stride))
    # Rows at a band's edge are staged twice, so they have to stay a small share.
    least = -(-2 * (size - 1) * dilation // (1 if is_transposed else stride))
    rows = even_share(results[0], max(room // per_row, least, stride), stride if is_transposed else 1)

    dims = [phases_along(*geometry, is_transposed) for geometry in zip((rows, *results[1:]), *window)]
    reads = [_reads(phases) for phases in dims]
    extents = [reads[0], *(range(min(r.start, 0), max(r.stop, size)) for r, size in zip(reads[1:], source[1:]))]
    shape = [len(extent) for extent in extents]
    copied = [np.arange(shape[0]), *(np.arange(size) - extent.start for size, extent in zip(source[1:], extents[1:]))]
    phases = [
        Phase(
            _flat([part.results for part in parts], (rows, *results[1:])),
            _flat([part.origins for part in parts], shape),
            _flat([part.taps for part in parts], window.size),
            _flat([part.reaches - extent.start for part, extent in zip(parts, extents)], shape),
        )
        for parts in itertools.product(*dims)
    ]
    advance, row = rows // stride if is_transposed else rows * stride, math.prod(source[1:])
    return Bands(
        -(-results[0] // rows),
        rows * math.prod(results[1:]),
        reads[0].start * row,
        advance * row,
        math.prod(shape),
        _flat(copied, shape).ravel(),
        phases,
    )


def phases_along(count: int, size: int, stride: int, padding: int, dilation: int, is_transposed: bool) -> list[Phase]:
    """In one dimension, for `count` results."""
    taps = np.arange(size)
    reaches = taps * dilation - padding
    if not is_transposed:
        return [Phase(np.arange(count), np.arange(count) * stride, taps, reaches)]
    phases = []
    for first in range(min(stride, count)):
        results, lands = np.arange(first, count, stride), (first - reaches) % stride == 0
        phases.append(Phase(results, results // stride, taps[lands][::-1], (first - reaches[lands][::-1]) // stride))
    return phases


def _reads(phases: Sequence[Phase]) -> range:
    ends = [(phase.reaches.min(), phase.origins[-1] + phase.reaches.max() + 1) for phase in phases if len(phase.taps)]
    return range(int(min(low for low, _ in ends)), int(max(high for _, high in ends))) if ends else range(1)


def _flat(coordinates: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """The offset in a contiguous array of every combination of coordinates, with the last as columns."""
    offsets = [along * stride for along, stride in zip(coordinates, contiguous_strides(shape))]
    lines = functools.reduce(np.add.outer, offsets[:-1], np.zeros(1, np.int64))
    return lines.reshape(-1, 1) + offsets[-1]


def in_runs(lines: np.ndarray, length: int, filler: int) -> np.ndarray:
    """Cut each row into rows of `length`, and fill up the last."""
    spare = np.full((len(lines), -lines.shape[1] % length), filler)
    return np.concatenate([lines, spare], axis=1).reshape(-1, length)
