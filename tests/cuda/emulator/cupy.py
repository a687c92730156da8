"""CuPy, as far as the backend uses it. Its arrays are NumPy's."""

import contextlib
import ctypes
import functools
import os
from types import SimpleNamespace

import numpy as np

from tests.cuda.emulator import device
from tests.cuda.emulator.compiler import Kernel
from tests.cuda.emulator.device import Event, MemoryPointer, Stream

_PROPERTIES = {"name": b"Emulator", "major": 9, "minor": 0, "multiProcessorCount": 1}


class Array(np.ndarray):
    @property
    def data(self):
        return MemoryPointer(self.ctypes.data, self)


def ndarray(shape, dtype, memptr, strides):
    device.drain()  # NumPy is about to work on it, at once
    return device.array_at(memptr.ptr, shape, dtype, strides).view(Array)


def _making_arrays(function):
    return lambda *args: function(*args).view(Array)


empty, concatenate, ascontiguousarray = map(_making_arrays, (np.empty, np.concatenate, np.ascontiguousarray))
argsort, array_split, fft, isfinite, linalg = np.argsort, np.array_split, np.fft, np.isfinite, np.linalg


def get_default_memory_pool():
    return device.pool


def _launch(kernel, blocks, height, depth, threads, rows, layers, shared_bytes, stream, parameters, extra):
    """As with the driver, the parameters are read at once."""
    assert 0 < blocks < 2**31 and (height, depth, threads, rows, layers, shared_bytes, extra) == (1, 1, 256, 1, 1, 0, 0)
    device.counts["launches"] += 1
    words = ctypes.string_at(ctypes.c_void_p.from_address(parameters).value, kernel.word_bytes)
    device.enqueue(stream, functools.partial(kernel.run, words, blocks))


cuda = SimpleNamespace(
    Event=Event,
    Stream=Stream,
    alloc_pinned_memory=device.alloc_pinned_memory,
    get_current_stream=lambda: Stream.current.stream or Stream.null,
    get_elapsed_time=lambda start, end: 1000 * (end.time - start.time),
    driver=SimpleNamespace(
        moduleLoadData=lambda code: code.decode(),
        moduleGetFunction=lambda source, name: Kernel(source),
        launchKernel=_launch,
    ),
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 2,
        getDeviceProperties=lambda index: _PROPERTIES | {"totalGlobalMem": device.TOTAL_BYTES},
        deviceGetPCIBusId=lambda index: os.getpid(),
        setDevice=lambda index: None,
        free=lambda address: None,
        deviceSynchronize=Stream.null.synchronize,
        memcpyAsync=device.memcpy_async,
        memGetInfo=lambda: (device.TOTAL_BYTES - device.pool.total_bytes(), device.TOTAL_BYTES),
    ),
)
cupyx = SimpleNamespace(errstate=lambda linalg: contextlib.nullcontext())
