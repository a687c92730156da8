"""Carries a batch from a worker to its parent: a pickle through their pipe, and large buffers through shared memory.

The parent copies out of that memory and closes it at once, so keeping many batches uses up no file descriptors.
"""

from __future__ import annotations

import io
import os
import pickle
import socket
import tempfile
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


def socket_of(pipe: Connection) -> socket.socket:
    end = socket.socket(fileno=os.dup(pipe.fileno()))
    end.setblocking(True)  # a default timeout would have made the pipe itself non-blocking
    return end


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
            # Not `send_handle`, which in newer Pythons waits for a reply that the worker's other thread would take.
            with self.file, socket_of(pipe) as end:
                socket.send_fds(end, [b"\0"], [self.file.fileno()])


def receive(pipe: Connection) -> tuple[bytes, list[Any]]:
    """A pickle, and the buffers that it needs."""
    pickled, sizes = pipe.recv()
    buffers = [allocate(size) for size in sizes]
    if buffers:
        with socket_of(pipe) as end:
            descriptors = socket.recv_fds(end, 1, 1)[1]
        if not descriptors:
            raise EOFError
        with open(descriptors[0], "rb") as file:
            for buffer in buffers:
                file.readinto(buffer.data)
    return pickled, buffers
