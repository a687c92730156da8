"""Kernels: Python functions that are traced into instructions, once for each set of dtypes and constants."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from fluvial.ir import dtypes
from fluvial.ir.code import Function, Type, tracer, tracing
from fluvial.ir.control import leave, when
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.memory import Pointer
from fluvial.ir.steps import Argument, Launch, Operand, Table
from fluvial.ir.values import Value, as_index

# A kernel's first parameter points at 8-byte words: these two, then its arguments.
FAILED, CULPRIT, FIRST_ARGUMENT = range(3)


class Kernel:
    """Positional parameters arrive at run time; keyword-only ones are constants, and each value makes new code.

    An `Operand` arrives as a `Pointer` to its first element, a `Table` as an int64 `Pointer`, an int as an int64
    `Value`, a float as a float64 `Value`, and a list as a list of those.
    """

    def __init__(self, definition: Callable[..., None]) -> None:
        self.definition = definition

    def launch(
        self,
        *args: Argument,
        tasks: int = 1,
        scratch: int = 0,
        error: Callable[[int], Exception] | None = None,
        **constants: Hashable,
    ) -> Launch:
        """Describe a run. `scratch` is the bytes that each task needs, and `error` explains a failed `require`.

        A launch of no tasks is compiled and skipped. An op lists its unused size variants that way, so that a new
        shape never needs new code.
        """
        return Launch(self.definition, args, tuple(constants.items()), tasks, scratch, error)


def kernel(definition: Callable[..., None]) -> Kernel:
    return Kernel(definition)


def task() -> Value:
    """The number of the running task."""
    return Value(tracer().function.params[1])


def scratch(dtype: DType) -> Pointer:
    """The running task's own uninitialised memory, aligned to a cache line."""
    return Pointer(tracer().function.params[2]).cast(dtype)


def require(condition: Value, culprit: Value | int = 0) -> None:
    """Unless `condition` holds, end this task, run no later launch, and raise the launch's `error(culprit)`."""
    words = Pointer(tracer().function.params[0])
    with when(~condition):
        (words + CULPRIT).atomic_store(as_index(culprit))
        (words + FAILED).atomic_store(1)
        leave()


def argument_types(args: Sequence[Argument]) -> tuple[Any, ...]:
    """What the generated code depends on, of a launch's arguments."""
    return tuple(
        arg.dtype if type(arg) is Operand else argument_types(arg) if type(arg) is list else type(arg) for arg in args
    )


def trace_kernel(launch: Launch) -> Function:
    def read(args: Sequence[Argument], words: Iterator[Value]) -> list[Any]:
        return [read(arg, words) if isinstance(arg, list) else _decode(arg, next(words)) for arg in args]

    def entry(words: Pointer, _task: Value, _scratch: Pointer) -> None:
        numbers = range(FIRST_ARGUMENT, FIRST_ARGUMENT + len(flatten(launch.args)))
        launch.kernel(*read(launch.args, (words[number] for number in numbers)), **dict(launch.constants))

    pointer = Type(dtypes.int64, is_pointer=True)
    return trace_function(entry, [pointer, Type(dtypes.int64), pointer], name=launch.kernel.__name__)


def trace_function(
    definition: Callable[..., None], params: Sequence[Type], returns: Type | None = None, name: str = ""
) -> Function:
    """Trace a function with a C signature of its own."""
    function = Function(name or definition.__name__, returns=returns)
    with tracing(function) as active:
        function.params = [active.register(type) for type in params]
        definition(*(Pointer(param) if param.type.is_pointer else Value(param) for param in function.params))
    return function


def flatten(args: Sequence[Argument]) -> list[Argument]:
    return [leaf for arg in args for leaf in (flatten(arg) if type(arg) is list else (arg,))]


def _decode(arg: Argument, word: Value) -> Pointer | Value:
    if isinstance(arg, Operand):
        return Pointer.at(word, arg.dtype)
    if isinstance(arg, Table):
        return Pointer.at(word, dtypes.int64)
    return word.bitcast(dtypes.float64) if isinstance(arg, float) else word
