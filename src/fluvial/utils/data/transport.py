"""Carries a batch from a worker to its parent: a pickle through their pipe, and large buffers through shared memory.

The parent copies out of that memory and closes it at once, so keeping many batches uses up no file descriptors.
"""

from __future__ import annotations

import io
import os
import pickle
import tempfile
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import IO, Any

import numpy as np

from fluvial.backends.allocator import SMALL, allocate
from fluvial.core.host import computed
from fluvial.core.storage import Storage
from fluvial.core.tensor import Tensor


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Storage) and isinstance(obj.memory, np.ndarray):
            return Storage, (obj.memory if obj.memory.flags.writeable else obj.memory.copy(),)
        if isinstance(obj, Tensor) and obj.is_cpu and obj.nbytes < computed(obj)._storage.memory.size:
            return obj.clone().__reduce_ex__(pickle.HIGHEST_PROTOCOL)  # a row must not take its whole table along
        return NotImplemented


def _memory_file() -> IO[bytes]:
    return open(os.memfd_create("batch"), "w+b") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()


class Parcel:
    """An object, packed. Whatever can go wrong does so here, before anything is sent."""

    def __init__(self, obj: Any) -> None:
        self.sizes: list[int] = []
        self.file: IO[bytes] | None = None
        _Pickler(pickled := io.BytesIO(), pickle.HIGHEST_PROTOCOL, buffer_callback=self._stays_inside).dump(obj)
        self.pickled = pickled.getvalue()
        if self.file is not None:
            self.file.seek(0)

    def _stays_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < SMALL:
            return True
        self.file = self.file or _memory_file()
        self.sizes.append(self.file.write(buffer.raw()))
        return False

    def send(self, pipe: Connection) -> None:
        pipe.send((self.pickled, self.sizes))
        if self.file is not None:
            with self.file:
                reduction.send_handle(pipe, self.file.fileno(), os.getppid())


def receive(pipe: Connection) -> tuple[bytes, list[Any]]:
    """A pickle, and the buffers that it needs."""
    pickled, sizes = pipe.recv()
    buffers = [allocate(size) for size in sizes]
    if buffers:
        with open(reduction.recv_handle(pipe), "rb") as file:
            for buffer in buffers:
                file.readinto(buffer.data)
    return pickled, buffers
