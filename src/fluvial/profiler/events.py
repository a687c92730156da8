"""What a profile holds, and its tables."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

_SORT_KEYS = "count", "cpu_time", "cpu_time_total", "self_cpu_time_total"


@dataclasses.dataclass
class Event:
    """One kernel, or with no `kernel`, one `record_function`. Times are in microseconds."""

    name: str
    kernel: str
    input_shapes: list[list[int]]
    thread: int
    start: float
    cpu_time_total: float
    self_cpu_time_total: float  # without the events inside it


@dataclasses.dataclass
class Average:
    """All the events of one name and kernel."""

    key: str
    kernel: str
    input_shapes: list[list[int]]
    count: int = 0
    cpu_time_total: float = 0
    self_cpu_time_total: float = 0

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / self.count


def take_out_nested_time(events: Iterable[Event]) -> None:
    """`events` are in order of start, with the outer ones first."""
    around: dict[int, list[Event]] = {}
    for event in events:
        stack = around.setdefault(event.thread, [])
        while stack and stack[-1].start + stack[-1].cpu_time_total <= event.start:
            stack.pop()
        if stack:
            stack[-1].self_cpu_time_total -= event.cpu_time_total
        stack.append(event)


def duration(microseconds: float) -> str:
    unit, size = next((unit, size) for unit, size in [("s", 1e6), ("ms", 1e3), ("us", 0)] if microseconds >= size)
    return f"{microseconds / (size or 1):.3f}{unit}"


class Averages(list[Average]):
    def __init__(self, events: Iterable[Event], by_shape: bool, elapsed: float) -> None:
        groups: dict[Any, Average] = {}
        for event in events:
            shapes = event.input_shapes if by_shape else []
            average = groups.setdefault(
                (event.name, event.kernel, str(shapes)), Average(event.name, event.kernel, shapes)
            )
            average.count += 1
            average.cpu_time_total += event.cpu_time_total
            average.self_cpu_time_total += event.self_cpu_time_total
        super().__init__(groups.values())
        self._by_shape, self._elapsed = by_shape, elapsed

    def table(
        self, sort_by: str | None = "self_cpu_time_total", row_limit: int = 100, max_name_column_width: int = 55
    ) -> str:
        """The largest first. A negative `row_limit` shows every row."""
        if sort_by is not None and sort_by not in _SORT_KEYS:
            raise ValueError(f"table: sort_by must be one of {list(_SORT_KEYS)}, but got {sort_by!r}.")
        shown = sorted(self, key=lambda average: -getattr(average, sort_by)) if sort_by else list(self)
        rows = [["Name", "Kernel", "Self %", "Self", "Total", "Each", "Calls", *["Input shapes"] * self._by_shape]]
        for average in shown if row_limit < 0 else shown[:row_limit]:
            name = average.key
            name = name if len(name) <= max_name_column_width else f"{name[: max_name_column_width - 3]}..."
            times = average.self_cpu_time_total, average.cpu_time_total, average.cpu_time
            share, shapes = f"{max(times[0], 0) / self._elapsed:.1%}", [str(average.input_shapes)] * self._by_shape
            rows.append(
                [name, average.kernel, share, *(duration(max(t, 0)) for t in times), str(average.count), *shapes]
            )
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = [
            "  ".join(
                cell.rjust(width) if 2 <= place <= 6 else cell.ljust(width)
                for place, (cell, width) in enumerate(zip(row, widths))
            ).rstrip()
            for row in rows
        ]
        in_kernels = sum(average.cpu_time_total for average in self if average.kernel)
        return "\n".join([*lines, f"Kernels took {duration(in_kernels)} of {duration(self._elapsed)}."])

    __str__ = table
