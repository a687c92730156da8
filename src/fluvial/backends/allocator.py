"""The caching allocator for host memory.

Fresh pages cost a fault each, which adds about half to a large pointwise op. So large blocks are kept when their last
array dies, and reused most recent first, while they are still in the processor's caches.
"""

from __future__ import annotations

import collections
import contextlib
import mmap
import weakref

import numpy as np

from fluvial.backends.locks import Lock
from fluvial.backends.resources import held_memory, usable_memory

SMALL = 1 << 15  # below this, NumPy's allocator is faster, and malloc keeps the pages anyway
_HUGE_PAGE = 1 << 21
_SIZES_PER_DOUBLING = 8
_ALWAYS_KEPT = _CHECKED_FROM = 64 << 20
_CACHE_LINE, _STAGGERS = 64, 16
_BYTE = np.dtype(np.uint8)
_locked = Lock()


class OutOfMemoryError(RuntimeError):
    """A tensor does not fit in the device's memory."""

    __module__ = "fluvial"


class _Lease(weakref.ref):
    """Watches the array that all views of a block keep alive."""

    __slots__ = ("block",)
    block: mmap.mmap


def _new_block(size: int) -> mmap.mmap | None:
    # Linux promises more than it has, and kills the process that then touches it.
    if size >= _CHECKED_FROM and held_memory() + size > usable_memory():
        return None
    try:
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError):
        return None
    if size >= _HUGE_PAGE:
        with contextlib.suppress(AttributeError, OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
    return block


class _Cache:
    """Idle blocks are bounded by the most memory that was ever in use, and the longest idle go first."""

    def __init__(self) -> None:
        self.idle: dict[int, list[mmap.mmap]] = {}
        self.leases: dict[int, _Lease] = {}
        # A builtin notes that a lease has ended. A callback in Python would swallow a Ctrl-C that landed in it.
        self.ended: collections.deque[_Lease] = collections.deque()
        self.used_bytes = self.peak_bytes = self.leased = 0

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in list(self.idle.items()))

    @_locked
    def lease(self, nbytes: int) -> np.ndarray:
        step = max(mmap.PAGESIZE, (1 << nbytes.bit_length() - 1) // _SIZES_PER_DOUBLING)
        size = -(-nbytes // step) * step + mmap.PAGESIZE
        self.take_back()
        if self.idle.get(size):
            block = self.idle[size].pop()
        else:
            self.trim(max(_ALWAYS_KEPT, self.peak_bytes - size))
            block = self.map(size)
        self.used_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.used_bytes)
        # Arrays that all start on a page would fight over the same cache sets.
        self.leased += 1
        array = np.ndarray(nbytes, _BYTE, block, self.leased % _STAGGERS * 3 * _CACHE_LINE)
        lease = _Lease(array, self.ended.append)
        lease.block = block
        self.leases[id(lease)] = lease
        return array

    def map(self, size: int) -> mmap.mmap:
        block = _new_block(size)
        if block is None and self.idle_bytes:
            self.trim(0)
            block = _new_block(size)
        if block is None:
            raise OutOfMemoryError(
                f"cannot allocate {size:,} bytes of memory. This process holds {held_memory():,}, of the"
                f" {usable_memory():,} that it may use. Use smaller tensors or batches."
            )
        return block

    def take_back(self) -> None:
        while self.ended:
            lease = self.ended.popleft()
            size = len(lease.block)
            self.leases.pop(id(lease), None)  # Ctrl-C may have come before it was entered
            self.idle[size] = blocks = self.idle.pop(size, [])  # now the most recently used size
            blocks.append(lease.block)
            self.used_bytes -= size

    def trim(self, bound: int) -> None:
        excess = self.idle_bytes - bound
        for size, blocks in list(self.idle.items()):
            while blocks and excess > 0:
                del blocks[0]
                excess -= size


_cache = _Cache()


def allocate(nbytes: int) -> np.ndarray:
    """Uninitialised bytes."""
    return np.empty(nbytes, _BYTE) if nbytes < SMALL else _cache.lease(nbytes)


@_locked
def idle_bytes() -> int:
    _cache.take_back()
    return _cache.idle_bytes


@_locked
def empty_cache() -> None:
    """Give idle blocks back to the operating system."""
    _cache.take_back()
    _cache.trim(0)
