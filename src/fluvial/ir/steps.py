"""Work for a backend, described by layout alone, so that it is planned once and run on many buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from fluvial.ir.dtypes import dtype as DType


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return tuple(reversed(strides))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The number of elements from a strided array's first to its last."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


@dataclass(eq=False, slots=True)
class Temporary:
    """Uninitialised memory that lives from the first step that names it to the last."""

    nbytes: int
    on_gpu: bool = False


class Operand(NamedTuple):
    """A strided array within a buffer: the caller's argument of that number, or a temporary."""

    buffer: int | Temporary
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements, never negative
    offset: int = 0  # in bytes

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    def view(self, shape: Sequence[int], strides: Sequence[int], skip: int = 0) -> Operand:
        """Another array in the same buffer, `skip` elements further on."""
        return Operand(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + skip * self.dtype.itemsize)

    def permute(self, order: Sequence[int]) -> Operand:
        return self.view([self.shape[dim] for dim in order], [self.strides[dim] for dim in order])

    def expand(self, shape: Sequence[int]) -> Operand:
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return self.view(shape, [0] * (len(shape) - len(strides)) + strides)


def temporary(dtype: DType, shape: Sequence[int]) -> Operand:
    return Operand(Temporary(math.prod(shape) * dtype.itemsize), dtype, tuple(shape), contiguous_strides(shape))


class Table(NamedTuple):
    """Integers fixed at planning time, which a kernel reads through an int64 pointer."""

    values: Any  # a flat sequence, or an array


Argument: TypeAlias = "Operand | Table | int | float | list[Argument]"


class Launch(NamedTuple):
    """Run a kernel once per task, on any threads and in any order. Made by `Kernel.launch`."""

    kernel: Callable[..., None]
    args: tuple[Argument, ...]
    constants: tuple[tuple[str, Any], ...]
    tasks: int
    scratch: int
    error: Callable[[int], Exception] | None


class GridLaunch(Launch):
    """A launch on the GPU, with a block of threads for each task. Made by `GridKernel.launch`."""

    __slots__ = ()


class HostCall(NamedTuple):
    """Call a Python function with each operand as a NumPy array. It writes its results into some of them."""

    function: Callable[..., None]
    operands: tuple[Operand, ...]
    # Its form for the GPU. That takes CuPy and then CuPy's arrays, and returns whether it has done the work.
    on_gpu: Callable[..., bool] | None = None


class LibraryCall(NamedTuple):
    """Call a function that queues work on the GPU. It takes a stream, and then each operand's address."""

    function: Callable[..., None]
    operands: tuple[Operand, ...]


class Transfer(NamedTuple):
    """Copy the second operand to the first, between the host and the GPU. They are dense, with equal strides."""

    operands: tuple[Operand, Operand]
    waits: bool


Step: TypeAlias = Launch | HostCall | LibraryCall | Transfer


def choose(condition: bool, if_true: list[Step], if_false: list[Step]) -> list[Step]:
    """The other's launches follow with no tasks, so that no later shape needs new code."""
    chosen, other = (if_true, if_false) if condition else (if_false, if_true)
    return chosen + [step._replace(tasks=0) for step in other if isinstance(step, Launch)]
