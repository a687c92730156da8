"""Loads and stores of a run's vectors, of which the last may be partial."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.target import AVX2, AVX512, Target

# These move as plain integers, which every processor can shuffle and mask.
_RAW = {dtypes.bool: dtypes.uint8, dtypes.float16: dtypes.uint16}


def raw_dtype(dtype: DType) -> DType:
    return _RAW.get(dtype, dtype)


def from_raw(value: kl.Value, dtype: DType) -> kl.Value:
    return value.bitcast(dtype) if dtype is dtypes.float16 else value.to(dtype)


def to_raw(value: kl.Value) -> kl.Value:
    return value.bitcast(dtypes.uint16) if value.dtype is dtypes.float16 else value.to(raw_dtype(value.dtype))


class Place(NamedTuple):
    """Where a vector's first lane lies, and the step to the next one unless they are adjacent."""

    pointer: kl.Pointer
    step: kl.Value | None


def load(place: Place, lanes: int, count: kl.Value | None = None) -> kl.Value:
    """With a `count`, which only a strided place may have, the lanes past it repeat the last element."""
    if place.step is None:
        return place.pointer.load(lanes)
    vector = kl.constant(0, place.pointer.dtype, lanes)
    for lane in range(lanes):
        vector = vector.with_lane(lane, place.pointer[_clamped(lane, count) * place.step])
    return vector


def store(place: Place, vector: kl.Value, count: kl.Value | None = None) -> None:
    if place.step is None:
        place.pointer.store(vector)
        return
    # Backwards, so that the last element's own lane overwrites what the lanes past `count` put there.
    for lane in reversed(range(vector.lanes)):
        place.pointer[_clamped(lane, count) * place.step] = vector[lane]


def load_partial(target: Target, places: Sequence[Place], vectors: Sequence[kl.Variable], count: kl.Value) -> None:
    """Fill the first `count` lanes of `vectors`, which hold zeros. `count` is at least 1, and less than the lanes."""
    if not places:
        return
    lanes, pieced = vectors[0].value.lanes, []
    for place, vector in zip(places, vectors):
        narrowest = {AVX512.vector_bytes: 1, AVX2.vector_bytes: 4}.get(target.vector_bytes)
        if place.step is not None:
            vector.value = load(place, lanes, count)
        elif narrowest and place.pointer.dtype.itemsize >= narrowest:
            vector.value = place.pointer.load(lanes, kl.first_lanes(count, lanes))
        else:
            pieced.append((place.pointer, vector))
    if pieced:
        for width, start in _pieces(count, _widths(lanes)):
            for pointer, vector in pieced:
                piece = (pointer + start).load(width)
                piece = (
                    piece.spread(lanes) if width == 1 else kl.shuffle(piece, piece, [*range(width)] * (lanes // width))
                )
                vector.value = kl.shuffle(piece, vector.value, [*range(width), *range(lanes, 2 * lanes - width)])


def store_partial(target: Target, places: Sequence[Place], vectors: Sequence[kl.Value], count: kl.Value) -> None:
    pieced = []
    for place, vector in zip(places, vectors):
        if place.step is not None:
            store(place, vector, count)
        elif target.vector_bytes == AVX512.vector_bytes:  # AVX2's masked stores are very slow on AMD
            place.pointer.store(vector, kl.first_lanes(count, vector.lanes))
        else:
            pieced.append((place.pointer, kl.Variable(vector)))
    if pieced:
        lanes = vectors[0].lanes
        for width, start in _pieces(count, _widths(lanes)[::-1]):
            for pointer, rest in pieced:
                (pointer + start).store(kl.shuffle(rest.value, rest.value, range(width)))
                rest.value = kl.shuffle(rest.value, rest.value, [lane ^ width for lane in range(lanes)])


def _clamped(lane: int, count: kl.Value | None) -> kl.Value | int:
    return lane if count is None else kl.minimum(count - 1, lane)


def _widths(lanes: int) -> list[int]:
    return [1 << power for power in range(lanes.bit_length() - 1)]


def _pieces(count: kl.Value, widths: Sequence[int]) -> Iterator[tuple[int, kl.Value]]:
    """Run the caller's block for each power of two in `count`, with its start. Wider pieces lie first in memory."""
    for width in widths:
        with kl.when(count & width != 0):
            yield width, count & -(2 * width)
