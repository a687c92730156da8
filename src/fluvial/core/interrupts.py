"""Keeps Ctrl-C out of work that cannot be left half done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps these in conversions that take ten times as long
from typing import Any


class held_interrupt:
    """Ctrl-C takes effect when the block ends. A second one takes effect at once."""

    __slots__ = ("handler", "pending")

    def __enter__(self) -> None:
        self.handler: Any = _signal.getsignal(_signal.SIGINT)
        self.pending: tuple[Any, ...] | None = None
        try:
            if callable(self.handler):
                _signal.signal(_signal.SIGINT, self._hold)
        except ValueError:  # only the main thread gets signals
            self.handler = None

    def _hold(self, *signal: Any) -> None:
        self.pending = signal
        _signal.signal(_signal.SIGINT, self.handler)

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if callable(self.handler):
            _signal.signal(_signal.SIGINT, self.handler)
            if self.pending is not None and kind is not KeyboardInterrupt:
                self.handler(*self.pending)
