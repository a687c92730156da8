"""Locks that neither `fork` nor Ctrl-C can leave held."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Lock:
    """Decorates functions, of which one thread at a time may then run any. It is reentrant."""

    def __init__(self) -> None:
        self._lock = lock = threading.RLock()
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def __call__(self, function: Callable[P, T]) -> Callable[P, T]:
        acquire, release = self._lock.acquire, self._lock.release

        @functools.wraps(function)
        def locked(*args: P.args, **kwargs: P.kwargs) -> T:
            try:  # in Python 3.14, `with` can be interrupted between taking a lock and promising to release it
                acquire()
                return function(*args, **kwargs)
            finally:
                try:  # noqa: SIM105
                    release()
                except RuntimeError:  # it was interrupted while it waited
                    pass

        return locked
