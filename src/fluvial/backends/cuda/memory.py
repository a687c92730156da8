"""The GPU's memory, from CuPy's pool, and copies to and from it."""

from __future__ import annotations

import collections
import contextlib
import threading
import types
import weakref
from typing import Any, NoReturn

import numpy as np

from fluvial.backends.allocator import OutOfMemoryError
from fluvial.backends.cuda.runtime import cupy, current_stream

_TO_DEVICE, _TO_HOST, _WITHIN_DEVICE = 1, 2, 3
peaks = types.SimpleNamespace(allocated=0, reserved=0)
_in_use: collections.deque[tuple[Any, Any]] = collections.deque()  # memory that a stream needs, until an event
_releasing = threading.RLock()


class DeviceMemory:
    """Bytes on the GPU. It has what a storage needs of an array of bytes."""

    __slots__ = ("__weakref__", "address", "block", "size")
    flags = types.SimpleNamespace(writeable=True)

    def __init__(self, block: Any, address: int, size: int) -> None:
        self.block, self.address, self.size = block, address, size  # `block` is the `MemoryPointer` that owns it

    @property
    def nbytes(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> DeviceMemory:
        start, stop, _ = part.indices(self.size)
        return DeviceMemory(self.block, self.address + start, max(stop - start, 0))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("the tensor is on a GPU. Use `tensor.cpu()` to copy it to the host first.")

    def copy(self) -> DeviceMemory:
        own = allocate(self.size)
        _copy(own.address, self.address, self.size, _WITHIN_DEVICE)
        return own

    def as_cupy(self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]) -> Any:
        """`strides` are in elements."""
        start = self.block + (self.address - self.block.ptr)
        return cupy().ndarray(shape, dtype, start, tuple(stride * dtype.itemsize for stride in strides))


def pool() -> Any:
    return cupy().get_default_memory_pool()


def allocate(nbytes: int) -> DeviceMemory:
    """Uninitialised bytes. Once freed, they may serve later work on the current stream."""
    current_stream()
    try:
        block = (blocks := pool()).malloc(nbytes)
    except (MemoryError, OverflowError):
        raise OutOfMemoryError(
            f"CUDA is out of memory: {nbytes} bytes do not fit beside the {pool().used_bytes()} in use."
            " Use smaller tensors or batches."
        ) from None
    if (used := blocks.used_bytes()) > peaks.allocated:
        peaks.allocated, peaks.reserved = used, max(peaks.reserved, blocks.total_bytes())
    return DeviceMemory(block, block.ptr, nbytes)


def allocate_pinned(nbytes: int) -> np.ndarray:
    """Host memory that the GPU can copy from by itself."""
    current_stream()
    return np.frombuffer(cupy().cuda.alloc_pinned_memory(max(nbytes, 1)), np.uint8, nbytes)


def _copy(destination: int, source: int, nbytes: int, kind: int) -> None:
    if nbytes:
        cupy().cuda.runtime.memcpyAsync(destination, source, nbytes, kind, current_stream().ptr)


def upload(destination: DeviceMemory, source: np.ndarray, waits: bool = False) -> None:
    """Unless it `waits`, a pinned `source` must not change until the stream has come this far."""
    _copy(destination.address, source.ctypes.data, source.nbytes, _TO_DEVICE)
    if waits:
        return current_stream().synchronize()
    _keep(source, current_stream())


def _keep(memory: Any, stream: Any) -> None:
    """Until the stream has done what it holds now."""
    (event := cupy().cuda.Event(disable_timing=True)).record(stream)
    _in_use.append((event, memory))
    with _releasing, contextlib.suppress(IndexError):
        while _in_use[0][0].done:
            _in_use.popleft()


def lend(memory: DeviceMemory, stream: Any) -> None:
    """Once freed, `memory` stays out of the pool until `stream` has done with it."""
    weakref.finalize(memory, _keep, memory.block, stream).atexit = False


def uploaded(source: np.ndarray) -> DeviceMemory:
    upload(memory := allocate(source.nbytes), source, waits=True)
    return memory


def download(destination: np.ndarray, source: DeviceMemory) -> None:
    _copy(destination.ctypes.data, source.address, destination.nbytes, _TO_HOST)
    current_stream().synchronize()
