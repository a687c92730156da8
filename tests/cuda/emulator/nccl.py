"""NCCL, as CuPy wraps it, over MPI. A call runs at once, or at the end of its group."""

import ctypes
import inspect
import os

import numpy as np
from ml_dtypes import bfloat16

from fluvial.distributed.job import job
from tests.cuda.emulator import device

_DTYPES = np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64, np.float16, np.float32, np.float64, bfloat16
_REDUCTIONS = np.sum, np.prod, np.max, np.min, np.mean
_receipts, _sent = [], []
calls = []


def get_unique_id():
    return os.urandom(128)


def groupStart():
    assert not _receipts


def groupEnd():
    while _receipts:
        _receipts.pop(0)()
    while _sent:
        _sent.pop().wait()


def _read(address, count, code):
    device.drain()
    return np.frombuffer(ctypes.string_at(address, count * np.dtype(_DTYPES[code]).itemsize), _DTYPES[code])


def _write(address, array, code):
    ctypes.memmove(address, data := np.asarray(array).astype(_DTYPES[code]).tobytes(), len(data))


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        """NCCL is not told which ranks of the job these are, so this takes them from its caller."""
        self.group, self.rank = job().group(inspect.currentframe().f_back.f_locals["ranks"]).Dup(), rank
        assert (self.group.size, self.group.rank, {*self.group.allgather(commId)}) == (ndev, rank, {commId})

    def _every(self, name, *buffer):
        calls.append(name)
        return np.stack(self.group.allgather(_read(*buffer)))

    def _reduced(self, name, address, count, code, op):
        every = self._every(name, address, count, code)
        return _REDUCTIONS[op](every.astype(np.float32) if every.itemsize == 2 else every, axis=0)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        _write(recvbuf, self._reduced("allReduce", sendbuf, count, datatype, op), datatype)

    def reduce(self, sendbuf, recvbuf, count, datatype, op, root, stream):
        total = self._reduced("reduce", sendbuf, count, datatype, op)
        if self.rank == root:
            _write(recvbuf, total, datatype)

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        total = self._reduced("reduceScatter", sendbuf, recvcount * self.group.size, datatype, op)
        _write(recvbuf, np.split(total, self.group.size)[self.rank], datatype)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        _write(recvbuff, self._every("broadcast", sendbuff, count, datatype)[root], datatype)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        _write(recvbuf, self._every("allGather", sendbuf, count, datatype), datatype)

    def send(self, sendbuf, count, datatype, peer, stream):
        calls.append("send")
        _sent.append(self.group.isend(_read(sendbuf, count, datatype), peer))

    def recv(self, recvbuf, count, datatype, peer, stream):
        _receipts.append(lambda: _write(recvbuf, self.group.recv(source=peer).reshape(count), datatype))
