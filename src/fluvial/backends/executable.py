"""Links steps into a function of buffers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fluvial.backends import timeline
from fluvial.backends.allocator import OutOfMemoryError, allocate
from fluvial.backends.arena import place_temporaries
from fluvial.backends.llvm.launcher import as_builtin
from fluvial.backends.timeline import Label
from fluvial.ir.steps import HostCall, Launch, Operand, Step, Temporary

Executable: TypeAlias = Callable[..., None]


def link(steps: Sequence[Step], buffers: int, labels: Sequence[Label] = (Label(),)) -> Executable:
    """A function of `buffers` arguments, which `Operand.buffer` numbers.

    Each is a contiguous NumPy array, or a Python float or int that stands for one float64 or int64. Nothing checks
    their sizes: the caller passes buffers of the layouts that the steps were planned for. `labels` has what a profile
    shows for each step, or one for all.
    """
    places, arena_bytes = place_temporaries(steps)
    parts: list[Executable] = []
    labelled = zip(steps, itertools.cycle(labels))
    for is_native, run in itertools.groupby(labelled, lambda entry: isinstance(entry[0], Launch)):
        group: list[Any] = list(run)
        if is_native:
            parts.append(as_builtin(group, buffers + bool(places), places))
        else:
            parts += (_on_host(step, label, places) for step, label in group)
    if len(parts) == 1 and not places:
        return parts[0]

    def execute(*args: Any) -> None:
        if places:
            args += (allocate(arena_bytes),)
        for part in parts:
            part(*args)

    return execute


def _on_host(step: HostCall, label: Label, places: Mapping[Temporary, int]) -> Executable:
    def array(operand: Operand, args: Sequence[Any]) -> np.ndarray:
        buffer, dtype, shape, strides, offset = operand
        if 0 in shape:
            return np.empty(shape, dtype._numpy)
        if isinstance(buffer, Temporary):
            offset, buffer = offset + places[buffer], -1
        byte_strides = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype._numpy, np.asarray(args[buffer]), offset, byte_strides)

    part = timeline.Part([(step, label)])

    def execute(*args: Any) -> None:
        started = timeline.is_on() and timeline.now()
        try:
            with np.errstate(all="ignore"):
                step.function(*(array(operand, args) for operand in step.operands))
        except MemoryError as cause:
            raise OutOfMemoryError(f"cannot allocate an op's working memory. Use smaller tensors. {cause}") from None
        if started:
            timeline.note_host_step(part, started)

    return execute
