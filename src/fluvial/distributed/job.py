"""This process's connection to the other ranks, over MPI.

Every operation is a non-blocking one that we then wait for ourselves. A waiting rank can so give its core to the rank
that it waits for, answer signals, and notice that the other has finished and will never come.
"""

from __future__ import annotations

import atexit
import functools
import math
import os
import time
from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

from fluvial.distributed.env import get_rank, get_world_size

Ranks: TypeAlias = tuple[int, ...]

IN_STEP = "Every rank must make the same calls on global tensors, even reads such as `item` and `print`."
DATA, _FAREWELL = 0, 1  # message tags
_SPIN_SECONDS, _NAP_SECONDS = 2e-3, 5e-5

_timeout = float(os.environ.get("FLUVIAL_TIMEOUT", 1800))


def set_timeout(seconds: float) -> None:
    """Give up on any communication that this rank has waited `seconds` for."""
    global _timeout
    if not seconds > 0:
        raise ValueError(f"the timeout must be a positive number of seconds, but got {seconds}")
    _timeout = seconds


class Operation(NamedTuple):
    """Communication that this rank has begun, and that `peers` must begin too."""

    request: Any
    channel: Hashable
    number: int  # on its channel
    peers: Ranks
    description: str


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

    def begin(self, request: Any, channel: Hashable, peers: Ranks, description: str) -> Operation:
        """Take note of the next operation on `channel`."""
        self.begun[channel] += 1
        return Operation(request, channel, self.begun[channel], peers, description)

    def wait(self, operation: Operation) -> None:
        patience = time.perf_counter() + _SPIN_SECONDS
        while not operation.request.Test():
            if time.perf_counter() < patience:
                os.sched_yield()
                continue
            time.sleep(_NAP_SECONDS)
            if time.perf_counter() > patience + _timeout:
                raise RuntimeError(
                    f"rank {get_rank()} waited {_timeout:g} s for the {operation.description}. {IN_STEP}"
                )
            for rank, begun in self._hear_farewells().items():
                if rank in operation.peers and begun is not None and begun[operation.channel] < operation.number:
                    raise RuntimeError(f"rank {get_rank()} is waiting for rank {rank}, which has finished. {IN_STEP}")

    def complete(self, request: Any, channel: Hashable, peers: Ranks, description: str) -> None:
        self.wait(self.begin(request, channel, peers, description))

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
