"""When each step ran. Native code writes that down itself, so timing changes no plan, and costs one test when off."""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fluvial.ir import language as kl
from fluvial.ir.dtypes import int64
from fluvial.ir.steps import Step

_IS_ON, _COUNT, _RECORDS, _CLOCK = range(4)
_FIELDS, CAPACITY = 5, 1 << 22  # a record is a part's number, a step's place in it, a thread, a start and an end


class Label(NamedTuple):
    """What a step is there for: one op or several fused ones, and the shapes that the first takes."""

    ops: tuple[str, ...] = ()
    shapes: tuple[tuple[int, ...], ...] = ()


class Part:
    """Steps that run one after another. Whatever runs them holds this, so that records can refer to it by number."""

    _by_number: weakref.WeakValueDictionary[int, Part] = weakref.WeakValueDictionary()
    _numbers = itertools.count()

    def __init__(self, steps: Sequence[tuple[Step, Label]]) -> None:
        self.steps, self.number = steps, next(Part._numbers)
        Part._by_number[self.number] = self
        if is_on():
            _kept.append(self)


class Span(NamedTuple):
    step: Step
    label: Label
    thread: int
    start: int  # in nanoseconds
    end: int


state = np.array([0, 0, 0, time.CLOCK_MONOTONIC], np.int64)
_records: list[np.ndarray] = []  # made once and never freed, since another thread may be about to write
_host_records: list[tuple[int, ...]] = []
_kept: list[Part] = []


def is_on() -> bool:
    return bool(state[_IS_ON])


def now() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def start() -> None:
    if not _records:
        _records.append(np.zeros((CAPACITY, _FIELDS), np.int64))  # only the pages that are written take memory
    _kept[:], _host_records[:] = Part._by_number.values(), []
    state[[_COUNT, _RECORDS]] = 0, _records[0].ctypes.data
    state[_IS_ON] = 1


def stop() -> tuple[list[Span], int]:
    """The steps that have run since `start`, in order, and how many more there was no room for."""
    state[_IS_ON] = 0
    count, parts = int(state[_COUNT]), {part.number: part for part in _kept}
    records = [*_records[0][:count].tolist(), *_host_records]
    _records[0][:count], _kept[:] = 0, []
    # A record with no end is another thread's, which is still at work.
    spans = [Span(*parts[part].steps[place], *times) for part, place, *times in records if times[-1] and part in parts]
    return sorted(spans, key=lambda span: span.start), max(count - CAPACITY, 0)


def note_host_step(part: Part, started: int) -> None:
    _host_records.append((part.number, 0, threading.get_ident(), started, now()))


@contextlib.contextmanager
def timing(state: kl.Pointer, part: kl.Value, place: kl.Value) -> Iterator[None]:
    """Emits code that records the time of the code inside."""
    clock, started = kl.local(int64, 2), kl.Variable(0)

    def read_clock() -> kl.Value:
        kl.call("clock_gettime", state[_CLOCK], clock)
        return clock[0] * 10**9 + clock[1]

    with kl.when(state[_IS_ON] != 0):
        started.value = read_clock()
    yield
    with kl.when(started.value != 0):
        number = (state + _COUNT).atomic_add(1)
        with kl.when(number < CAPACITY):
            record = kl.Pointer.at(state[_RECORDS], int64) + number * _FIELDS
            for field, value in enumerate((part, place, kl.call("pthread_self"), started.value, read_clock())):
                record[field] = value
