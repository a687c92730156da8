"""Loops, branches and calls of the kernel language.

Python's own `for` and `if` run while the kernel is traced, so they unroll and specialise. A value made inside a block
is visible only there: carry it out in a `Variable`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from fluvial.ir import dtypes
from fluvial.ir.code import Type, compute, perform, tracer
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.memory import Pointer, Variable
from fluvial.ir.values import Value, as_index


@contextlib.contextmanager
def repeat(condition: Callable[[], Value]) -> Iterator[None]:
    """`with repeat(lambda: ...):` is a while loop."""
    instruction = perform("while")
    with tracer().inside(instruction):
        instruction.args = (condition().register,)
    with tracer().inside(instruction):
        yield


def loop(start: Value | int, stop: Value | int | None = None, step: Value | int = 1) -> Iterator[Value]:
    """`for i in loop(...)` is `range` at run time, with a positive step. Its Python body runs once."""
    if stop is None:
        start, stop = 0, start
    counter = Variable(as_index(start))
    with repeat(lambda: counter.value < as_index(stop)):
        index = counter.value
        yield index
        counter.value = Value(compute("advance", index.register.type, index.register, as_index(step).register))


@contextlib.contextmanager
def when(condition: Value) -> Iterator[None]:
    if condition.dtype is not dtypes.bool or condition.lanes != 1:
        raise TypeError(f"`when` needs one bool, not {condition.lanes} of {condition.dtype}")
    with tracer().inside(perform("if", condition.register)):
        yield


@contextlib.contextmanager
def otherwise() -> Iterator[None]:
    """The else branch of the `when` just before it."""
    branch = tracer().block[-1]
    if branch.op != "if" or len(branch.blocks) != 1:
        raise SyntaxError("`otherwise` must directly follow a `when` block")
    with tracer().inside(branch):
        yield


def leave(result: Value | None = None) -> None:
    """Return from the function."""
    perform("return", *([] if result is None else [result.register]))


def call(function: str | Value, *args: Value | Pointer | int, returns: DType = dtypes.int64) -> Value:
    """Call a C function of this process, by name or by address. Pointers come back as int64 addresses."""
    registers = [(as_index(arg) if isinstance(arg, int) else arg).register for arg in args]
    if isinstance(function, str):
        return Value(compute("call", Type(returns), *registers, detail=function))
    return Value(compute("call", Type(returns), Pointer.at(function, dtypes.uint8).register, *registers))


def pause() -> None:
    """Tell the processor that this is a spin loop."""
    perform("pause")
