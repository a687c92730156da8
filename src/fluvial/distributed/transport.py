"""Moves NumPy arrays between ranks, over MPI.

Every operation is a non-blocking one that we then wait for ourselves. A waiting rank can so give its core to the rank
that it waits for, answer signals, and notice that the other has finished and will never come.
"""

from __future__ import annotations

import atexit
import functools
import math
import os
import time
import zlib
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fluvial.distributed.env import get_rank, get_world_size
from fluvial.ir import dtypes

Ranks: TypeAlias = tuple[int, ...]

_SPIN_SECONDS, _NAP_SECONDS = 2e-3, 5e-5
_IN_STEP = "Every rank must make the same calls on global tensors, even reads such as `item` and `print`."
_DATA, _FAREWELL = 0, 1  # message tags

# How often this rank has taken part in each kind of operation on tensors.
traffic: Counter[str] = Counter()


class Job:
    """This process's connection to the others."""

    def __init__(self) -> None:
        from mpi4py import MPI

        self.mpi = MPI
        if MPI.COMM_WORLD.size != get_world_size():
            raise RuntimeError(
                f"the launcher started {get_world_size()} ranks, but the MPI library sees {MPI.COMM_WORLD.size}."
                " Set MPI4PY_LIBMPI to the library that belongs to your `mpiexec`."
            )
        self.everyone: Ranks = tuple(range(get_world_size()))
        self.world = MPI.COMM_WORLD.Dup()
        self.control = MPI.COMM_WORLD.Dup()  # for shapes and seeds, which cannot wait for recorded work
        self.groups = {self.everyone: self.world}
        self.sending: list[tuple[Any, Any]] = []  # requests, and the buffers that must outlive them
        self.begun: Counter[Hashable] = Counter()  # operations, by channel
        self.finished: dict[int, Counter[Hashable] | None] = {}  # for each rank that has ended, all that it began
        atexit.register(self.leave)

    def group(self, ranks: Ranks) -> Any:
        if ranks not in self.groups:
            self.groups[ranks] = self.world.Create_group(self.world.group.Incl(ranks))
        return self.groups[ranks]

    def complete(self, request: Any, channel: Hashable, peers: Ranks) -> None:
        """Wait for the next operation on `channel`, which `peers` must begin too."""
        self.begun[channel] += 1
        patience = time.perf_counter() + _SPIN_SECONDS
        while not request.Test():
            if time.perf_counter() < patience:
                os.sched_yield()
                continue
            time.sleep(_NAP_SECONDS)
            for rank, begun in self._hear_farewells().items():
                if rank in peers and begun is not None and begun[channel] < self.begun[channel]:
                    raise RuntimeError(f"rank {get_rank()} is waiting for rank {rank}, which has finished. {_IN_STEP}")

    def _hear_farewells(self) -> dict[int, Counter[Hashable] | None]:
        while message := self.control.improbe(tag=_FAREWELL):
            rank, begun = message.recv()
            self.finished[rank] = begun
        return self.finished

    def leave(self, timeout: float = math.inf, *, has_failed: bool = False) -> None:
        """Tell the others that this rank has finished, and wait for them to. That also sees its messages out."""
        atexit.unregister(self.leave)
        begun = None if has_failed else self.begun  # errors from the ranks that wait for it would bury its own
        farewells = [self.control.isend((get_rank(), begun), rank, _FAREWELL) for rank in self.everyone]
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            if len(self._hear_farewells()) == len(self.everyone) and self.mpi.Request.Testall(farewells):
                break
            time.sleep(1e-3)


job = functools.cache(Job)


