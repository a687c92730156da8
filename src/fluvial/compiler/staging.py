"""Runs a pure function of tensors as one compiled program, which is traced once for each set of metas."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from fluvial.backends.executable import Executable
from fluvial.compiler.fragments import Fragment, Result
from fluvial.compiler.program import Program, compile_program
from fluvial.compiler.recorder import buffers_of
from fluvial.core.caches import PlanCache
from fluvial.core.dispatch import data_of, fresh
from fluvial.core.level import Level
from fluvial.core.meta import Meta
from fluvial.core.state import state
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor

Function = Callable[[Any, Sequence[Tensor]], Sequence[Tensor | None]]


class _Staged(Fragment):
    execute: Executable | None = None  # takes the arguments' buffers, `fixed`, then the outputs
    fixed: list[Any]
    program: Program
    simple: list[Meta | None] | None  # the results' metas, if each is a plain tensor with all of a new buffer

    def compile(self) -> Executable:
        program = compile_program(self.entries, self.outputs, range(self.arguments), stretches=self.stretches)
        self.fixed = buffers_of(self.constants, program.inputs[self.arguments :])
        present = [result for result in self.results if result is not None]
        whole = [Result(home, result.meta, 0, ()) for home, result in enumerate(present, self.arguments)]
        is_simple = present == whole and [result.meta.nbytes for result in present] == program.output_bytes
        self.simple = [None if result is None else result.meta for result in self.results] if is_simple else None
        self.program, self.execute = program, program.execute
        return program.execute


def run_staged(cache: PlanCache, function: Function, tag: Hashable, tensors: Sequence[Tensor]) -> list[Tensor | None]:
    """`function(tag, tensors)`, outside any tape. Within `cache`, `tag` tells all that it depends on."""
    recorder = state.recorder
    if recorder is not None and recorder.is_static:  # it has to see each tensor's every use
        return list(function(tag, tensors))
    key: list[Any] = [tag]
    levels: list[Level] = []
    pieces, buffers = [], []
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
            if recorder is None:
                data_of(tensor)
        key.append(tensor._meta)
        pieces.append(tensor)
        buffers.append(tensor._data)
    staged = cache.get(tuple(key))
    if staged is None:
        staged = cache.remember(tuple(key), _Staged(functools.partial(function, tag), tensors, levels))
    if recorder is not None:
        return staged.record(recorder, pieces, levels)

    execute = staged.execute or staged.compile()
    buffers += staged.fixed
    if staged.simple is None:
        return staged.built(pieces, list(map(Storage, staged.program.run(buffers))), levels)
    results: list[Tensor | None] = []
    for meta in staged.simple:
        if meta is None:
            results.append(None)
        else:
            results.append(tensor := fresh(meta))
            buffers.append(tensor._data)
    execute(*buffers)
    return results
