"""Taking a profile."""

from __future__ import annotations

import contextlib
import enum
import itertools
import json
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Literal, Self

from fluvial.backends import timeline
from fluvial.backends.llvm import jit
from fluvial.backends.llvm.processor import host
from fluvial.ir.kernel import trace_kernel
from fluvial.ir.steps import Launch, Step
from fluvial.profiler.events import Averages, Event, duration, take_out_nested_time
from fluvial.serialization.drafts import writing

_lock = threading.Lock()
_marked: list[tuple[str, int, int, int]] = []  # the name, thread, start and end of each `record_function`


class ProfilerActivity(enum.Enum):
    """What a profile can watch."""

    CPU = enum.auto()
    CUDA = enum.auto()


@contextlib.contextmanager
def record_function(name: str) -> Iterator[None]:
    """Give a stretch of the program a row of its own. A compiled function's kernels run at its end, so go around it."""
    start = timeline.now()
    try:
        yield
    finally:
        if timeline.is_on():
            _marked.append((name, threading.get_ident(), start, timeline.now()))


def _kernel_name(step: Step) -> str:
    function = step.kernel if isinstance(step, Launch) else getattr(step[0], "func", step[0])
    module = getattr(function, "__module__", "").removeprefix("fluvial.").removeprefix("kernels.")
    return f"{module.removeprefix('backends.')}.{getattr(function, '__name__', 'host').lstrip('_')}"


def _op_names(label: timeline.Label) -> str:
    runs = ((name, len(list(run))) for name, run in itertools.groupby(label.ops))
    return "+".join(name if count == 1 else f"{name}×{count}" for name, count in runs)


class profile:
    """Times every kernel that runs inside it, in any thread. A fused kernel is named after all its ops.

    >>> x = flow.ones(4, 4)
    >>> with profile() as prof:
    ...     _ = flow.compile(lambda: (x @ x).exp().sum())()
    >>> [average.key for average in prof.key_averages()]
    ['MatMul', 'Exp+Sum']
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        record_shapes: bool = False,  # they cost nothing, and so are always there
    ) -> None:
        if ProfilerActivity.CUDA in list(activities or ()):
            warnings.warn("profile: only the CPU is watched. For CUDA's kernels, use Nsight Systems.", stacklevel=2)
        self._spans: list[timeline.Span] = []
        self._events: list[Event] | None = None
        self._start: int | None = None

    def start(self) -> None:
        """Begin to record, as entering a `with` block does."""
        if not _lock.acquire(blocking=False):
            raise RuntimeError("profile: another profile is being taken. Stop that one first.")
        _marked.clear()
        timeline.start()
        self._start, self._events = timeline.now(), None

    def stop(self) -> None:
        """End the recording, as leaving the `with` block does."""
        if self._start is None:
            raise RuntimeError("profile: it is not running. Call `start` first.")
        first, self._start, last = self._start, None, timeline.now()
        self._spans, dropped = timeline.stop()

        def event(name: str, kernel: str, shapes: Iterable[Iterable[int]], thread: int, start: int, end: int) -> Event:
            length = (end - start) / 1e3
            return Event(name, kernel, list(map(list, shapes)), thread, (start - first) / 1e3, length, length)

        events = [event(name, "", (), *times) for name, *times in _marked]
        _lock.release()
        events += (
            event(_op_names(label), _kernel_name(step), label.shapes, *rest) for step, label, *rest in self._spans
        )
        events.sort(key=lambda each: (each.start, -each.cpu_time_total))
        take_out_nested_time(events)
        self._events, self._elapsed = events, max(last - first, 1) / 1e3
        if dropped:
            warnings.warn(f"profile: the last {dropped} kernels are left out. Profile fewer steps.", stacklevel=2)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def events(self) -> list[Event]:
        """Each kernel and each `record_function`, in order of start."""
        if self._events is None:
            raise RuntimeError("profile: it has no results yet. Read them after the `with` block.")
        return self._events

    def key_averages(self, group_by_input_shape: bool = False) -> Averages:
        """The events, added up by op and kernel. `print` shows them as a table."""
        return Averages(self.events(), group_by_input_shape, self._elapsed)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a file that Perfetto and chrome://tracing open."""
        entries = [
            {"ph": "X", "name": event.name, "cat": event.kernel or "user", "pid": os.getpid(), "tid": event.thread}
            | {"ts": event.start, "dur": event.cpu_time_total, "args": {"Input Dims": event.input_shapes}}
            for event in self.events()
        ]
        with writing(path) as file:
            file.write(json.dumps({"traceEvents": entries}).encode())

    def listing(self, code: Literal["llvm", "assembly"] | None = None) -> str:
        """The kernels in the order in which they ran, with the ops fused into each. `code` adds what was generated."""
        if code not in ("llvm", "assembly", None):
            raise ValueError(f"listing: code must be 'llvm', 'assembly' or None, but got {code!r}.")
        lines, shown = [], set()
        for event, (step, *_) in zip((event for event in self.events() if event.kernel), self._spans):
            lines.append(f"{event.name} {event.input_shapes}: {event.kernel}, {duration(event.cpu_time_total)}")
            if code and isinstance(step, Launch) and (address := jit.kernel_address(step)) not in shown:
                shown.add(address)
                text = (jit.assembly if code == "assembly" else jit.optimized_text)(trace_kernel(step), host())
                lines += (f"    {line}" for line in text.splitlines())
        return "\n".join(lines)
