"""Faults in the data, such as a bad index. A kernel notes the first and goes on, and the next wait raises it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np

from fluvial.backends import allocator
from fluvial.backends.cuda import memory, runtime
from fluvial.backends.cuda.memory import DeviceMemory

numbers = itertools.count(1)  # of launches that can fail
unchecked: dict[int, Callable[[int], Exception]] = {}  # how to explain those that have been queued
streams: set[int] = set()  # on which they were


@functools.cache
def status() -> DeviceMemory:
    """The number of the launch that failed, or 0, and its culprit."""
    return memory.uploaded(np.zeros(2, np.int64))


def raise_any() -> None:
    """It waits for the streams on which there may be anything to find."""
    if unchecked:
        if streams - {runtime.current_stream().ptr}:
            runtime.cupy().cuda.runtime.deviceSynchronize()
        streams.clear()
        memory.download(found := np.empty(2, np.int64), status())
        explain = unchecked.get(int(found[0]))
        unchecked.clear()
        if found[0]:
            memory.upload(status(), np.zeros(2, np.int64), waits=True)
            fault = explain(int(found[1])) if explain else RuntimeError(f"a kernel met the bad value {found[1]}.")
            fault.add_note("A GPU kernel found this, perhaps in an earlier op. CUDA_LAUNCH_BLOCKING=1 tells which.")
            raise fault


def fetch(destination: np.ndarray, source: DeviceMemory) -> None:
    """`download`, so that no value is read which a fault may have spoiled."""
    memory.download(destination, source)
    raise_any()


def on_host(source: np.ndarray | DeviceMemory) -> np.ndarray:
    """The bytes themselves, or a copy of those on the GPU."""
    if not isinstance(source, DeviceMemory):
        return source
    fetch(copy := allocator.allocate(source.size), source)
    return copy
