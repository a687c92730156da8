"""Emits a body's terms: those that stay the same as scalars, and the rest as a loop over the innermost dimension."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias

from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.nest import Apply, Convert, Load, Position, Reduce, Require, Store
from fluvial.ir.target import Target
from fluvial.kernels.loops import vectors
from fluvial.kernels.loops.body import Body
from fluvial.kernels.loops.space import Access, Schedule

MAX_LANES = 16
# A loop is unrolled while it stays within this many instructions.
_UNROLLED_COST = 64
# A formula of this many instructions is a long chain, and takes longer to recompute than to reload.
_EXPENSIVE = 12

Values: TypeAlias = dict[int, kl.Value]


class Variant(NamedTuple):
    """All that a kernel's code depends on."""

    target: Target
    body: Body
    accesses: tuple[Access, ...]
    output_stores: tuple[int, ...]


class Accumulators(Protocol):
    def add(self, number: int, vector: kl.Value, index: kl.Value, copy: int, count: kl.Value | None) -> None:
        """Combine the vector at `index`, or its first `count` lanes, into a reduction. `copy` numbers the unrolling."""

    def result(self, number: int, index: kl.Value) -> kl.Value:
        """A finished reduction's value for the vector at `index`."""


class Emitter:
    """`steps` holds each stream's stride along the innermost dimension."""

    def __init__(self, variant: Variant, schedule: Schedule, operands: Sequence[kl.Pointer], steps: kl.Pointer) -> None:
        self.target, self.body, self.accesses, _ = variant
        self.operands = operands
        self.steps = {stream: steps[stream] for stream, access in enumerate(self.accesses) if access is Access.STRIDED}
        self.levels: list[Access] = []
        for number, term in enumerate(self.body.terms):
            if number in self.body.streams:
                self.levels.append(self.accesses[self.body.streams[number]])
            elif isinstance(term, Reduce):
                self.levels.append(Access.PER_ROW if schedule is Schedule.ROWS else Access.CONTIGUOUS)
            else:
                self.levels.append(max((self.levels[arg] for arg in self.body.inputs[number]), default=Access.FIXED))
        varying = {dtypes.widened(dtype) for dtype, at in zip(self.body.dtypes, self.levels) if at >= Access.CONTIGUOUS}
        # Positions and labels are wide, but should not halve the lanes of the arithmetic beside them.
        itemsize = 4 if dtypes.float32 in varying else max((dtype.itemsize for dtype in varying), default=4)
        # Two registers at a time give the processor a second chain to work on while it waits for the first.
        self._registers = 2 if any(self._is_expensive(number) for number in range(len(self.levels))) else 1
        self.lanes = min(self._registers * self.target.vector_bytes // itemsize, MAX_LANES)
        # Terms that the current sweep writes to a store's memory, and those that it finds there.
        self._parking: dict[int, int] = {}
        self._parked: dict[int, int] = {}

    def _is_expensive(self, number: int) -> bool:
        return self.levels[number] >= Access.CONTIGUOUS and self.body.costs[number] >= _EXPENSIVE

    def phases(self, sweeps: Sequence[Sequence[int]]) -> Iterator[Sequence[int]]:
        """Go through `sweeps`. Expensive terms that later ones use again wait in the memory that the last one fills."""
        body = self.body
        stores = [root for root in (sweeps[-1] if sweeps else ()) if root in body.stores]
        vacant = [store for store in stores if self.levels[store] is Access.CONTIGUOUS]
        for phase, roots in enumerate(sweeps, 1):
            later = [root for sweep in sweeps[phase:] for root in sweep]
            for number in filter(self._is_expensive, reversed(body.needed(roots, self._parked))):
                hosts = [store for store in vacant if body.dtypes[store] is body.dtypes[number]]
                if hosts and number in body.needed(later, self._parked | self._parking):
                    self._parking[number] = hosts[0]
                    vacant.remove(hosts[0])
            yield roots
            self._parked, self._parking = self._parked | self._parking, {}
        self._parked = {}

    def hoist(self, roots: Iterable[int], level: Access, offsets: Sequence[kl.Value | int], known: Values) -> Values:
        """`known`, and those terms behind `roots` that change no more often than `level`."""
        values = dict(known)
        for number in self.body.needed(roots, known):
            if self.levels[number] <= level:
                match self.body.terms[number]:
                    case Load(operand):
                        values[number] = self.operands[operand][offsets[operand]]
                    case Position():
                        values[number] = kl.constant(0, dtypes.int64) + offsets[self.body.streams[number]]
                    case Convert() | Apply() | Require():
                        values[number] = self._compute(number, values, None)
        return values

    def fixed_values(self) -> Values:
        return self.hoist(range(len(self.body.terms)), Access.FIXED, [0] * len(self.accesses), {})

    def unrolling(self, roots: Sequence[int]) -> int:
        cost = 0
        for number in self.body.needed(roots, self._parked):
            if self.levels[number] is Access.STRIDED and number in self.body.streams:
                cost += self.lanes
            elif self.levels[number] >= Access.CONTIGUOUS or number in roots:
                cost += self.body.costs[number] * self._registers
        return next((copies for copies in (4, 2) if copies * cost <= _UNROLLED_COST), 1)

    def sweep(
        self,
        roots: Sequence[int],
        offsets: Sequence[kl.Value],
        start: kl.Value,
        stop: kl.Value,
        known: Values,
        accumulators: Accumulators | None = None,
    ) -> None:
        """Carry out `roots` from `start` to `stop` along the innermost dimension."""
        known = self.hoist(roots, Access.BROADCAST, offsets, known)
        resume, copies = kl.Variable(start), self.unrolling(roots)
        if copies > 1:
            resume.value = start + ((stop - start) & -(copies * self.lanes))
            for index in kl.loop(start, resume.value, copies * self.lanes):
                for copy in range(copies):
                    self._vector(roots, offsets, index + copy * self.lanes, None, known, accumulators, copy)
        # Whole and partial vectors share this arithmetic, and branch only to reach memory.
        for index in kl.loop(resume.value, stop, self.lanes):
            self._vector(roots, offsets, index, stop - index, known, accumulators, 0)

    def _vector(
        self,
        roots: Sequence[int],
        offsets: Sequence[kl.Value],
        index: kl.Value,
        count: kl.Value | None,
        known: Values,
        accumulators: Accumulators | None,
        copy: int,
    ) -> None:
        """One vector of elements. `count` says how many are left, if that may be fewer than its lanes."""
        body, needed = self.body, self.body.needed(roots, known | self._parked)
        loads = {number: number for number in needed if isinstance(body.terms[number], Load)} | self._parked
        loaded = self._load([self._place(access, offsets, index) for access in loads.values()], count)
        values = known | {number: vectors.from_raw(raw, body.dtypes[number]) for number, raw in zip(loads, loaded)}
        stores, reduced = {store: number for number, store in self._parking.items()}, {}
        for number in needed:
            match body.terms[number]:
                case Position():
                    stream = body.streams[number]
                    step = self.steps.get(stream, 1)
                    ramp = kl.constant(range(self.lanes), dtypes.int64) * step
                    values[number] = ramp + (offsets[stream] + index * step)
                case Convert() | Apply() | Require():
                    values[number] = self._compute(number, values, count)
                case Reduce(source=source) if number in roots:
                    reduced[number] = values[source].spread(self.lanes)
                case Reduce():
                    assert accumulators
                    values[number] = accumulators.result(number, index)
                case Store(source=source):
                    stores[number] = source
        places = [self._place(store, offsets, index) for store in stores]
        stored = [vectors.to_raw(values[stores[store]].to(body.dtypes[store])).spread(self.lanes) for store in stores]

        def finish(count: kl.Value | None) -> None:
            if count is None:
                for place, vector in zip(places, stored):
                    vectors.store(place, vector)
            else:
                vectors.store_partial(self.target, places, stored, count)
            for number, vector in reduced.items():
                assert accumulators
                accumulators.add(number, vector, index, copy, count)

        if count is None:
            return finish(None)
        with kl.when(count >= self.lanes):
            finish(None)
        with kl.otherwise():
            finish(count)

    def _place(self, number: int, offsets: Sequence[kl.Value], index: kl.Value) -> vectors.Place:
        stream = self.body.streams[number]
        run = self.operands[stream].cast(vectors.raw_dtype(self.body.dtypes[number])) + offsets[stream]
        step = self.steps.get(stream)
        return vectors.Place(run + (index if step is None else index * step), step)

    def _load(self, places: Sequence[vectors.Place], count: kl.Value | None) -> list[kl.Value]:
        if count is None:
            return [vectors.load(place, self.lanes) for place in places]
        loaded = [kl.Variable(kl.constant(0, place.pointer.dtype, self.lanes)) for place in places]
        with kl.when(count >= self.lanes):
            for place, vector in zip(places, loaded):
                vector.value = vectors.load(place, self.lanes)
        with kl.otherwise():
            vectors.load_partial(self.target, places, loaded, count)
        return [vector.value for vector in loaded]

    def _compute(self, number: int, values: Values, count: kl.Value | None) -> kl.Value:
        term = self.body.terms[number]
        args = [values[source] for source in self.body.inputs[number]]
        if isinstance(term, Apply):
            assert term.formula.native
            return term.formula.native(*(arg.to(dtypes.widened(arg.dtype)) for arg in args)).to(term.dtype)
        if isinstance(term, Require):
            value, holds = args
            with kl.when(kl.any_lane(~holds)):
                for lane in kl.loop(holds.lanes if count is None else kl.minimum(count, holds.lanes)):
                    kl.require(holds.to(dtypes.int32)[lane] != 0, value[lane])
        return args[0].to(self.body.dtypes[number])
