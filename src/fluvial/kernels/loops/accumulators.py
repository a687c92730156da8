"""Where reductions gather their elements: a running value in the source's dtype, flushed now and then to a total."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.nest import Reduce
from fluvial.kernels.loops.body import Body

# Memory for one running value, total or partial result, whatever its dtype.
SLOT = dtypes.int64
MAX_COLUMNS = 1024


class _Reduction:
    def __init__(self, body: Body, number: int) -> None:
        term = body.terms[number]
        assert isinstance(term, Reduce)
        self.combine = term.reducer.native
        self.dtype = body.dtypes[number]
        self.rounds = term.reducer.rounds and self.dtype.is_floating_point
        self.total_dtype = dtypes.float64 if self.rounds else self.dtype
        self._identity = term.reducer.identity(self.dtype)

    def identity(self, lanes: int = 1) -> kl.Value:
        return kl.constant(self._identity, self.dtype, lanes)


class RowAccumulators:
    """Registers for one row: a vector for each unrolled copy of the loop, so that no copy waits for another."""

    def __init__(self, body: Body, numbers: Sequence[int], lanes: int, copies: int) -> None:
        self._lanes = lanes
        self.width = lanes * copies
        self._reductions = {number: _Reduction(body, number) for number in numbers}
        self._running, self._totals = {}, {}
        for number, reduction in self._reductions.items():
            self._running[number] = [kl.Variable(reduction.identity(lanes)) for _ in range(copies)]
            self._totals[number] = kl.Variable(reduction.identity().to(reduction.total_dtype))
        self.rounds = any(reduction.rounds for reduction in self._reductions.values())

    def add(self, number: int, vector: kl.Value, index: kl.Value, copy: int, count: kl.Value | None) -> None:
        reduction, running = self._reductions[number], self._running[number][copy]
        if count is not None:
            vector = kl.select(kl.first_lanes(count, self._lanes), vector, reduction.identity())
        running.value = reduction.combine(running.value, vector)

    def flush(self) -> None:
        for number, reduction in self._reductions.items():
            vector = functools.reduce(reduction.combine, [running.value for running in self._running[number]])
            self._add_to_total(number, kl.fold_lanes(vector, reduction.combine).to(reduction.total_dtype))
            for running in self._running[number]:
                running.value = reduction.identity(self._lanes)

    def save(self, partials: kl.Pointer, part: kl.Value) -> None:
        for number, slot in self._slots(partials, part):
            slot.store(self._totals[number].value)

    def absorb(self, partials: kl.Pointer, part: kl.Value) -> None:
        for number, slot in self._slots(partials, part):
            self._add_to_total(number, slot.load())

    def result(self, number: int, index: kl.Value | None = None) -> kl.Value:
        return self._totals[number].value.to(self._reductions[number].dtype)

    def _add_to_total(self, number: int, value: kl.Value) -> None:
        self._totals[number].value = self._reductions[number].combine(self._totals[number].value, value)

    def _slots(self, partials: kl.Pointer, part: kl.Value) -> Iterator[tuple[int, kl.Pointer]]:
        for place, (number, reduction) in enumerate(self._reductions.items()):
            yield number, (partials + (part * len(self._reductions) + place)).cast(reduction.total_dtype)


class ColumnAccumulators:
    """Scratch memory for the columns from `start` to `stop`. It is padded to whole vectors, so it needs no masks."""

    def __init__(self, body: Body, lanes: int, start: kl.Value, stop: kl.Value) -> None:
        self._lanes, self._start, self._stop = lanes, start, stop
        self._reductions = {number: _Reduction(body, number) for number in body.reductions}
        self._running, self._totals = {}, {}
        for place, (number, reduction) in enumerate(self._reductions.items()):
            memory = kl.scratch(SLOT) + 2 * place * MAX_COLUMNS
            self._running[number] = memory.cast(reduction.dtype) + -start
            self._totals[number] = (memory + MAX_COLUMNS).cast(reduction.total_dtype) + -start

    @staticmethod
    def scratch_bytes(body: Body) -> int:
        return 2 * len(body.reductions) * MAX_COLUMNS * SLOT.itemsize

    def clear(self) -> None:
        for index in self._vectors():
            for number, reduction in self._reductions.items():
                (self._running[number] + index).store(reduction.identity(self._lanes))
                (self._totals[number] + index).store(reduction.identity(self._lanes).to(reduction.total_dtype))

    def add(self, number: int, vector: kl.Value, index: kl.Value, copy: int, count: kl.Value | None) -> None:
        self._combine(number, self._running[number] + index, vector)

    def flush(self, numbers: Sequence[int]) -> None:
        for index in self._vectors():
            for number in numbers:
                reduction, running = self._reductions[number], self._running[number] + index
                self._combine(number, self._totals[number] + index, running.load(self._lanes).to(reduction.total_dtype))
                running.store(reduction.identity(self._lanes))

    def save(self, partials: kl.Pointer, part: kl.Value, width: kl.Value) -> None:
        for number, index, slot in self._slots(partials, part, width):
            slot.store((self._totals[number] + index).load(self._lanes))

    def absorb(self, partials: kl.Pointer, part: kl.Value, width: kl.Value) -> None:
        for number, index, slot in self._slots(partials, part, width):
            self._combine(number, self._totals[number] + index, slot.load(self._lanes))

    def result(self, number: int, index: kl.Value) -> kl.Value:
        return (self._totals[number] + index).load(self._lanes).to(self._reductions[number].dtype)

    def _vectors(self) -> Iterator[kl.Value]:
        return kl.loop(self._start, self._stop, self._lanes)

    def _combine(self, number: int, pointer: kl.Pointer, vector: kl.Value) -> None:
        pointer.store(self._reductions[number].combine(pointer.load(self._lanes), vector))

    def _slots(
        self, partials: kl.Pointer, part: kl.Value, width: kl.Value
    ) -> Iterator[tuple[int, kl.Value, kl.Pointer]]:
        for index in self._vectors():
            for place, (number, reduction) in enumerate(self._reductions.items()):
                row = partials + (part * len(self._reductions) + place) * width
                yield number, index, row.cast(reduction.total_dtype) + index
