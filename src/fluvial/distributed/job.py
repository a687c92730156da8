"""This process's connection to the other ranks, over MPI.

Every operation is a non-blocking one that we then wait for ourselves. A waiting rank can so give its core to the rank
that it waits for, answer signals and the other ranks' questions, and notice that the wait will never end.
"""

from __future__ import annotations

import functools
import math
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

from fluvial.distributed import ending, mpi_library, stalls
from fluvial.distributed.env import get_local_rank, get_rank, get_world_size
from fluvial.distributed.messages import Outbox
from fluvial.distributed.stalls import Stall

Ranks: TypeAlias = tuple[int, ...]

IN_STEP = "Every rank must make the same calls on global tensors, even reads such as `item` and `print`."
_NOTICE = 1  # a message tag
_SPIN_SECONDS, _NAP_SECONDS = 2e-3, 5e-5
_QUIET_SECONDS, _ROUND_SECONDS = 1.0, 0.5  # before a waiting rank asks what the others are doing, and between askings
_DEFAULT_TIMEOUT = 1800.0

_timeout: float | None = None


def set_timeout(seconds: float | None) -> None:
    """Give up on any communication that this rank has waited `seconds` for. None restores the default."""
    global _timeout
    if seconds is not None and not seconds > 0:
        raise ValueError(f"the timeout must be a positive number of seconds, but got {seconds}")
    _timeout = seconds


def timeout_setting() -> float:
    text = os.environ.get("FLUVIAL_TIMEOUT", _DEFAULT_TIMEOUT)
    try:
        if float(text) > 0:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"FLUVIAL_TIMEOUT must be a positive number of seconds, but is {text!r}")


class Operation(NamedTuple):
    """Communication that this rank has begun, and that `peers` must begin too."""

    request: Any
    channel: Hashable
    number: int  # on its channel
    peers: Ranks
    description: str


class _Condition(NamedTuple):
    """Stands in for an MPI request."""

    Test: Callable[[], bool]


