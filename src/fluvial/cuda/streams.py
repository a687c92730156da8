"""Streams, which order the GPU's work, and events, which mark places in them.

A compiled function runs what it has recorded before any of these acts, and a static one cannot hold them.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any

from fluvial.backends.cuda import failures, runtime
from fluvial.core.device import claim_gpu, usable
from fluvial.cuda.devices import Named
from fluvial.distributed.explicit.effects import run_pending

__all__ = ["Event", "Stream", "StreamContext", "current_stream", "default_stream", "set_stream", "stream"]

_thread = threading.local()


def _cuda(device: Named = None) -> Any:
    claim_gpu(device)
    run_pending()
    runtime.current_stream()
    return runtime.cupy().cuda


class Stream:
    """A queue of work on the GPU. In a `with` block, it is the current one."""

    def __init__(self, device: Named = None, priority: int = 0) -> None:
        self._native = _cuda(device).Stream(non_blocking=True, **({"priority": priority} if priority else {}))

    @classmethod
    def _of(cls, native: Any) -> Stream:
        stream = object.__new__(cls)
        stream._native = native
        return stream

    @property
    def device(self) -> Any:
        """This process's GPU."""
        return usable("cuda")

    @property
    def cuda_stream(self) -> int:
        """The driver's handle."""
        return int(self._native.ptr)

    def synchronize(self) -> None:
        """Wait for all its work."""
        run_pending()
        self._native.synchronize()
        failures.raise_any()

    def query(self) -> bool:
        """Whether all its work is done."""
        run_pending()
        return bool(self._native.done)

    def record_event(self, event: Event | None = None) -> Event:
        """Record `event`, or a new one, on this stream, and return it."""
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """Make its later work wait for `event`."""
        run_pending()
        if event._native is not None:
            self._native.wait_event(event._native)

    def wait_stream(self, stream: Stream) -> None:
        """Make its later work wait for what `stream` holds now."""
        self.wait_event(stream.record_event())

    def __enter__(self) -> Stream:
        vars(_thread).setdefault("outer", []).append(current_stream())
        set_stream(self)
        return self

    def __exit__(self, *exception: object) -> None:
        set_stream(_thread.outer.pop())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.cuda_stream == other.cuda_stream

    def __hash__(self) -> int:
        return self.cuda_stream

    def __repr__(self) -> str:
        return f"<fluvial.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    """A place in a stream, to wait for or to time.

    >>> Event().query()
    True
    """

    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        if interprocess:
            raise NotImplementedError("Event: an event cannot be shared with another process. Use `distributed`.")
        self._options = {"block": blocking, "disable_timing": not enable_timing}
        self._native: Any = None  # until it is recorded

    def record(self, stream: Stream | None = None) -> None:
        """Mark the point that the work queued on `stream`, or else on the current one, has reached."""
        cuda = _cuda()
        self._native = self._native or cuda.Event(**self._options)
        self._native.record((stream or current_stream())._native)

    def wait(self, stream: Stream | None = None) -> None:
        """Make that stream's later work wait for this event."""
        (stream or current_stream()).wait_event(self)

    def query(self) -> bool:
        """Whether its stream has come this far."""
        return self._native is None or bool(self._native.done)

    def synchronize(self) -> None:
        """Wait until the work before the mark is done."""
        if self._native is not None:
            self._native.synchronize()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to that one."""
        if any(event._native is None or event._options["disable_timing"] for event in (self, end_event)):
            raise ValueError("elapsed_time: both events must have `enable_timing=True`, and have been recorded.")
        if not (self.query() and end_event.query()):
            raise RuntimeError("elapsed_time: the GPU has not come to both events yet. Call `synchronize` first.")
        return float(runtime.cupy().cuda.get_elapsed_time(self._native, end_event._native))


def current_stream(device: Named = None) -> Stream:
    """The stream on which this thread's ops are queued."""
    return Stream._of(_cuda(device).get_current_stream())


def default_stream(device: Named = None) -> Stream:
    """The stream with which each thread starts."""
    return Stream._of(_cuda(device).Stream.null)


def set_stream(stream: Stream | None) -> None:
    """Queue this thread's ops on `stream` from now on."""
    if stream is not None:
        _cuda()
        stream._native.use()


def stream(stream: Stream | None) -> contextlib.AbstractContextManager[Any]:
    """`set_stream`, for a `with` block."""
    return contextlib.nullcontext() if stream is None else stream


class StreamContext(contextlib.ExitStack):
    """`stream`, as a class."""

    def __init__(self, stream: Stream | None) -> None:
        super().__init__()
        self.stream = stream

    def __enter__(self) -> StreamContext:
        self.enter_context(stream(self.stream))
        return self
