"""Links steps into a function of buffers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from fluvial.backends.allocator import allocate
from fluvial.backends.arena import place_temporaries
from fluvial.backends.llvm.launcher import as_builtin
from fluvial.ir.steps import HostCall, Launch, Operand, Step, Temporary

Executable: TypeAlias = Callable[..., None]


def link(steps: Sequence[Step], buffers: int) -> Executable:
    """A function of `buffers` arguments, which `Operand.buffer` numbers.

    Each is a contiguous NumPy array, or a Python float or int that stands for one float64 or int64. Nothing checks
    their sizes: the caller passes buffers of the layouts that the steps were planned for.
    """
    places, arena_bytes = place_temporaries(steps)
    parts: list[Executable] = []
    for is_native, run in itertools.groupby(steps, lambda step: isinstance(step, Launch)):
        group: list[Any] = list(run)
        if is_native:
            parts.append(as_builtin(group, buffers + bool(places), places))
        else:
            parts += (_on_host(step, places) for step in group)
    if len(parts) == 1 and not places:
        return parts[0]

    def execute(*args: Any) -> None:
        if places:
            args += (allocate(arena_bytes),)
        for part in parts:
            part(*args)

    return execute


def _on_host(step: HostCall, places: Mapping[Temporary, int]) -> Executable:
    def array(operand: Operand, args: Sequence[Any]) -> np.ndarray:
        buffer, dtype, shape, strides, offset = operand
        if 0 in shape:
            return np.empty(shape, dtype._numpy)
        if isinstance(buffer, Temporary):
            offset, buffer = offset + places[buffer], -1
        byte_strides = [stride * dtype.itemsize for stride in strides]
        return np.ndarray(shape, dtype._numpy, np.asarray(args[buffer]), offset, byte_strides)

    def execute(*args: Any) -> None:
        with np.errstate(all="ignore"):
            step.function(*(array(operand, args) for operand in step.operands))

    return execute
