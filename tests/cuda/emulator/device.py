"""The emulated GPU's memory and streams, with CuPy's interfaces."""

import collections
import ctypes
import functools
import threading
import time
import weakref

import numpy as np

TOTAL_BYTES = 4 << 30
counts = collections.Counter()  # of launches, replays and waits
_pending = collections.deque()  # all streams' work, in one order that is valid for each
_pinned = weakref.WeakValueDictionary()
_lock = threading.RLock()


def drain():
    with _lock:
        while _pending:
            _pending.popleft()()


def enqueue(stream, work):
    captured = Stream.by_pointer[stream].captured
    (_pending if captured is None else captured).append(work)


def array_at(address, shape, dtype, strides):
    """`strides` are in bytes."""
    size = 0 if 0 in shape else np.dtype(dtype).itemsize + sum((n - 1) * step for n, step in zip(shape, strides))
    pool.check(address, size)
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address or 1), 0, strides if size else None)


class MemoryPointer:
    def __init__(self, ptr, owner=None):
        self.ptr, self.owner = ptr, owner

    def __add__(self, offset):
        return MemoryPointer(self.ptr + offset, self)


class Pool:
    def __init__(self):
        self.blocks, self.idle, self.used = {}, collections.defaultdict(list), 0

    def malloc(self, nbytes):
        if self.used + (size := -(-nbytes // 512) * 512) > TOTAL_BYTES:
            raise MemoryError
        if not size:
            return MemoryPointer(0)
        if not self.idle[size]:
            block = np.empty(size + 512, np.uint8)
            self.idle[size].append(address := -(-block.ctypes.data // 512) * 512)
            self.blocks[address] = block, size
        pointer = MemoryPointer(self.idle[size].pop())
        _pending.append(functools.partial(ctypes.memset, pointer.ptr, 0xFF, min(size, 1 << 16)))
        self.used += size
        weakref.finalize(pointer, self._free, pointer.ptr, size)
        return pointer

    def _free(self, address, size):
        self.idle[size].append(address)
        self.used -= size

    def check(self, address, nbytes):
        starts = (start for start, (_, size) in self.blocks.items() if start <= address <= start + size - nbytes)
        assert not nbytes or address in self.blocks or next(starts, None), "this is not the GPU's memory"

    def used_bytes(self):
        return self.used

    def total_bytes(self):
        return sum(size for _, size in self.blocks.values())

    def free_all_blocks(self):
        drain()
        for addresses in list(self.idle.values()):
            while addresses:
                del self.blocks[addresses.pop()]


pool = Pool()


def alloc_pinned_memory(nbytes):
    memory = np.empty(nbytes, np.uint8)
    _pinned[memory.ctypes.data] = memory
    return memory


def memcpy_async(destination, source, nbytes, kind, stream):
    """As with the driver, pageable memory is read at once."""
    for address in [destination] * (kind != 2) + [source] * (kind != 1):
        pool.check(address, nbytes)
    if kind == 1 and source not in _pinned:
        source = ctypes.string_at(source, nbytes)
    enqueue(stream, functools.partial(ctypes.memmove, destination, source, nbytes))


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.time = 0.0

    def record(self, stream):
        self.time = None
        enqueue(stream.ptr, lambda: setattr(self, "time", time.perf_counter()))

    @property
    def done(self):
        return self.time is not None

    def synchronize(self):
        drain()


class Graph:
    def __init__(self, work):
        self.work = work

    def launch(self, stream):
        counts["replays"] += 1
        for work in self.work:
            enqueue(stream.ptr, work)


class _Current(threading.local):
    stream = None


class Stream:
    by_pointer, current = {}, _Current()

    def __init__(self, non_blocking=False, priority=None):
        self.ptr, self.captured = len(Stream.by_pointer), None
        Stream.by_pointer[self.ptr] = self

    @property
    def done(self):
        return not _pending

    def synchronize(self):
        counts["waits"] += 1
        drain()

    def record(self):
        (event := Event()).record(self)
        return event

    def wait_event(self, event):
        assert isinstance(event, Event)

    def use(self):
        Stream.current.stream = self

    def begin_capture(self):
        assert self.ptr, "the default stream cannot be captured"
        self.captured = []

    def end_capture(self):
        graph, self.captured = Graph(self.captured), None
        return graph


Stream.null = Stream()
