"""The kernel language on a GPU. A task is a block of `THREADS` threads, and every value is a scalar."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence

from fluvial.ir import dtypes
from fluvial.ir.code import Type, compute, perform, tracer
from fluvial.ir.control import when
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.kernel import task
from fluvial.ir.memory import Pointer
from fluvial.ir.steps import Argument, GridLaunch, Operand, Temporary, contiguous_strides
from fluvial.ir.values import Value, as_index

THREADS, WARP = 256, 32
# The first words of a launch: where to report a failed `check`, and the number that stands for the launch there.
STATUS, NUMBER = range(2)


class GridKernel:
    """As `Kernel`. It needs no scratch memory, and reports faults with `check`."""

    def __init__(self, definition: Callable[..., None]) -> None:
        self.definition = definition

    def launch(
        self, *args: Argument, threads: int, error: Callable[[int], Exception] | None = None, **constants: Hashable
    ) -> GridLaunch:
        """`threads` is rounded up to whole blocks."""
        return GridLaunch(self.definition, args, tuple(constants.items()), -(-threads // THREADS), 0, error)


def kernel(definition: Callable[..., None]) -> GridKernel:
    return GridKernel(definition)


def temporary(dtype: DType, shape: Sequence[int], strides: Sequence[int] | None = None) -> Operand:
    """Dense, in the GPU's memory."""
    memory = Temporary(math.prod(shape) * dtype.itemsize, on_gpu=True)
    return Operand(memory, dtype, tuple(shape), contiguous_strides(shape) if strides is None else tuple(strides))


def thread() -> Value:
    """The thread's number in its block."""
    return Value(compute("thread", Type(dtypes.int64)))


def global_thread() -> Value:
    return task() * THREADS + thread()


def barrier() -> None:
    """Every thread of the block has to come to it."""
    perform("barrier")


def shared(dtype: DType, count: int) -> Pointer:
    """Uninitialised memory of the block's."""
    return Pointer(compute("shared", Type(dtype, is_pointer=True), detail=count))


def from_lane(value: Value, lane: Value) -> Value:
    """`value` as the thread `lane % WARP` of this warp has it. Every thread of the block has to come to it."""
    return Value(compute("from_lane", value.register.type, value.register, lane.to(dtypes.int32).register))


def atomic_max(place: Pointer, value: Value) -> None:
    perform("atomic_max", place.register, value.register)


def check(condition: Value, culprit: Value) -> None:
    """Unless `condition` holds, the next wait for the GPU raises the launch's `error(culprit)`. The kernel goes on."""
    words = Pointer(tracer().function.params[0])
    status = Pointer.at(words[STATUS], dtypes.int64)
    with when(~condition), when(status.compare_and_swap(0, words[NUMBER])):
        status[1] = as_index(culprit)
