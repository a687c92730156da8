"""Records primitives instead of running them.

A recorded tensor is an ordinary handle whose storage has no memory yet. Each storage stands for a numbered *value*,
and a write gives it a new one. Views therefore need no recording, and alias exactly as they do eagerly.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from weakref import ref

import numpy as np

from fluvial.compiler.graph import Entry
from fluvial.compiler.program import Program, compile_program
from fluvial.compiler.recomputation import Stretch
from fluvial.core import trees
from fluvial.core.caches import PlanCache
from fluvial.core.dispatch import data_of
from fluvial.core.interrupts import held_interrupt
from fluvial.core.primitive import Call
from fluvial.core.state import state
from fluvial.core.storage import Storage, any_overlap, bytes_from
from fluvial.core.tensor import Tensor

if TYPE_CHECKING:
    from fluvial.compiler.fragments import Fragment

T = TypeVar("T")
U = TypeVar("U")
_new = object.__new__
_programs = PlanCache(512)
# A storage from outside, and the origin from which offsets into it count, so that they hold for other inputs too.
Input: TypeAlias = tuple[Storage, int]


def buffers_of(inputs: dict[int, Input], wanted: Sequence[tuple[int, int]]) -> list[Any]:
    """The memory of each wanted value, from its offset on."""
    buffers = []
    for value, offset in wanted:
        storage, origin = inputs[value]
        buffers.append(bytes_from(storage.memory, origin + offset) if origin + offset else storage.memory)
    return buffers


class Recorder:
    is_static, takes_shortcuts = False, True
    keeps_tape = False  # its nodes hold something that one node for the whole region could not

    def __init__(self, first_order: float = 0) -> None:
        self.first_order = first_order  # tape nodes of a greater order are the recording's own
        self.tracked: list[ref[Tensor]] = []  # handles that the tape has given a node
        self._start_graph()

    def _start_graph(self) -> None:
        # For each call: its operands' values and offsets, itself, and its first result's value. This is built and
        # looked up on every run of a compiled function, so it is flat.
        self.log: list[Any] = []
        self.inputs: dict[int, Input] = {}  # by value
        self.given: dict[Storage, tuple[int, int]] = {}  # the latest value and the origin of each storage from outside
        # The latest value of each new storage, held weakly since what nobody holds at the end need not be stored.
        # The key is its id: as keys, the references to dead storages that had one address would all collide.
        self.made: dict[int, tuple[int, ref[Storage]]] = {}
        self.count = 0
        self.stretches: list[Stretch] = []
        self._stretch_starts: list[int] = []
        self.old_gradients: dict[int, tuple[Tensor, Tensor | None]] = {}

    def during(self, function: Callable[[], T]) -> T:
        """Record `function()`. A context manager would not do, since Ctrl-C can land where that fails to exit."""
        outer, state.recorder = state.recorder, self
        try:
            return function()
        finally:
            state.recorder = outer

    def call(self, function: Callable[[], T], finish: Callable[[], U]) -> tuple[T, U]:
        """Record a user's function, then `finish`. What it did before it raised stays done, as it would eagerly."""
        try:
            return self.during(function), self._settled(finish)
        except BaseException:
            self.flush()
            raise

    def _settled(self, compute: Callable[[], T]) -> T:
        """`compute` gives the recorded tensors their values. Any of them may be kept, so Ctrl-C waits for it."""
        old_gradients = self.old_gradients
        with held_interrupt():
            try:
                return compute()
            except BaseException:
                for owner, gradient in old_gradients.values():  # the new ones will never have values
                    owner._grad = gradient
                self._start_graph()
                raise

    def find(self, storage: Storage) -> tuple[int, int] | None:
        made = self.made.get(id(storage))
        return (made[0], 0) if made and made[1]() else self.given.get(storage)

    def locate(self, tensor: Tensor) -> tuple[int, int]:
        """The value that a local tensor views, and its offset in that."""
        known = self.find(tensor._storage)
        if known is None:
            data_of(tensor)
            known = self.add_input(tensor._storage, tensor._offset)
        return known[0], tensor._offset - known[1]

    def add_input(self, storage: Storage, origin: int) -> tuple[int, int]:
        self.inputs[self.count] = storage, origin
        known = self.given[storage] = self.count, origin
        self.count += 1
        return known

    def _log_places(self, operands: Sequence[Tensor]) -> None:
        """`locate`, with its usual cases inlined."""
        log = self.log
        for x in operands:
            storage = x._storage
            if storage.memory is None and (made := self.made.get(id(storage))) and made[1]():
                log += made[0], x._offset
            elif known := self.given.get(storage):
                log += known[0], x._offset - known[1]
            elif storage.memory is None:
                log += self.locate(x)
            else:
                self.inputs[count := self.count] = storage, x._offset
                self.given[storage] = count, x._offset
                self.count = count + 1
                log += count, 0

    def record(self, call: Call, operands: Sequence[Tensor]) -> list[Tensor]:
        self._log_places(operands)
        self.log += call, self.count
        results = []
        for meta in call.results:  # `handle(meta, Storage(None))`, inlined
            tensor = _new(Tensor)
            tensor._meta = meta
            tensor._storage = storage = _new(Storage)
            storage.version = tensor._offset = 0
            storage.memory = storage.snapshot = None
            tensor._data = tensor._node = tensor._view = tensor._level = tensor._inner = None
            self.made[id(storage)] = self.count, ref(storage)
            self.count += 1
            results.append(tensor)
        return results

    def record_fragment(self, fragment: Fragment, operands: Sequence[Tensor]) -> list[Storage]:
        """Returns the storages of its outputs."""
        self._log_places(operands)
        for storage, start in fragment.constants.values():
            value, origin = self.given.get(storage) or self.add_input(storage, start)
            self.log += value, start - origin
        self.log += fragment, self.count
        storages = []
        for value in fragment.outputs:
            storages.append(storage := Storage(None))
            self.made[id(storage)] = self.count + value, ref(storage)
        self.count += fragment.count
        return storages

    def record_write(self, call: Call, destination: Tensor, source: Tensor) -> None:
        self.log += *self.locate(destination), *self.locate(source), call, self.count
        if (storage := destination._storage) in self.given:
            self.given[storage] = self.count, self.given[storage][1]
        else:
            self.made[id(storage)] = self.count, ref(storage)
        self.count += 1

    def calls(self) -> list[Entry]:
        """The log, with each fragment's calls in its place."""
        calls: list[Entry] = []
        log = self.log
        for at, call in enumerate(log):
            if type(call) is not int:
                start = at - 2 * (len(call.operands) if type(call) is Call else call.arguments + len(call.constants))
                places, first = tuple(zip(log[start:at:2], log[start + 1 : at : 2])), log[at + 1]
                calls += [(call, places, first)] if type(call) is Call else call.expanded(places, first)
        return calls

    def begin_stretch(self) -> None:
        """What is recorded from here to `end_stretch` is computed again for a backward pass in this recording."""
        self._stretch_starts.append(self.count)

    def end_stretch(self, returned: Any) -> None:
        first = self._stretch_starts.pop() if self._stretch_starts else 0  # else it began before a flush
        places = [self.find(x._storage) for x in trees.flatten(returned)[0] if isinstance(x, Tensor)]
        self.stretches.append(Stretch(first, self.count, tuple(place[0] for place in places if place)))

    def is_pending(self, storage: Storage) -> bool:
        """Whether `storage` awaits its value, or a write."""
        known = self.find(storage)
        return known is not None and known[0] not in self.inputs

    def before_reading(self, tensor: Tensor) -> None:
        if self.is_pending(tensor._storage):
            self.flush()

    def awaited(self) -> tuple[list[Storage], tuple[int, ...]]:
        """The recorded storages that someone still holds, and their values."""
        held = {value: storage for value, weak in self.made.values() if (storage := weak())}
        values = tuple(sorted(held))  # the order of `made` depends on addresses
        return [held[value] for value in values], values

    def flush(self) -> None:
        """Compute all that is pending, and go on with an empty graph."""
        if self.log:
            self._settled(self._compute_awaited)
        self._start_graph()

    def _compute_awaited(self) -> None:
        storages, values = self.awaited()
        key = tuple(self.log), values
        self.run(_programs.get(key) or _programs.remember(key, compile_program(self.calls(), values)), storages)

    def run(self, program: Program, storages: Sequence[Storage]) -> list[np.ndarray]:
        """Run `program`, whose first outputs are those of `storages`. Returns the rest."""
        inputs = self.inputs
        written = [inputs[value][0] for value in program.written]
        if written and any_overlap(written, [storage for storage, _ in inputs.values()]):
            # The compiler takes different storages for different memory.
            program = compile_program(self.calls(), program.outputs, as_recorded=True)
        self._start_graph()
        for storage in written:
            storage.prepare_for_write()
        outputs = program.run(buffers_of(inputs, program.inputs))
        for storage, memory in zip(storages, outputs):
            storage.memory = memory
        return outputs[len(storages) :]

    def note_gradient(self, owner: Tensor) -> None:
        """`owner.grad` is about to be read or set."""
        if owner._storage.memory is not None:
            self.old_gradients.setdefault(id(owner), (owner, owner._grad))

    # What follows matters only to a recording that will be replayed.

    def note_sources(self, tensors: Sequence[Tensor]) -> None:
        pass

    def note_views(self, source: Tensor, views: Sequence[Tensor]) -> None:
        pass

    def claim(self, tensor: Tensor) -> None:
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