class Job:
    """This process's connection to the others."""

    def __init__(self) -> None:
        self._default_timeout = timeout_setting()
        ending.report("joined")
        self.mpi = MPI = mpi_library.start()
        self.everyone: Ranks = tuple(range(get_world_size()))
        self.world = MPI.COMM_WORLD.Dup()
        self.control = MPI.COMM_WORLD.Dup()  # for shapes and seeds, which cannot wait for recorded work
        self.node_count: int = self.control.allreduce(int(get_local_rank() == 0))
        mpi_library.unlink_shared_memory()
        self.groups = {self.everyone: self.world}
        self.outbox = Outbox(MPI)
        self.begun: Counter[Hashable] = Counter()  # operations, by channel
        self.finished: dict[int, Counter[Hashable] | None] = {}  # for each rank that has ended, all that it began
        self.is_missed = False  # whether a rank waited for this one after it had finished
        self._notices: list[Any] = []  # on their way out
        self._arrivals: Counter[Ranks] = Counter()  # at the making of each group
        self._asked: set[int] = set()  # and yet to answer, so that questions do not pile up at a busy rank
        self._answers: dict[int, Stall] = {}
        self._threads: set[int] = set()  # that have communicated
        self._lock = threading.Lock()  # several threads may be waiting
        ending.adopt(self)

    def group(self, ranks: Ranks) -> Any:
        if ranks not in self.groups:
            if len(ranks) > 1:  # `Create_group` blocks, so first see that all its ranks have come
                self._notify(ranks, "arrival", ranks)
                all_came = _Condition(lambda: self._arrivals[ranks] >= len(ranks))
                self.complete(all_came, ("group", ranks), ranks, "first collective of a group")
            self.groups[ranks] = self.world.Create_group(self.world.group.Incl(ranks))
        return self.groups[ranks]

    def begin(self, request: Any, channel: Hashable, peers: Ranks, description: str) -> Operation:
        """Take note of the next operation on `channel`."""
        self._threads.add(threading.get_ident())
        self.begun[channel] += 1
        return Operation(request, channel, self.begun[channel], peers, description)

    def wait(self, operation: Operation) -> None:
        patience = time.perf_counter() + _SPIN_SECONDS
        try:
            while not operation.request.Test():
                if time.perf_counter() > patience:
                    return self._wait_long(operation)
                os.sched_yield()
        except self.mpi.Exception:
            time.sleep(ending.GRACE_SECONDS * 2)  # most likely a peer has died, and this error would bury that news
            raise

    def complete(self, request: Any, channel: Hashable, peers: Ranks, description: str) -> None:
        self.wait(self.begin(request, channel, peers, description))

    def _wait_long(self, operation: Operation) -> None:
        timeout, start = _timeout or self._default_timeout, time.monotonic()
        next_round, suspects = start + min(_QUIET_SECONDS, timeout), None
        while not operation.request.Test():
            time.sleep(_NAP_SECONDS)
            self._hear(operation)
            for rank in self.finished.keys() & operation.peers:
                begun = self.finished[rank]
                if begun is not None and begun[operation.channel] < operation.number:
                    self._notify([rank], "missed")
                    raise RuntimeError(
                        f"rank {get_rank()} is waiting for rank {rank}, which has finished without beginning the"
                        f" {operation.description}. {IN_STEP}"
                    )
            if time.monotonic() > next_round:
                answers, self._answers = self._answers | {get_rank(): self._stall(operation)}, {}
                stuck = stalls.deadlocked(answers)
                # Answers are of different moments, so a cycle counts once two rounds have shown it.
                if get_rank() in stuck and stuck == suspects:
                    self._declare_deadlock(stuck, answers)
                if suspects is not None and time.monotonic() - start > timeout:
                    raise RuntimeError(
                        f"rank {get_rank()} waited {timeout:g} s, and gave up.\n"
                        f"{stalls.survey(self.everyone, answers, self.finished)}\n"
                        f"{IN_STEP} If a rank is only slow, raise FLUVIAL_TIMEOUT."
                    )
                next_round, suspects = time.monotonic() + _ROUND_SECONDS, stuck
                unasked = set(self.everyone) - self._asked - self.finished.keys() - {get_rank()}
                self._asked |= unasked
                self._notify(unasked, "question")

    def _stall(self, operation: Operation) -> Stall:
        others = self._threads & {thread.ident for thread in threading.enumerate()} - {threading.get_ident()}
        _, channel, number, peers, description = operation
        return Stall(channel, number, peers, description, self.begun.copy(), bool(others))

    def _declare_deadlock(self, stuck: dict[int, Stall], answers: dict[int, Stall]) -> None:
        """The others are told, since they would get no more answers from this rank."""
        survey = stalls.survey(self.everyone, answers, self.finished)
        message = f"deadlock: ranks are waiting for each other.\n{survey}\n{IN_STEP}"
        for rank in stuck.keys() - {get_rank()}:
            self._notify([rank], "deadlock", (stuck[rank].channel, stuck[rank].number, message))
        raise RuntimeError(message)

    def _notify(self, ranks: Iterable[int], kind: str, content: Any = None) -> None:
        with self._lock:
            self._notices = [request for request in self._notices if not request.Test()]
            self._notices += [self.control.isend((get_rank(), kind, content), rank, _NOTICE) for rank in ranks]

    def _hear(self, waiting_for: Operation | None = None) -> None:
        """Take in the other ranks' notices."""
        while message := self.control.improbe(tag=_NOTICE):
            rank, kind, content = message.recv()
            if kind == "farewell":
                self.finished[rank] = content
            elif kind == "missed":
                self.is_missed = True
            elif kind == "arrival":
                self._arrivals[content] += 1
            elif kind == "answer":
                self._asked.discard(rank)
                self._answers[rank] = content
            elif waiting_for is None:  # this rank is leaving, as its farewell says
                continue
            elif kind == "question":
                self._notify([rank], "answer", self._stall(waiting_for))
            elif kind == "deadlock" and content[:2] == (waiting_for.channel, waiting_for.number):
                raise RuntimeError(content[2])

    def leave(self, timeout: float = math.inf, *, has_failed: bool = False) -> None:
        """Tell the others that this rank has finished, and wait for them to. That also sees its messages out."""
        self.outbox.close()
        # After a failure, errors from the ranks that wait for this one would bury its own.
        self._notify(self.everyone, "farewell", None if has_failed else self.begun)
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            self._hear()
            if self.is_missed:
                sys.stderr.write(ending.take_exit_trace())
            if len(self.finished) == len(self.everyone) and self.mpi.Request.Testall(self._notices):
                break
            time.sleep(1e-3)


job = functools.cache(Job)
ending.watch(job)
