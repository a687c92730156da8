"""Runs planned steps on NumPy arrays, each of which ends at a guard page, so that a stray access is a crash."""

import numpy as np

from fluvial.backends.executable import link
from fluvial.ir import dtypes
from fluvial.ir.steps import Operand, span
from tests.kernels.guard_pages import guarded_bytes


def guarded(array):
    """A copy of `array` with its strides, and the bytes that it spans."""
    buffer = guarded_bytes(span(array.shape, [stride // array.itemsize for stride in array.strides]) * array.itemsize)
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
