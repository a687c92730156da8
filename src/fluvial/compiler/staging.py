"""Runs a pure function of tensors as one compiled program, which is traced once for each set of metas."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from fluvial.backends.allocator import allocate
from fluvial.backends.executable import Executable
from fluvial.compiler.program import compile_program
from fluvial.compiler.recorder import Recorder
from fluvial.core.caches import PlanCache
from fluvial.core.dispatch import data_of, fresh
from fluvial.core.level import Level
from fluvial.core.meta import Meta
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor, handle, wrapper

Function = Callable[[Any, Sequence[Tensor]], Sequence[Tensor | None]]


class _Result(NamedTuple):
    home: int  # an argument's number, or a later one for a new buffer
    meta: Meta
    offset: int
    # Innermost first. The arguments' levels go by number, since each call may bring new ones.
    wrappers: tuple[tuple[int | Level, Meta], ...]


class _Staged(NamedTuple):
    execute: Executable  # takes the arguments' buffers, the constants, then the outputs
    constants: list[Any]
    output_bytes: list[int]
    results: list[_Result | None]
    simple: list[Meta | None] | None  # the results' metas, if each is a plain tensor with all of a new buffer


def run_staged(cache: PlanCache, function: Function, tag: Hashable, tensors: Sequence[Tensor]) -> list[Tensor | None]:
    """`function(tag, tensors)`, outside any tape or recording. Within `cache`, `tag` tells all that it depends on."""
    key: list[Any] = [tag]
    levels: list[Level] = []
    buffers = []
    for tensor in tensors:
        if tensor._data is None:
            while tensor._level is not None:
                if not tensor._level.can_be_staged:
                    return list(function(tag, tensors))
                if tensor._level not in levels:
                    key += tensor._level.is_open, sum(level.depth < tensor._level.depth for level in levels)
                    levels.append(tensor._level)
                key += tensor._meta, levels.index(tensor._level)
                tensor = tensor._inner
            data_of(tensor)
        key.append(tensor._meta)
        buffers.append(tensor._data)
    staged = cache.get(tuple(key)) or cache.remember(tuple(key), _stage(function, tag, tensors, levels))
    buffers += staged.constants

    results: list[Tensor | None] = []
    if staged.simple is not None:
        for meta in staged.simple:
            if meta is None:
                results.append(None)
            else:
                results.append(tensor := fresh(meta))
                buffers.append(tensor._data)
        staged.execute(*buffers)
        return results
    outputs = list(map(allocate, staged.output_bytes))
    staged.execute(*buffers, *outputs)
    storages = list(map(Storage, outputs))
    return [result and _build(result, tensors, storages, levels) for result in staged.results]


def _build(result: _Result, arguments: Sequence[Tensor], storages: list[Storage], levels: list[Level]) -> Any:
    home, meta, offset, wrappers = result
    if home < len(arguments):
        source = arguments[home]
        while source._level is not None:
            source = source._inner
        tensor = handle(meta, source._storage, source._offset + offset)
    else:
        tensor = handle(meta, storages[home - len(arguments)], offset)
    for level, meta in wrappers:
        tensor = wrapper(levels[level] if isinstance(level, int) else level, meta, tensor)
    return tensor


def _placeholder(recorder: Recorder, tensor: Tensor) -> Tensor:
    if tensor._level is not None:
        return wrapper(tensor._level, tensor._meta, _placeholder(recorder, tensor._inner))
    storage = Storage(None)
    recorder.add_input(storage, 0)
    return handle(tensor._meta, storage)


def _stage(function: Function, tag: Hashable, tensors: Sequence[Tensor], given_levels: list[Level]) -> _Staged:
    recorder, levels = Recorder(), given_levels.copy()

    # The arguments are the first values, so their values are their numbers.
    homes = {number: number for number in range(len(tensors))}

    def describe(tensor: Tensor) -> _Result:
        wrappers: list[tuple[int | Level, Meta]] = []
        while tensor._level is not None:
            level = tensor._level
            wrappers.insert(0, (levels.index(level) if level in levels else level, tensor._meta))
            tensor = tensor._inner
        if tensor._storage.memory is not None:  # a constant, which the caller must not share
            tensor = tensor.clone()
        value, offset = recorder.locate(tensor)
        return _Result(homes.setdefault(value, len(homes)), tensor._meta, offset, tuple(wrappers))

    with recorder.active():
        returned = function(tag, [_placeholder(recorder, tensor) for tensor in tensors])
        results = [None if tensor is None else describe(tensor) for tensor in returned]
    program = compile_program(recorder.entries, list(homes)[len(tensors) :], leading_inputs=range(len(tensors)))
    assert not program.written

    given = {given.value: given for given in recorder.inputs}
    constants = [given[value].bytes_from(low) for value, low in program.inputs[len(tensors) :]]
    present = [result for result in results if result is not None]
    whole = [_Result(home, result.meta, 0, ()) for home, result in enumerate(present, len(tensors))]
    is_simple = present == whole and [result.meta.nbytes for result in present] == program.output_bytes
    simple = [None if result is None else result.meta for result in results] if is_simple else None
    return _Staged(program.execute, constants, program.output_bytes, results, simple)
