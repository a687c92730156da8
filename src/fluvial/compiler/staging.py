"""Runs a pure function of tensors as one compiled program, which is traced once for each set of metas."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from fluvial.backends.allocator import allocate
from fluvial.backends.executable import Executable
from fluvial.compiler.program import compile_program
from fluvial.compiler.recorder import Recorder
from fluvial.core.caches import PlanCache
from fluvial.core.dispatch import data_of
from fluvial.core.level import Level
from fluvial.core.meta import Meta
from fluvial.core.storage import Storage, bytes_from
from fluvial.core.tensor import Tensor, handle, wrapper

Function = Callable[[Sequence[Tensor]], Sequence[Tensor | None]]


class _Result(NamedTuple):
    home: int  # an argument's number, or a later one for a new buffer
    meta: Meta
    offset: int
    wrappers: tuple[tuple[int, Meta], ...]  # levels by number, innermost first


class _Staged(NamedTuple):
    execute: Executable
    used: list[int]  # arguments, and constants, which follow them
    constants: list[Any]
    output_bytes: list[int]
    results: list[_Result | None]


def run_staged(cache: PlanCache, tag: Hashable, function: Function, tensors: Sequence[Tensor]) -> list[Tensor | None]:
    """`function(tensors)`, outside any tape or recording. Within `cache`, `tag` identifies the function."""
    key: list[Any] = [tag]
    levels: list[Level] = []
    pieces, buffers = [], []
    for tensor in tensors:
        if tensor._data is None:
            while tensor._level is not None:
                if tensor._level not in levels:
                    levels.append(tensor._level)
                key += tensor._meta, levels.index(tensor._level)
                tensor = tensor._inner
            data_of(tensor)
        key.append(tensor._meta)
        pieces.append(tensor)
        buffers.append(tensor._data)
    if len(levels) > 1:
        key.append(tuple(sorted(range(len(levels)), key=lambda number: levels[number].depth)))
    staged = cache.get(tuple(key)) or cache.remember(tuple(key), _stage(function, tensors, levels))

    execute, used, constants, output_bytes, described = staged
    buffers += constants
    outputs = [allocate(nbytes) for nbytes in output_bytes]
    execute(*[buffers[number] for number in used], *outputs)
    storages = [Storage(memory) for memory in outputs]
    results: list[Tensor | None] = []
    for result in described:
        if result is None:
            results.append(None)
            continue
        home, meta, offset, wrappers = result
        if home < len(pieces):
            tensor = handle(meta, pieces[home]._storage, pieces[home]._offset + offset)
        else:
            tensor = handle(meta, storages[home - len(pieces)], offset)
        for level, meta in wrappers:
            tensor = wrapper(levels[level], meta, tensor)
        results.append(tensor)
    return results


def _stage(function: Function, tensors: Sequence[Tensor], levels: list[Level]) -> _Staged:
    recorder = Recorder()

    def placeholder(tensor: Tensor) -> Tensor:
        if tensor._level is not None:
            return wrapper(tensor._level, tensor._meta, placeholder(tensor._inner))
        storage = Storage(None)
        recorder.add_input(storage, 0)
        return handle(tensor._meta, storage)

    # The arguments are the first values, so their values are their numbers.
    homes = {number: number for number in range(len(tensors))}

    def describe(tensor: Tensor) -> _Result:
        wrappers: list[tuple[int, Meta]] = []
        while tensor._level is not None:
            wrappers.insert(0, (levels.index(tensor._level), tensor._meta))
            tensor = tensor._inner
        if tensor._storage.memory is not None:  # a constant, which the caller must not share
            tensor = tensor.clone()
        value, offset = recorder.locate(tensor)
        return _Result(homes.setdefault(value, len(homes)), tensor._meta, offset, tuple(wrappers))

    with recorder.active():
        returned = function([placeholder(tensor) for tensor in tensors])
        results = [None if tensor is None else describe(tensor) for tensor in returned]
    program = compile_program(recorder.entries, list(homes)[len(tensors) :])
    assert not program.written

    given = {given.value: given for given in recorder.inputs}
    used, constants = [], []
    for value, low in program.inputs:
        if value >= len(tensors):
            constants.append(bytes_from(given[value].storage.memory, given[value].origin + low))
        used.append(value if value < len(tensors) else len(tensors) + len(constants) - 1)
    return _Staged(program.execute, used, constants, program.output_bytes, results)
