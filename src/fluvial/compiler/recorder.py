"""Records primitives instead of running them.

A recorded tensor is an ordinary handle whose storage has no memory yet. Each storage stands for a numbered *value*,
and a write gives it a new one. Views therefore need no recording, and alias exactly as they do eagerly.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

import numpy as np

from fluvial.compiler.graph import Entry, Place
from fluvial.compiler.program import Program, compile_program
from fluvial.compiler.recomputation import Stretch
from fluvial.core import trees
from fluvial.core.caches import PlanCache
from fluvial.core.dispatch import data_of
from fluvial.core.primitive import Call
from fluvial.core.state import state
from fluvial.core.storage import Storage, any_overlap, bytes_from
from fluvial.core.tensor import Tensor

if TYPE_CHECKING:
    from fluvial.compiler.fragments import Fragment

_new, _new_tuple = object.__new__, tuple.__new__
_programs = PlanCache(512)


class Input(NamedTuple):
    """A storage from outside. Offsets into it count from `origin`, so that they hold for other inputs too."""

    value: int
    storage: Storage
    origin: int

    def bytes_from(self, offset: int) -> Any:
        return bytes_from(self.storage.memory, self.origin + offset)


class Recorder:
    is_static = False
    keeps_tape = False  # its nodes hold something that one node for the whole region could not

    def __init__(self, first_order: float = 0) -> None:
        self.first_order = first_order  # tape nodes of a greater order are the recording's own
        self.tracked: list[ref[Tensor]] = []  # handles that the tape has given a node
        self._start_graph()

    def _start_graph(self) -> None:
        self.entries: list[tuple[Call | Fragment, tuple[Place, ...], int]] = []
        self.inputs: list[Input] = []
        # Each storage's latest value, and its origin. Weak, since what nobody holds at the end need not be stored.
        self.values: dict[ref[Storage], tuple[int, int]] = {}
        self.count = 0
        self.stretches: list[Stretch] = []
        self._stretch_starts: list[int] = []
        self.handles: list[ref[Tensor]] = []  # those made here, which have no data yet
        self.old_gradients: dict[int, tuple[Tensor, Tensor | None]] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer, state.recorder = state.recorder, self
        try:
            yield
        finally:
            state.recorder = outer

    @contextlib.contextmanager
    def flushed_on_error(self) -> Iterator[None]:
        """`active`, for a user's function. What that did before it raised stays done, as it would eagerly."""
        try:
            with self.active():
                yield
        except BaseException:
            self.flush()
            raise

    def locate(self, tensor: Tensor) -> tuple[int, int]:
        """The value that a local tensor views, and its offset in that."""
        known = self.values.get(ref(tensor._storage))
        if known is None:
            if tensor._data is None:
                data_of(tensor)
            known = self.add_input(tensor._storage, tensor._offset)
        return known[0], tensor._offset - known[1]

    def add_input(self, storage: Storage, origin: int) -> tuple[int, int]:
        self.inputs.append(_new_tuple(Input, (self.count, storage, origin)))
        known = self.values[ref(storage)] = self.count, origin
        self.count += 1
        return known

    def record(self, call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
        self.entries.append((call, self._places(operands), self.count))
        results = []
        for meta in call.results:  # `handle(meta, Storage(None))`, inlined
            tensor = _new(Tensor)
            tensor._meta = meta
            tensor._storage = storage = _new(Storage)
            storage.version = tensor._offset = 0
            storage.memory = storage.snapshot = None
            tensor._data = tensor._node = tensor._view = tensor._level = tensor._inner = None
            self.values[ref(storage)] = self.count, 0
            self.count += 1
            self.handles.append(ref(tensor))
            results.append(tensor)
        return results

    def record_fragment(self, fragment: Fragment, operands: Sequence[Tensor]) -> list[Storage]:
        """Returns the storages of its outputs."""
        places = self._places(operands)
        for _, storage, origin in fragment.constants:
            value, start = self.values.get(ref(storage)) or self.add_input(storage, origin)
            places += ((value, origin - start),)
        self.entries.append((fragment, places, self.count))
        storages = []
        for value in fragment.outputs:
            storages.append(storage := Storage(None))
            self.values[ref(storage)] = self.count + value, 0
        self.count += fragment.count
        return storages

    def calls(self) -> list[Entry]:
        """The entries, with those of each fragment in its place."""
        calls: list[Entry] = []
        for call, places, first in self.entries:
            calls += [(call, places, first)] if isinstance(call, Call) else call.expanded(places, first)
        return calls

    def record_write(self, call: Call, destination: Tensor, source: Tensor) -> None:
        self.entries.append((call, self._places((destination, source)), self.count))
        key = ref(destination._storage)
        self.values[key] = self.count, self.values[key][1]
        self.count += 1

    def _places(self, operands: Sequence[Tensor]) -> tuple[Place, ...]:
        places, values = [], self.values
        for x in operands:
            known = values.get(ref(x._storage))
            places.append(self.locate(x) if known is None else (known[0], x._offset - known[1]))
        return tuple(places)

    def begin_stretch(self) -> None:
        """What is recorded from here to `end_stretch` is computed again for a backward pass in this recording."""
        self._stretch_starts.append(self.count)

    def end_stretch(self, returned: Any) -> None:
        first = self._stretch_starts.pop() if self._stretch_starts else 0  # else it began before a flush
        places = [self.values.get(ref(x._storage)) for x in trees.flatten(returned)[0] if isinstance(x, Tensor)]
        self.stretches.append(Stretch(first, self.count, tuple(place[0] for place in places if place)))

    def is_pending(self, storage: Storage) -> bool:
        """Whether `storage` awaits its value, or a write."""
        known = self.values.get(ref(storage))
        return known is not None and all(known[0] != given.value for given in self.inputs)

    def before_reading(self, tensor: Tensor) -> None:
        if self.is_pending(tensor._storage):
            self.flush()

    def awaited(self) -> tuple[list[Storage], tuple[int, ...]]:
        """The recorded storages that someone still holds, and their values."""
        storages, values = [], []
        given = {id(given.storage) for given in self.inputs}
        for key, (value, _) in self.values.items():
            storage = key()
            if storage is not None and id(storage) not in given:
                storages.append(storage)
                values.append(value)
        return storages, tuple(values)

    def flush(self) -> None:
        """Compute all that is pending, and go on with an empty graph."""
        if self.entries:
            storages, values = self.awaited()
            key = tuple(self.entries), values
            self.run(_programs.get(key) or _programs.remember(key, compile_program(self.calls(), values)), storages)
        self._start_graph()

    def run(self, program: Program, storages: Sequence[Storage]) -> list[np.ndarray]:
        """Run `program`, whose first outputs are those of `storages`. Returns the rest."""
        inputs = {given.value: given for given in self.inputs}
        written = [inputs[value].storage for value in program.written]
        if written and any_overlap(written, [given.storage for given in self.inputs]):
            # The compiler takes different storages for different memory.
            program = compile_program(self.calls(), program.outputs, as_recorded=True)
        handles, old_gradients = self.handles, self.old_gradients
        self._start_graph()
        try:
            for storage in written:
                storage.prepare_for_write()
            outputs = program.run([inputs[value].bytes_from(low) for value, low in program.inputs])
        except BaseException:
            for owner, gradient in old_gradients.values():  # the new ones will never have values
                owner._grad = gradient
            raise
        for storage, memory in zip(storages, outputs):
            storage.memory = memory
        for made in handles:
            if (tensor := made()) is not None and tensor._level is None:
                tensor._data = bytes_from(tensor._storage.memory, tensor._offset)
        return outputs[len(storages) :]

    def note_views(self, source: Tensor, views: Sequence[Tensor]) -> None:
        self.handles += map(ref, views)

    def note_gradient(self, owner: Tensor) -> None:
        """`owner.grad` is about to be read or set."""
        if owner._storage.memory is not None:
            self.old_gradients.setdefault(id(owner), (owner, owner._grad))

    # What follows matters only to a recording that will be replayed.

    def note_sources(self, tensors: Sequence[Tensor]) -> None:
        pass

    def before_producing(self) -> None:
        pass

    def note_producer(self, tensor: Tensor, produce: Callable[[], Any]) -> None:
        pass

    def note_condition(self, read: Callable[[], Any]) -> None:
        pass

    def note_targets(self, targets: Sequence[Any]) -> None:
        pass

    def note_backward(self, node: Any, propagates: bool) -> None:
        pass

    def forbid_replay(self) -> None:
        pass
