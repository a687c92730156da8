"""A run of the GPU's steps, queued without waiting. A long one that meets the same addresses again is a CUDA graph."""

from __future__ import annotations

import os
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluvial.backends.cuda import failures, kernels, memory, runtime
from fluvial.backends.cuda.memory import DeviceMemory
from fluvial.ir.grid import THREADS
from fluvial.ir.kernel import FIRST_ARGUMENT, flatten
from fluvial.ir.steps import GridLaunch, LibraryCall, Operand, Table

SCALARS = -1  # the buffer with a word for each value that the steps read from the CPU
_WORTH_A_GRAPH, _GRAPHS_KEPT, _SIGHTINGS_KEPT = 8, 8, 64
_BLOCKS = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
_capturing = threading.Lock()
_capture_streams: list[Any] = []


class Queue:
    """All the steps' words lie in one array, which a call makes from a template and its `sources`.

    Those are a 0, the scalars, and the addresses of the buffers.
    """

    def __init__(self, steps: Sequence[GridLaunch | LibraryCall], scalars: int) -> None:
        self.scalars, self.buffers = scalars, list[int]()
        # It starts with the driver's list of parameters for each step, which is one pointer.
        self._template, self._picks = [0] * len(steps), [0] * len(steps)
        self._calls: list[tuple[Any, Any]] = []
        self._scalar_words: list[tuple[int, int]] = []
        self._tables: list[DeviceMemory] = []
        self._streams: set[int] = set()  # that have read the tables
        self._errors: dict[int, Callable[[int], Exception]] = {}
        self._sources: dict[Any, int] = {}
        for number, step in enumerate(steps):
            self._template[number] = 8 * (start := len(self._template))
            if isinstance(step, GridLaunch):
                self._add_launch(step, start)
            else:
                for operand in step.operands:
                    self._add_address(operand)
                self._calls.append((step.function, slice(start, len(self._template))))
        self._words, self._choices = np.array(self._template, np.int64), np.array(self._picks)
        self._graphs: dict[Any, tuple[Any, DeviceMemory] | None] = {}

    def _add(self, word: int, pick: int = 0) -> None:
        self._template.append(word)
        self._picks.append(pick)

    def _add_address(self, operand: Operand) -> None:
        assert isinstance(operand.buffer, int) and operand.buffer != SCALARS
        if operand.buffer not in self._sources:
            self._sources[operand.buffer] = 1 + self.scalars + len(self.buffers)
            self.buffers.append(operand.buffer)
        self._add(operand.offset, self._sources[operand.buffer])

    def _add_launch(self, launch: GridLaunch, start: int) -> None:
        args = flatten(launch.args)
        on_host = tuple([type(arg) is Operand and arg.buffer == SCALARS for arg in args])
        first_spare, count = FIRST_ARGUMENT + len(args), kernels.word_count(launch, on_host)
        spare: list[tuple[int, int]] = []
        room = count - first_spare - sum(on_host)
        if launch.error:
            self._errors[number := next(failures.numbers)] = launch.error
        for word in (failures.status().address, number) if launch.error else (0, 0):
            self._add(word)
        for arg, is_scalar in zip(args, on_host):
            if isinstance(arg, Operand) and is_scalar:
                self._scalar_words.append((len(self._template), arg.offset))
                self._add(8 * (first_spare + len(spare)))
                spare.append((0, 1 + arg.offset // 8))
            elif isinstance(arg, Operand):
                self._add_address(arg)
            elif isinstance(arg, Table) and len(arg.values) <= room:
                self._add(8 * (first_spare + len(spare)))
                spare, room = spare + [(word, 0) for word in arg.values], room - len(arg.values)
            elif isinstance(arg, Table):
                self._tables.append(memory.uploaded(np.array(arg.values, np.int64)))
                self._add(self._tables[-1].address)
            elif not isinstance(arg, list):
                self._add(struct.unpack("q", struct.pack("d", arg))[0] if isinstance(arg, float) else arg)
        for word, pick in spare + [(0, 0)] * room:
            self._add(word, pick)
        self._calls.append((kernels.function_for(launch, on_host), launch.tasks))

    def new_sources(self) -> np.ndarray:
        return np.zeros(1 + self.scalars + len(self.buffers), np.int64)

    def run(self, sources: np.ndarray, args: Sequence[Any]) -> None:
        """`sources` has the scalars by now."""
        stream, addresses = runtime.current_stream(), [args[buffer].address for buffer in self.buffers]
        sources[1 + self.scalars :] = addresses
        if len(self._calls) >= _WORTH_A_GRAPH and (found := self._graph_for((stream.ptr, *addresses), sources)):
            graph, scalars = found
            if self.scalars:
                memory.upload(scalars, sources[1 : 1 + self.scalars])
            graph.launch(stream)
        else:
            self._enqueue(self._words + sources[self._choices], stream.ptr)
        if self._errors:
            failures.unchecked.update(self._errors)
            failures.streams.add(stream.ptr)
        if self._tables and stream.ptr not in self._streams:
            self._streams.add(stream.ptr)
            for table in self._tables:
                memory.lend(table, stream)
        if _BLOCKS:
            stream.synchronize()
            failures.raise_any()

    def _enqueue(self, words: np.ndarray, stream: int) -> None:
        launch, base = runtime.cupy().cuda.driver.launchKernel, words.ctypes.data
        words[: len(self._calls)] += base
        for number, (function, detail) in enumerate(self._calls):
            if type(detail) is slice:
                function(stream, *words[detail].tolist())
            else:
                launch(function, detail, 1, 1, THREADS, 1, 1, 0, stream, base + 8 * number, 0)

    def _graph_for(self, key: tuple[int, ...], sources: np.ndarray) -> tuple[Any, DeviceMemory] | None:
        """A graph holds its addresses, so each set of them needs its own. The pool soon repeats itself."""
        if key not in self._graphs:
            if len(self._graphs) >= _SIGHTINGS_KEPT:
                self._graphs = {known: graph for known, graph in self._graphs.items() if graph}
            return self._graphs.setdefault(key, None)
        if self._graphs[key] is None:
            if len(made := [known for known, graph in self._graphs.items() if graph]) >= _GRAPHS_KEPT:
                del self._graphs[made[0]]
            self._graphs[key] = self._captured(sources)
        return self._graphs[key]

    def _captured(self, sources: np.ndarray) -> tuple[Any, DeviceMemory]:
        """Scalars change between replays, so a graph reads them from the GPU's memory."""
        words, scalars = self._words + sources[self._choices], memory.allocate(8 * self.scalars)
        for place, offset in self._scalar_words:
            words[place] = scalars.address + offset
        with _capturing:
            if not _capture_streams:  # the default stream cannot be captured
                _capture_streams.append(runtime.cupy().cuda.Stream(non_blocking=True))
            (stream := _capture_streams[0]).begin_capture()
            try:
                self._enqueue(words, stream.ptr)
            finally:
                graph = stream.end_capture()
        return graph, scalars