def _bytes(array: np.ndarray) -> np.ndarray:
    """Shares the memory of a contiguous array, as all results are. MPI then needs to know no dtypes."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _addends(array: np.ndarray) -> tuple[np.ndarray, Any]:
    """`array` as MPI can add it up, and the operator that does."""
    wide = dtypes.widened(dtypes.of_numpy(array.dtype))._numpy
    return np.asarray(array, wide, order="C"), job().mpi.LOR if array.dtype == bool else job().mpi.SUM


def _agree(name: str, ranks: Ranks, whole: np.ndarray, *details: int) -> None:
    """MPI would pair any two collectives, and give garbage. So first the ranks check that theirs are alike."""
    facts = f"{name} of {whole.dtype}{list(details or whole.shape)}"
    mark = zlib.crc32(facts.encode())
    extremes = np.array([mark, -mark])
    job().complete(job().group(ranks).Iallreduce(job().mpi.IN_PLACE, extremes, job().mpi.MAX), ranks, ranks)
    if extremes[0] != -extremes[1]:
        raise RuntimeError(f"rank {get_rank()} began the {facts}, but another rank began something else. {_IN_STEP}")


def _collective(name: str, ranks: Ranks, request: Any) -> None:
    traffic[name] += 1
    job().complete(request, ranks, ranks)


def all_reduce(ranks: Ranks, out: np.ndarray, x: np.ndarray) -> None:
    _agree("all-reduce", ranks, x)
    addends, add = _addends(x)
    total = out if out.dtype == addends.dtype else np.empty_like(addends)
    _collective("all_reduce", ranks, job().group(ranks).Iallreduce(addends, total, add))
    if total is not out:
        out[...] = total


def reduce_scatter(ranks: Ranks, dim: int, out: np.ndarray, x: np.ndarray) -> None:
    _agree("reduce-scatter", ranks, x)
    addends, add = _addends(np.moveaxis(x, dim, 0))
    parts = np.array_split(addends, len(ranks))
    total = np.empty_like(parts[ranks.index(get_rank())])
    request = job().group(ranks).Ireduce_scatter(addends, total, [part.size for part in parts], add)
    _collective("reduce_scatter", ranks, request)
    out[...] = np.moveaxis(total, 0, dim)


def _fill(parts: Sequence[np.ndarray], received: np.ndarray) -> None:
    start = 0
    for part in parts:
        part[...] = received[start : start + part.nbytes].view(part.dtype).reshape(part.shape)
        start += part.nbytes


def all_gather(ranks: Ranks, dim: int, out: np.ndarray, x: np.ndarray) -> None:
    _agree("all-gather", ranks, out)
    parts, sent = np.array_split(out, len(ranks), dim), _bytes(x)
    lands_in_place = math.prod(out.shape[:dim]) == 1
    received = _bytes(out) if lands_in_place else np.empty(out.nbytes, np.uint8)
    _collective("all_gather", ranks, job().group(ranks).Iallgatherv(sent, (received, [part.nbytes for part in parts])))
    if not lands_in_place:
        _fill(parts, received)


def all_to_all(ranks: Ranks, joined: int, cut: int, out: np.ndarray, x: np.ndarray) -> None:
    _agree("all-to-all", ranks, x, x.shape[cut], out.shape[joined])
    outgoing, incoming = np.array_split(x, len(ranks), cut), np.array_split(out, len(ranks), joined)
    sent = np.concatenate([_bytes(part) for part in outgoing]), [part.nbytes for part in outgoing]
    received = np.empty(out.nbytes, np.uint8), [part.nbytes for part in incoming]
    _collective("all_to_all", ranks, job().group(ranks).Ialltoallv(sent, received))
    _fill(incoming, received[0])


def broadcast(ranks: Ranks, out: np.ndarray, x: np.ndarray) -> None:
    _agree("broadcast", ranks, out)
    if get_rank() == ranks[0]:
        out[...] = x
    _collective("broadcast", ranks, job().group(ranks).Ibcast(_bytes(out)))


def send(rank: int, x: np.ndarray) -> None:
    """Returns at once. It sends a copy, because the tensor's memory may be used again before the message has left."""
    this, message = job(), _bytes(x.copy())
    this.sending = [(request, buffer) for request, buffer in this.sending if not request.Test()]
    this.sending.append((this.world.Isend(message, rank, _DATA), message))
    this.begun["message", get_rank(), rank] += 1
    traffic["send"] += 1


def receive(rank: int, out: np.ndarray) -> None:
    traffic["receive"] += 1
    job().complete(job().world.Irecv(_bytes(out), rank, _DATA), ("message", rank, get_rank()), (rank,))


def exchange(facts: np.ndarray) -> np.ndarray:
    """Every rank's `facts`, stacked. They have one shape and dtype everywhere."""
    this, sent = job(), _bytes(facts)
    stacked = np.empty((len(this.everyone), *facts.shape), facts.dtype)
    this.complete(this.control.Iallgather(sent, _bytes(stacked)), "control", this.everyone)
    return stacked
