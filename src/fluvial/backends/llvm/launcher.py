"""Turns a list of launches into a Python builtin, which runs them all in one native call.

The launches are encoded as 8-byte words, which one generated function interprets. It reads the data pointers from
its NumPy arguments itself: going through `ctypes` would cost a hundred times as much.
"""

from __future__ import annotations

import ctypes
import functools
import math
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from fluvial.backends import timeline
from fluvial.backends.allocator import OutOfMemoryError
from fluvial.backends.llvm import jit, pool
from fluvial.ir import language as kl
from fluvial.ir.code import Type
from fluvial.ir.dtypes import float64, int64
from fluvial.ir.kernel import CULPRIT, FAILED, FIRST_ARGUMENT, flatten, trace_function
from fluvial.ir.steps import Launch, Operand, Table, Temporary

# The program's header. Its launches follow, then their tables.
_LAUNCHES, _BUFFERS, _MOST_WORDS, _IS_LONG, _POOL, _ARRAY_TYPE, _FLOAT_TYPE, _NONE, _TIMELINE, _PART, _HEADER = range(
    11
)
# A launch's header. A pair (value, base) follows for each argument, which the kernel gets as value + bases[base].
_KERNEL, _TASKS, _SCRATCH, _ARGUMENTS, _LAUNCH_HEADER = range(5)
_ZERO_BASE, _PROGRAM_BASE, _FIRST_BUFFER_BASE = range(3)
# Words of CPython's and NumPy's objects.
_OBJECT_TYPE, _ARRAY_DATA = 1, 2
_METH_FASTCALL = 0x80
# Below this many elements, releasing the GIL costs more than the kernel.
_LONG_WORK = 1 << 14


def _read_buffers(program: kl.Pointer, args: kl.Pointer, count: kl.Value) -> kl.Pointer:
    """The base addresses. A Python number is copied to the stack, and is then a buffer like any other."""
    bases, numbers = kl.local(int64, count + _FIRST_BUFFER_BASE), kl.local(int64, count)
    bases[_ZERO_BASE], bases[_PROGRAM_BASE] = 0, program.address()
    for index in kl.loop(count):
        arg = kl.Pointer.at(args[index], int64)
        base = bases + (index + _FIRST_BUFFER_BASE)
        with kl.when(arg[_OBJECT_TYPE] == program[_ARRAY_TYPE]):
            base.store(arg[_ARRAY_DATA])
        with kl.otherwise():
            base.store((numbers + index).address())
            with kl.when(arg[_OBJECT_TYPE] == program[_FLOAT_TYPE]):
                numbers[index] = kl.call("PyFloat_AsDouble", arg, returns=float64).bitcast(int64)
            with kl.otherwise():
                numbers[index] = kl.call("PyLong_AsLongLong", arg)
                with kl.when(kl.call("PyErr_Occurred") != 0):
                    kl.leave(kl.constant(0, int64))
    return bases


