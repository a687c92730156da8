"""Messages between two ranks: they leave while the sender computes, and are measured before they are received."""

from __future__ import annotations

import threading
import time
from typing import Any

import numpy as np

from fluvial.distributed.env import get_rank

_POLLS_PER_NAP, _NAP_SECONDS = 4, 2e-4


class Outbox:
    """Over a network, MPI moves a large message only while the sender is calling it. A thread makes those calls."""

    def __init__(self, mpi: Any) -> None:
        self._is_threaded = mpi.Query_thread() == mpi.THREAD_MULTIPLE
        self._failure = mpi.Exception
        self._leaving: list[tuple[Any, Any]] = []
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def post(self, request: Any, buffer: Any) -> None:
        """See a send through, keeping its buffer alive. The caller must not touch `request` again."""
        with self._lock:
            self._leaving.append((request, buffer))
            if self._advance() and self._is_threaded and self._thread is None:
                self._thread = threading.Thread(target=self._push, name="fluvial-outbox", daemon=True)
                self._thread.start()

    def close(self) -> None:
        """No thread may be inside MPI when that shuts down."""
        with self._lock:
            self._is_threaded = False

    def _advance(self) -> bool:
        """Whether anything is left. The oldest message is enough to call MPI on, which then works on all."""
        while self._leaving and self._leaving[0][0].Test():
            del self._leaving[0]
        return bool(self._leaving)

    def _push(self) -> None:
        while True:
            time.sleep(_NAP_SECONDS)
            with self._lock:
                try:
                    if self._is_threaded and all(self._advance() for _ in range(_POLLS_PER_NAP)):
                        continue
                except self._failure:  # the receiver has died, and its launcher will say so
                    pass
                self._thread = None
                return


class Receipt:
    """Like the request of an `Irecv`, which would accept a message that is too short, and might abort on a long one."""

    def __init__(self, mpi: Any, communicator: Any, buffer: np.ndarray, source: int, tag: int, what: str) -> None:
        self._communicator, self._buffer, self._source, self._tag, self._what = communicator, buffer, source, tag, what
        self._status, self._expected = mpi.Status(), buffer.nbytes
        self._request: Any = None

    def Test(self) -> bool:
        if self._request is None:
            message = self._communicator.Improbe(self._source, self._tag, self._status)
            if not message:
                return False
            if self._status.Get_count() != self._expected:  # it is taken all the same, to keep later ones in order
                self._buffer = np.empty(self._status.Get_count(), np.uint8)
            self._request = message.Irecv(self._buffer)
        if not self._request.Test():
            return False
        if self._buffer.nbytes != self._expected:
            raise RuntimeError(
                f"rank {get_rank()} expected a {self._what} ({self._expected} bytes) from rank {self._source}, which"
                f" sent {self._buffer.nbytes} bytes. Sends and receives must agree in order, shape and dtype."
            )
        return True
