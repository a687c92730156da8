"""A nest's iteration space in its simplest form, and how each stream moves through it."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from fluvial.ir import dtypes
from fluvial.ir.nest import LoopNest
from fluvial.kernels.loops.body import Body

_SHORT_RUN = 4


class Schedule(enum.Enum):
    POINTWISE = enum.auto()
    ROWS = enum.auto()  # the innermost dimension is reduced
    COLUMNS = enum.auto()  # it is kept, and others are reduced


class Access(enum.IntEnum):
    """All that a kernel knows of a stream's strides. A term changes as often as the greatest of its inputs."""

    FIXED = 0  # one value for the whole nest
    PER_ROW = 1  # one value for each result of a row reduction
    BROADCAST = 2  # one value along the innermost dimension
    CONTIGUOUS = 3
    STRIDED = 4


class Dim(NamedTuple):
    size: int
    strides: tuple[int, ...]  # of each stream


class Space(NamedTuple):
    """The innermost dimension, and the outer ones from the inside out."""

    schedule: Schedule
    inner: Dim
    kept: list[Dim]
    reduced: list[Dim]

    @property
    def all_reduced(self) -> list[Dim]:
        return [self.inner, *self.reduced] if self.schedule is Schedule.ROWS else self.reduced


def volume(dims: Sequence[Dim]) -> int:
    return math.prod([dim.size for dim in dims])


def _is_poor_run(dim: Dim, operands: int) -> bool:
    """Short and already strided, as behind a pixel shuffle. Starting such a run costs more than its elements."""
    return dim.size <= _SHORT_RUN and max(dim.strides[:operands], default=0) > 1


def simplify(nest: LoopNest, body: Body) -> Space:
    """Drop the dimensions of size 1, and merge those that every stream walks as one."""
    streams = [*(operand.strides for operand in nest.operands), *nest.positions]
    kept: list[Dim] = []
    reduced: list[Dim] = []
    ends_reduced = bool(nest.reduced) and nest.reduced[-1]
    for size, is_reduced, strides in reversed(list(zip(nest.shape, nest.reduced, zip(*streams)))):
        if size == 1:
            continue
        if not kept and not reduced:
            ends_reduced = is_reduced
        dims = reduced if is_reduced else kept
        if dims and strides == tuple([stride * dims[-1].size for stride in dims[-1].strides]):
            dims[-1] = Dim(size * dims[-1].size, dims[-1].strides)
        else:
            dims.append(Dim(size, strides))

    if ends_reduced:
        schedule = Schedule.ROWS
        if len(reduced) > 1 and _is_poor_run(reduced[0], len(nest.operands)) and reduced[1].size > _SHORT_RUN:
            reduced[:2] = reduced[1], reduced[0]
    elif reduced or body.reductions:
        schedule = Schedule.COLUMNS
    else:
        schedule = Schedule.POINTWISE
    if kept or reduced:
        return Space(schedule, (reduced if ends_reduced else kept).pop(0), kept, reduced)
    # Any strides suit one element, so it gets those that a longer nest would most likely have.
    return Space(schedule, Dim(1, tuple(int(k not in body.like_numbers) for k in range(len(streams)))), [], [])


def find_output_stores(space: Space, body: Body) -> tuple[int, ...]:
    """The stores that happen once for each result of the reductions, and not at every element."""
    if space.schedule is Schedule.POINTWISE:
        return ()
    dims = space.all_reduced
    if volume(dims) == 1:  # either kind would do
        return tuple(store for store in body.stores if body.phases[store])
    return tuple(store for store in body.stores if not any(dim.strides[body.streams[store]] for dim in dims))


def classify(nest: LoopNest, space: Space, body: Body, output_stores: tuple[int, ...]) -> tuple[Access, ...]:
    is_rows = space.schedule is Schedule.ROWS
    written = {body.streams[store] for store in body.stores if not (is_rows and store in output_stores)}
    accesses = []
    for stream, step in enumerate(space.inner.strides):
        if step:
            accesses.append(Access.CONTIGUOUS if step == 1 else Access.STRIDED)
        elif stream in written:  # several elements share memory, which must not be taken for a vector's worth
            accesses.append(Access.STRIDED)
        elif any(dim.strides[stream] for dim in space.reduced):
            accesses.append(Access.BROADCAST)
        elif _is_number(nest, stream) and not any(dim.strides[stream] for dim in space.kept):
            accesses.append(Access.FIXED)
        else:
            accesses.append(Access.PER_ROW if is_rows else Access.BROADCAST)

    if space.schedule is not Schedule.POINTWISE and (count := volume(space.all_reduced)) <= 1:
        # Strides say nothing here. What the outputs use is read once, and the rest only if there are elements.
        outer = {body.streams.get(number) for number in body.needed(output_stores)}
        for stream, access in enumerate(accesses):
            if stream in outer and is_rows:
                accesses[stream] = min(access, Access.PER_ROW)
            elif stream not in outer and count == 0:
                accesses[stream] = max(access, Access.BROADCAST)
    return tuple(accesses)


def _is_number(nest: LoopNest, stream: int) -> bool:
    """Only Python's floats count as fixed: a column of labels or means would, too, whenever the batch was 1."""
    return stream < len(nest.operands) and nest.operands[stream].dtype is dtypes.float64