def _run_program(owner: kl.Pointer, args: kl.Pointer, count: kl.Value) -> None:
    """The builtin's C function. `owner` is the tuple (program, function that raises)."""
    program = kl.Pointer.at(kl.Pointer.at(kl.call("PyTuple_GetItem", owner, 0), int64)[_ARRAY_DATA], int64)
    with kl.when(count != program[_BUFFERS]):
        kl.call("PyErr_BadArgument")
        kl.leave(kl.constant(0, int64))
    bases = _read_buffers(program, args, count)
    words = kl.local(int64, program[_MOST_WORDS] + FIRST_ARGUMENT)
    words[FAILED] = 0

    thread = kl.Variable(0)
    with kl.when(program[_IS_LONG] != 0):
        thread.value = kl.call("PyEval_SaveThread")
    done, cursor = kl.Variable(0), kl.Variable(_HEADER)
    with kl.repeat(lambda: (done.value < program[_LAUNCHES]) & (words[FAILED] == 0)):
        launch = program + cursor.value
        for index in kl.loop(launch[_ARGUMENTS]):
            pair = launch + (_LAUNCH_HEADER + 2 * index)
            words[FIRST_ARGUMENT + index] = pair[0] + bases[pair[1]]
        threads = kl.Pointer.at(program[_POOL], int64)
        with timeline.timing(kl.Pointer.at(program[_TIMELINE], int64), program[_PART], done.value):
            pool.run_tasks(threads, launch[_KERNEL], words, launch[_TASKS], launch[_SCRATCH])
        cursor.value += _LAUNCH_HEADER + 2 * launch[_ARGUMENTS]
        done.value += 1
    with kl.when(thread.value != 0):
        kl.call("PyEval_RestoreThread", thread.value)

    with kl.when(words[FAILED] != 0):
        report = kl.call("PyTuple_New", 3)
        for place, number in enumerate((done.value - 1, words[FAILED], words[CULPRIT])):
            kl.call("PyTuple_SetItem", report, place, kl.call("PyLong_FromLongLong", number))
        raised = kl.call("PyObject_CallObject", kl.call("PyTuple_GetItem", owner, 1), report)
        kl.call("Py_DecRef", report)
        kl.leave(raised)
    kl.call("Py_IncRef", program[_NONE])
    kl.leave(program[_NONE])


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _builtin_maker() -> Callable[[tuple[Any, ...]], Callable[..., None]]:
    probe = np.empty(1)
    fields = (ctypes.c_int64 * 3).from_address(id(probe))
    if (fields[_OBJECT_TYPE], fields[_ARRAY_DATA]) != (id(np.ndarray), probe.ctypes.data):
        raise RuntimeError("fluvial does not know this interpreter's object layout. Use a standard build of CPython.")
    pointer = Type(int64, is_pointer=True)
    address = jit.load(trace_function(_run_program, [pointer, pointer, Type(int64)], returns=Type(int64)))
    definition = _MethodDef(b"launch", address, _METH_FASTCALL, None)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # builtins point at it without owning it
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_builtin = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda owner: new_builtin(ctypes.addressof(definition), owner, None)


def _raise(part: Any, launch: int, reason: int, culprit: int) -> NoReturn:
    if reason == pool.OUT_OF_MEMORY:
        raise OutOfMemoryError(f"a kernel cannot get {culprit} bytes of scratch memory. Use smaller tensors.")
    raise part.steps[launch][0].error(culprit)


def as_builtin(
    launches: Sequence[tuple[Launch, timeline.Label]], buffers: int, places: Mapping[Temporary, int]
) -> Callable[..., None]:
    """A function of `buffers` arguments. Temporaries lie at their `places` in the last of them."""
    words = [0, buffers, 0, 0, pool.state_address(), id(np.ndarray), id(float), id(None)]
    part = timeline.Part([(launch, label) for launch, label in launches if launch.tasks])
    words += timeline.state.ctypes.data, part.number
    tables: list[tuple[int, Table]] = []
    for launch, _ in launches:
        kernel = jit.kernel_address(launch)
        if not launch.tasks:
            continue
        if launch.tasks > pool.MAX_TASKS:
            raise RuntimeError(f"a kernel cannot run {launch.tasks} tasks. Use smaller tensors.")
        args = flatten(launch.args)
        words += kernel, launch.tasks, launch.scratch, len(args)
        for arg in args:
            if isinstance(arg, Operand):
                words[_IS_LONG] |= math.prod(arg.shape) >= _LONG_WORK
                if isinstance(arg.buffer, Temporary):
                    words += places[arg.buffer] + arg.offset, _FIRST_BUFFER_BASE + buffers - 1
                else:
                    words += arg.offset, _FIRST_BUFFER_BASE + arg.buffer
            elif isinstance(arg, Table):
                tables.append((len(words), arg))
                words += 0, _PROGRAM_BASE
            elif isinstance(arg, float):
                words += struct.unpack("q", struct.pack("d", arg))[0], _ZERO_BASE
            else:
                words += operator.index(arg), _ZERO_BASE  # type: ignore[arg-type]
        words[_LAUNCHES] += 1
        words[_MOST_WORDS] = max(words[_MOST_WORDS], len(args))

    end = len(words)
    for word, table in tables:
        words[word] = 8 * end
        end += len(table.values)
    program = np.concatenate([np.asarray(piece, np.int64) for piece in (words, *(table.values for _, table in tables))])
    return _builtin_maker()((program, functools.partial(_raise, part)))
