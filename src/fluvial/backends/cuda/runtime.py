"""The process's GPU, through CuPy: whether there is one, which it is, and its streams."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

_INSTALL = "Install fluvial's extra `cuda`, or use device='cpu'."


class _Process:
    index: int | None = None  # of the GPU, once it is in use
    chosen: int | None = None  # until then, by the user
    local_rank: Callable[[], int] = staticmethod(lambda: 0)  # gives the GPU that is used otherwise
    is_forked = False


class _Thread(threading.local):
    has_context = False


process, _thread = _Process(), _Thread()
kernels: dict[str, int] = {}  # the driver's handles, by source
os.register_at_fork(after_in_child=lambda: setattr(process, "is_forked", process.index is not None))


@functools.cache
def cupy() -> Any:
    return importlib.import_module("cupy")


@functools.cache
def census() -> tuple[int, str]:
    """The number of GPUs, and why there are none."""
    try:
        return cupy().cuda.runtime.getDeviceCount(), "no GPU is visible."
    except ImportError:
        return 0, f"CuPy is not installed. {_INSTALL}"
    except RuntimeError as fault:
        return 0, f"{fault}. Install NVIDIA's driver on a machine with a GPU, or use device='cpu'."


def device_count() -> int:
    return census()[0]


def checked_index(index: int | None) -> int:
    count, reason = census()
    if not count:
        raise RuntimeError(f"CUDA is not available: {reason}")
    if index is not None and not 0 <= index < count:
        raise RuntimeError(f"there is no device cuda:{index}, since the GPUs number {count}.")
    known = [number for number in (index, process.index, process.chosen) if number is not None]
    return known[0] if known else process.local_rank() % count


def choose(index: int | None) -> int:
    """Make that GPU, or the chosen one, the process's."""
    if (index := checked_index(index)) != process.index and process.index is not None:
        raise RuntimeError(
            f"this process uses cuda:{process.index}, so it cannot use cuda:{index} too. Start a rank for each GPU"
            " with `python -m fluvial.distributed.launch`."
        )
    process.index = index
    return index


def current_stream() -> Any:
    """Every use of the GPU starts here, since the driver needs each thread to have its context."""
    if process.is_forked:
        raise RuntimeError("CUDA cannot be used again in a forked process. Use the start method 'spawn'.")
    if not _thread.has_context:
        cupy().cuda.runtime.setDevice(choose(None))
        cupy().cuda.runtime.free(0)
        _thread.has_context = True
    return cupy().cuda.get_current_stream()


@functools.cache
def _side_stream() -> Any:
    return cupy().cuda.Stream(non_blocking=True)


@contextlib.contextmanager
def side_stream() -> Iterator[Any]:
    """A stream for work that runs beside the current one's, once that has done what it holds now."""
    outer, side = current_stream(), _side_stream()
    side.wait_event(outer.record())
    side.use()  # CuPy's own `with` would end on the default stream, and forget one that `set_stream` chose
    try:
        yield side
    finally:
        outer.use()


def properties(index: int | None = None) -> dict[str, Any]:
    found: dict[str, Any] = cupy().cuda.runtime.getDeviceProperties(checked_index(index))
    return found


@functools.cache
def architecture() -> str:
    return "sm_{major}{minor}".format_map(properties())


def bus_id() -> str:
    """It tells the machine's GPUs apart, however they are numbered in each process."""
    return str(cupy().cuda.runtime.deviceGetPCIBusId(choose(None)))
