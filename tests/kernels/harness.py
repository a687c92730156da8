"""Runs planned steps on NumPy arrays, each of which ends at a guard page, so that a stray access is a crash."""

import ctypes
import mmap

import numpy as np

from fluvial.backends.executable import link
from fluvial.ir import dtypes
from fluvial.ir.steps import Operand, span

_libc = ctypes.CDLL(None)
_NO_ACCESS = 0


def guarded(array):
    """A copy of `array` with its strides, and the bytes that it spans."""
    nbytes = span(array.shape, [stride // array.itemsize for stride in array.strides]) * array.itemsize
    usable = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, usable + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, mmap.PAGESIZE + usable):
        assert _libc.mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, _NO_ACCESS) == 0
    buffer = memory[mmap.PAGESIZE + usable - nbytes : mmap.PAGESIZE + usable]
    copy = np.ndarray(array.shape, array.dtype, buffer, 0, array.strides if array.size else None)
    copy[...] = array
    return copy, buffer


def operand(number, array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return Operand(number, dtypes.of_numpy(array.dtype), array.shape, strides)


def run(plan, *arrays):
    """Call `plan` with an operand for each array, run its steps, and return the arrays as they then are."""
    copies, buffers = zip(*map(guarded, arrays))
    link(plan(*(operand(number, copy) for number, copy in enumerate(copies))), len(arrays))(*buffers)
    return [np.array(copy) for copy in copies]
