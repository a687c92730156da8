"""The memory that aliasing tensors share."""

from __future__ import annotations

import mmap
import os
import weakref
from collections.abc import Collection
from typing import Any

import numpy as np

from fluvial.backends.cuda.memory import DeviceMemory
from fluvial.core.errors import error


class Snapshot:
    """A storage's contents at one moment. It shares the storage's memory until that is written to."""

    __slots__ = ("__weakref__", "memory")

    def __init__(self, memory: Any) -> None:
        self.memory = memory


class Storage:
    """`memory` is bytes in an array or on the GPU, a Python number, or None while its value is only recorded."""

    __slots__ = ("__weakref__", "memory", "snapshot", "version")
    is_borrowed = False

    def __init__(self, memory: Any) -> None:
        self.memory = memory
        self.version = 0
        self.snapshot: weakref.ref[Snapshot] | None = None

    def take_snapshot(self) -> Snapshot:
        snapshot = None if self.snapshot is None else self.snapshot()
        if snapshot is None:
            snapshot = Snapshot(self.memory)
            self.snapshot = weakref.ref(snapshot)
        return snapshot

    def overlaps(self, other: Storage) -> bool:
        """Whether two storages share memory, as those made from one NumPy array do."""
        if not (self.is_borrowed or other.is_borrowed) or type(a := self.memory) is not type(b := other.memory):
            return False
        if type(a) is DeviceMemory:
            return a.address < b.address + b.size and b.address < a.address + a.size
        return type(a) is np.ndarray and np.may_share_memory(a, b)

    def prepare_for_write(self) -> None:
        if not self.memory.flags.writeable:
            raise error(RuntimeError, "the tensor's memory is read-only. Clone it first.")
        if self.snapshot is not None:
            snapshot, self.snapshot = self.snapshot(), None
            if snapshot is not None:
                snapshot.memory = self.memory.copy()


class PinnedStorage(Storage):
    """Host memory that the GPU can copy from by itself."""

    __slots__ = ()


class BorrowedStorage(Storage):
    """Memory that its owner, such as NumPy, may write to unseen, and that other storages may share."""

    __slots__ = ()
    is_borrowed = True

    def take_snapshot(self) -> Snapshot:
        return Snapshot(self.memory.copy())


class SharedStorage(BorrowedStorage):
    """Memory that child processes share, and that `multiprocessing` hands over without a copy."""

    __slots__ = ("descriptor",)

    def __init__(self, descriptor: int, nbytes: int) -> None:
        """It takes over `descriptor`, an open file of at least that size."""
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)
        super().__init__(np.frombuffer(mmap.mmap(descriptor, max(nbytes, 1)), np.uint8, nbytes))


def any_overlap(written: Collection[Storage], storages: Collection[Storage]) -> bool:
    """Whether one of `written`, which are among `storages`, shares memory with another."""
    borrowed = [storage for storage in storages if storage.is_borrowed]
    pairs = ((a, b) for a in written for b in (storages if a.is_borrowed else borrowed))
    return bool(borrowed) and any(a is not b and a.overlaps(b) for a, b in pairs)


def bytes_from(memory: Any, offset: int) -> Any:
    """What a kernel gets for a tensor that starts `offset` bytes into `memory`."""
    return memory[offset:] if offset and memory is not None else memory
