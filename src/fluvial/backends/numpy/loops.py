"""Loop nests in NumPy, one whole array for each term."""

from __future__ import annotations

from typing import Any

import numpy as np

from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.nest import Apply, Convert, Load, LoopNest, Position, Reduce, Reducer, Require, Store
from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.kernels.loops.body import analyse


def loops(nest: LoopNest) -> list[Step]:
    if any(size == 0 and not is_reduced for size, is_reduced in zip(nest.shape, nest.reduced)):
        return []

    def run(*arrays: np.ndarray) -> None:
        values: list[Any] = []
        for term in nest.body:
            match term:
                case Load(operand):
                    values.append(arrays[operand])
                case Position(weights):
                    indices = np.indices(nest.shape, np.int64, sparse=True)
                    steps = [index * weight for index, weight in zip(indices, nest.positions[weights]) if weight]
                    values.append(np.asarray(sum(steps), np.int64))
                case Convert(source, dtype):
                    values.append(_convert(values[source], dtype))
                case Apply(formula, args, dtype):
                    widened = np.broadcast_arrays(*(_widen(values[arg]) for arg in args))
                    values.append(_convert(formula.reference(*widened), dtype))
                case Reduce(reducer, source):
                    values.append(_reduce(nest, reducer, values[source]))
                case Require(source, condition):
                    value, holds = np.broadcast_arrays(values[source], values[condition])
                    if not holds.all():
                        assert nest.error
                        raise nest.error(int(value[~holds][0]))
                    values.append(values[source])
                case Store(_, source):
                    values.append(values[source])
        # A value may be a view of an operand that another store overwrites.
        stores = [(arrays[term.operand], value) for term, value in zip(nest.body, values) if isinstance(term, Store)]
        if len(stores) > 1:
            stores = [(array, value.copy()) for array, value in stores]
        for array, value in stores:
            if array.size:
                array[...] = _convert(value, dtypes.of_numpy(array.dtype))

    readable = _used_by_outputs(nest) if 0 in nest.shape else range(len(nest.operands))
    operands = (_unexpanded(operand) if number in readable else operand for number, operand in enumerate(nest.operands))
    return [HostCall(run, tuple(operands))]


def _unexpanded(operand: Operand) -> Operand:
    """With size 1 where it is broadcast."""
    shape = [size if stride else 1 for size, stride in zip(operand.shape, operand.strides)]
    return operand.view(shape, operand.strides)


def _used_by_outputs(nest: LoopNest) -> set[int | None]:
    """The only operands of an empty reduction that are sure to have memory: its outputs, and what those read."""
    body = analyse(nest.body, tuple(operand.dtype for operand in nest.operands))
    outputs = [store for store in body.stores if _unexpanded(nest.operands[body.streams[store]]).numel]
    return {body.streams.get(number) for number in body.needed(outputs)}


def _widen(array: np.ndarray) -> np.ndarray:
    return _convert(array, dtypes.widened(dtypes.of_numpy(array.dtype)))


def _convert(value: Any, dtype: DType) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype == dtype._numpy:
        return array
    if array.dtype.kind == "c" and not dtype.is_complex and dtype is not dtypes.bool:
        array = array.real
    # The same route as in a kernel: 16-bit floats by way of float32, and narrow integers by wrapping.
    if dtypes.widened(dtype) is not dtype or array.dtype in (dtypes.float16._numpy, dtypes.bfloat16._numpy):
        array = array.astype(np.float32)
    if array.dtype.kind == "f" and dtype._numpy.kind in "iu" and dtype not in (dtypes.int32, dtypes.uint64):
        array = array.astype(np.int64)
    return array.astype(dtype._numpy, copy=False)


def _reduce(nest: LoopNest, reducer: Reducer, source: np.ndarray) -> np.ndarray:
    dtype = total_dtype = dtypes.of_numpy(source.dtype)
    if reducer.rounds and dtypes.is_inexact(dtype):
        total_dtype = dtypes.complex128 if dtype.is_complex else dtypes.float64
    axes = tuple(axis for axis, is_reduced in enumerate(nest.reduced) if is_reduced)
    elements, identity = np.broadcast_to(source, nest.shape), reducer.identity(dtype)
    total = reducer.reference.reduce(elements, axes, total_dtype._numpy, keepdims=True, initial=identity)
    return _convert(total, dtype)
