"""Runs each launch with every buffer, table and scratch block between guard pages, so that a stray access is a crash.

A block can touch only one of its guards, so each launch runs twice: against the lower ones, and against the upper.
"""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np

from fluvial.backends import executable
from fluvial.backends.llvm import jit
from fluvial.core.caches import forget_plans
from fluvial.ir.kernel import CULPRIT, FAILED, FIRST_ARGUMENT, flatten
from fluvial.ir.steps import Operand, Table, Temporary

_libc = ctypes.CDLL(None)
_NO_ACCESS, _CACHE_LINE = 0, 64
_Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p)


def _rounded_up(nbytes, unit):
    return -(-nbytes // unit) * unit


def guarded_bytes(nbytes, at_upper_guard=True):
    usable = _rounded_up(nbytes, mmap.PAGESIZE)
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, mmap.PAGESIZE + usable):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, _NO_ACCESS) == 0
    return np.ndarray(nbytes, np.uint8, memory, mmap.PAGESIZE + (usable - nbytes if at_upper_guard else 0))


def _run(launch, memory_of, at_upper_guard):
    """Returns the launch's words, and the guarded copy of each buffer."""

    def guarded(content):
        copy = guarded_bytes(len(content), at_upper_guard)
        copy[:] = content
        return copy

    args, copies, tables = flatten(launch.args), {}, []
    words = np.zeros(FIRST_ARGUMENT + len(args), np.int64)
    for place, arg in enumerate(args, FIRST_ARGUMENT):
        if isinstance(arg, Operand):
            if arg.buffer not in copies:
                copies[arg.buffer] = guarded(memory_of(arg.buffer))
            words[place] = copies[arg.buffer].ctypes.data + arg.offset
        elif isinstance(arg, Table):
            tables.append(guarded(np.ascontiguousarray(arg.values, np.int64).view(np.uint8)))
            words[place] = tables[-1].ctypes.data
        else:
            words[place] = np.float64(arg).view(np.int64) if isinstance(arg, float) else arg
    scratch = guarded(np.full(_rounded_up(launch.scratch, _CACHE_LINE), 0xFF, np.uint8))
    kernel = _Kernel(jit.kernel_address(launch))
    for task in range(launch.tasks):
        kernel(words.ctypes.data, task, scratch.ctypes.data)
    return words, copies


def _as_guarded_function(launches, buffers, places):
    def execute(*args):
        def memory_of(buffer):
            if isinstance(buffer, Temporary):
                return args[-1][places[buffer] :][: _rounded_up(buffer.nbytes, _CACHE_LINE)]
            return np.asarray(args[buffer], np.int64 if type(args[buffer]) is bool else None).reshape(-1).view(np.uint8)

        assert len(args) == buffers
        for launch in (launch for launch, _ in launches if launch.tasks):
            _run(launch, memory_of, at_upper_guard=False)
            words, copies = _run(launch, memory_of, at_upper_guard=True)
            # Two buffers may be the same memory, so only what the kernel changed goes back.
            for buffer, changed in [(buffer, copy != memory_of(buffer)) for buffer, copy in copies.items()]:
                if changed.any():
                    np.copyto(memory_of(buffer), copies[buffer], where=changed)
            if words[FAILED]:
                raise launch.error(int(words[CULPRIT]))

    for launch, _ in launches:
        jit.kernel_address(launch)
    return execute


@contextlib.contextmanager
def guard_pages():
    forget_plans()
    try:
        with mock.patch.object(executable, "as_builtin", _as_guarded_function):
            yield
    finally:
        forget_plans()
