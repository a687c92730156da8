"""A loader's worker processes, as their parent sees them."""

from __future__ import annotations

import collections
import contextlib
import os
import pickle
import signal
import socket
import time
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

from fluvial.core.interrupts import held_interrupt
from fluvial.utils.data import transport
from fluvial.utils.data.worker import Failure, Fetcher, Signal, WorkerInfo, serve

_SECONDS_TO_END = 2


class Pool:
    """Workers take turns, and each answers its tasks in order. So batches come in order with no sorting."""

    def __init__(
        self, context: Any, count: int, fetcher: Fetcher, seed: int, initialize: Callable[[int], None] | None
    ) -> None:
        self.pipes: list[Connection] = []
        self.processes: list[Any] = []
        self.owing: collections.deque[int] = collections.deque()  # the worker of each unanswered task, oldest first
        self.unheard = set(range(count))
        self.tasks: Iterator[Any] = iter(())
        self.close = weakref.finalize(self, _end, os.getpid(), self.pipes, self.processes)
        for number in range(count):
            info = WorkerInfo(number, count, seed + number, fetcher.dataset)
            with held_interrupt():  # or a worker could start that nothing ends
                mine, theirs = context.Pipe()
                with theirs:
                    process = context.Process(target=serve, args=(theirs, fetcher, info, initialize), daemon=True)
                    process.start()
                self.pipes.append(mine)
                self.processes.append(process)

    def begin(self, tasks: Iterator[Any], prefetch_factor: int, timeout: float) -> None:
        while self.owing:  # from an epoch that was left early
            self._answer(timeout, in_order=False)
        self.tasks = tasks
        for number in range(len(self.pipes)):
            self._send(number, Signal.RESTART)
        for number in list(range(len(self.pipes))) * prefetch_factor:
            self._assign(number)

    def next_batch(self, timeout: float, in_order: bool) -> Any:
        while self.owing:
            number, pickled, buffers = self._answer(timeout, in_order)
            batch = pickle.loads(pickled, buffers=buffers)
            if batch is not Signal.EXHAUSTED:
                self._assign(number)
                if isinstance(batch, Failure):
                    raise batch.as_exception()
                return batch
        return Signal.EXHAUSTED

    def next_batch_or_close(self, timeout: float, in_order: bool) -> Any:
        """Left to the finalizer, the wait for the workers to end would swallow a Ctrl-C."""
        if (batch := self.next_batch(timeout, in_order)) is Signal.EXHAUSTED:
            with held_interrupt():
                self.close()
        return batch

    def _assign(self, number: int) -> None:
        if (task := next(self.tasks, Signal.EXHAUSTED)) is not Signal.EXHAUSTED:
            with held_interrupt():  # an answer that is not counted would be taken for the next task's
                self._send(number, task)
                self.owing.append(number)

    def _send(self, number: int, task: Any) -> None:
        try:
            self.pipes[number].send(task)
        except OSError:
            self._report_death(number)

    def _answer(self, timeout: float, in_order: bool) -> tuple[int, bytes, list[Any]]:
        if not self.close.alive:
            raise RuntimeError("DataLoader: the workers have ended, after an earlier error. Iterate over it anew.")
        awaited = {self.pipes[number]: number for number in ([self.owing[0]] if in_order else self.owing)}
        sentinels = {process.sentinel: number for number, process in enumerate(self.processes)}
        try:
            ready: list[Any] = wait([*awaited, *sentinels], timeout or None)
        except KeyboardInterrupt:
            if self.unheard:  # a worker that is still starting dies of it
                self.close()
            raise
        if not ready:
            self.close()
            raise RuntimeError(f"DataLoader timed out after {timeout} seconds. Raise `timeout`, or pass 0 for none.")
        number = next((awaited[pipe] for pipe in awaited if pipe in ready), None)
        if number is None:
            self._report_death(sentinels[ready[0]])
        try:
            self.owing.remove(number)
            self.unheard.discard(number)
            return number, *transport.receive(self.pipes[number])
        except (EOFError, OSError):
            self._report_death(number)
        except BaseException:  # such as Ctrl-C, which leaves half a message in the pipe
            self.close()
            raise

    def _report_death(self, number: int) -> NoReturn:
        process = self.processes[number]
        process.join(_SECONDS_TO_END)
        code = process.exitcode
        self.close()
        how = f"was killed by {signal.Signals(-code).name}" if code and code < 0 else f"gave the exit code {code}"
        raise RuntimeError(
            f"DataLoader worker (pid {process.pid}) exited unexpectedly: it {how}. It may have run out of memory."
            " With num_workers=0, the fault shows in this process."
        ) from None


def _end(owner: int, pipes: list[Connection], processes: list[Any]) -> None:
    if os.getpid() != owner:  # a forked child has inherited the pool
        return
    for pipe in pipes:
        with pipe, contextlib.suppress(OSError):
            pipe.send(Signal.STOP)
            # Forked workers hold this end too, so closing it would not wake one that is waiting to send.
            with transport.socket_of(pipe) as end:
                end.shutdown(socket.SHUT_RDWR)
    deadline = time.monotonic() + _SECONDS_TO_END
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
        process.join()
