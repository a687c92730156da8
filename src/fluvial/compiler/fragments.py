"""Pure functions of tensors, traced once. A recording then takes each call of one as a single entry."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from fluvial.compiler.graph import Entry, Place
from fluvial.compiler.recorder import Recorder
from fluvial.core.level import Level
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor, handle, wrapper


class Impure(Exception):
    """The function was about to do something that a fragment would not repeat."""


class _PureRecorder(Recorder):
    def record_write(self, call: Call, destination: Tensor, source: Tensor) -> None:
        if not self.is_pending(destination._storage):
            raise Impure
        super().record_write(call, destination, source)

    def forbid_replay(self, *_: Any) -> NoReturn:
        raise Impure

    before_reading = before_producing = note_condition = forbid_replay  # type: ignore[assignment]


class Result(NamedTuple):
    home: int  # an argument's number, or a later one for a new buffer
    meta: Meta
    offset: int
    # Innermost first. The arguments' levels go by number, since each call may bring new ones.
    wrappers: tuple[tuple[int | Level, Meta], ...]


def _placeholder(recorder: Recorder, tensor: Tensor) -> Tensor:
    if tensor._level is not None:
        return wrapper(tensor._level, tensor._meta, _placeholder(recorder, tensor._inner))
    storage = Storage(None)
    recorder.add_input(storage, 0)
    return handle(tensor._meta, storage)


class Fragment:
    """What `function` does to tensors like `tensors`, whose levels are `levels`. The arguments are its first values."""

    def __init__(
        self,
        function: Callable[[Sequence[Tensor]], Sequence[Tensor | None]],
        tensors: Sequence[Tensor],
        levels: Sequence[Level] = (),
    ) -> None:
        recorder, homes = _PureRecorder(), {number: number for number in range(len(tensors))}

        def describe(tensor: Tensor) -> Result:
            wrappers: list[tuple[int | Level, Meta]] = []
            while (level := tensor._level) is not None:
                wrappers.insert(0, (levels.index(level) if level in levels else level, tensor._meta))
                tensor = tensor._inner
            if tensor._storage.memory is not None:  # a constant, which the caller must not share
                tensor = tensor.clone()
            value, offset = recorder.locate(tensor)
            return Result(homes.setdefault(value, len(homes)), tensor._meta, offset, tuple(wrappers))

        def trace() -> list[Result | None]:
            returned = function([_placeholder(recorder, tensor) for tensor in tensors])
            return [None if tensor is None else describe(tensor) for tensor in returned]

        self.results = recorder.during(trace)
        self.entries, self.count, self.arguments = recorder.calls(), recorder.count, len(tensors)
        self.stretches = recorder.stretches
        self.constants = dict(list(recorder.inputs.items())[len(tensors) :])
        self.outputs = list(homes)[len(tensors) :]

    def expanded(self, places: Sequence[Place], first: int) -> Iterator[Entry]:
        """Its entries, in a recording that has its arguments and constants at `places`, and its own from `first` on."""
        given = dict(zip([*range(self.arguments), *self.constants], places))

        def moved(value: int, offset: int) -> Place:
            home, origin = given.get(value) or (first + value, 0)
            return home, origin + offset

        for call, operands, value in self.entries:
            yield call, tuple([moved(*place) for place in operands]), first + value

    def record(self, recorder: Recorder, pieces: Sequence[Tensor], levels: Sequence[Level] = ()) -> list[Any]:
        """Add a call to a recording. `pieces` are the plain tensors inside its arguments."""
        return self.built(pieces, recorder.record_fragment(self, pieces), levels)

    def built(self, pieces: Sequence[Tensor], storages: Sequence[Storage], levels: Sequence[Level]) -> list[Any]:
        """The results of a call whose outputs are in `storages`."""
        tensors: list[Tensor | None] = []
        for result in self.results:
            tensor = None
            if result is not None:
                home, meta, offset, wrappers = result
                if home < self.arguments:
                    tensor = handle(meta, pieces[home]._storage, pieces[home]._offset + offset)
                else:
                    tensor = handle(meta, storages[home - self.arguments], offset)
                for level, meta in wrappers:
                    tensor = wrapper(levels[level] if isinstance(level, int) else level, meta, tensor)
            tensors.append(tensor)
        return tensors
