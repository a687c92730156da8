"""Reductions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.core.meta import Meta, memory_order
from fluvial.core.primitive import Call, Labels
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.nest import Reduce, Reducer
from fluvial.primitives.arithmetic import divide, larger, smaller
from fluvial.primitives.creation import converted
from fluvial.primitives.logic import choose
from fluvial.primitives.loop import Body, LoopPrimitive, Space


def bounds_of(dtype: DType) -> tuple[float, float]:
    if dtype is dtypes.bool:
        return False, True
    if dtype.is_floating_point:
        return -math.inf, math.inf
    return np.iinfo(dtype._numpy).min, np.iinfo(dtype._numpy).max


class Reduction(LoopPrimitive):
    """Combines the elements along `dims`, in `dtype`."""

    reducer: Reducer

    def infer(self, x: Meta, *, dims: tuple[int, ...], keepdim: bool, dtype: DType) -> Meta:
        sizes = [(size, dim in dims) for dim, size in enumerate(x.shape, -x.ndim)]
        return x.fresh([1 if reduced else size for size, reduced in sizes if keepdim or not reduced], dtype)

    def space(self, call: Call) -> Space:
        x = call.operands[0]
        reduced = tuple(dim in call.named["dims"] for dim in range(-x.ndim, 0))
        kept = iter(call.result.strides)
        write = call.result.strides if call.named["keepdim"] else [0 if gone else next(kept) for gone in reduced]
        write = tuple(0 if gone else stride for stride, gone in zip(write, reduced))
        return Space(x.shape, {0: x.strides}, write, reduced).permuted(memory_order(x.shape, [x]))

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return body.convert(self._emit_total(body, args[0], call.result.dtype), call.result.dtype)

    def _emit_total(self, body: Body, source: int, dtype: DType) -> int:
        source = body.convert(converted(body, source, dtype), dtypes.widened(dtype))
        return body.add(Reduce(self.reducer, source), dtypes.widened(dtype))

    def labels(self, call: Call) -> Labels:
        every, dims = range(-call.operands[0].ndim, 0), call.named["dims"]
        result = [None if dim in dims else dim for dim in every if call.named["keepdim"] or dim not in dims]
        return Labels([every], [result], summed=dims if self.linear_groups(call) else ())


def with_dims_kept(reduced: Tensor, call: Call) -> Tensor:
    """A reduction's result, or its gradient, shaped to broadcast against the operand."""
    x = call.operands[0]
    dims = call.named["dims"]
    if call.named["keepdim"] or set(dims) == set(range(-x.ndim, -x.ndim + len(dims))):
        return reduced
    return reduced.view([1 if dim in dims else size for dim, size in enumerate(x.shape, -x.ndim)])


class Sum(Reduction):
    reducer = Reducer("sum", lambda dtype: 0, operator.add, np.add, rounds=True)

    def linear_groups(self, call: Call) -> list[set[int]]:
        return [{0}]

    def vjp_x(self, grad: Tensor, call: Call) -> Tensor:
        return with_dims_kept(grad, call).expand(call.operands[0].shape)


class Mean(Sum):
    """A sum over `count`, which is an operand so that it is no part of the kernel, and holds for each rank's piece."""

    def infer(self, x: Meta, count: Meta, *, dims: tuple[int, ...], keepdim: bool, dtype: DType) -> Meta:  # type: ignore[override]
        return super().infer(x, dims=dims, keepdim=keepdim, dtype=dtype)

    def space(self, call: Call) -> Space:
        space = super().space(call)
        return space._replace(reads=space.reads | {1: (0,) * len(space.shape)})

    def emit(self, call: Call, body: Body, *args: int) -> int:
        wide = dtypes.widened(call.result.dtype)
        terms = self._emit_total(body, args[0], wide), body.convert(args[1], wide)
        return body.convert(body.apply(divide.formula, terms, wide), call.result.dtype)

    def labels(self, call: Call) -> Labels:
        labels = super().labels(call)
        return labels._replace(operands=[*labels.operands, ()])

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        return self(*operands, attributes=call.attributes)

    def vjp_x(self, grad: Tensor, count: Tensor, call: Call) -> Tensor:  # type: ignore[override]
        return super().vjp_x(grad / count, call)


class Extremum(Reduction):
    def infer(self, x: Meta, *, dims: tuple[int, ...], keepdim: bool, dtype: DType) -> Meta:
        if x.dtype.is_complex:
            raise error(RuntimeError, f"{x.dtype} has no order. Take `abs` first.")
        return super().infer(x, dims=dims, keepdim=keepdim, dtype=dtype)

    def labels(self, call: Call) -> Labels:
        return super().labels(call)._replace(folded=call.named["dims"])

    def fold(self, stacked: Tensor) -> Tensor:
        return self(stacked, attributes=((-stacked.ndim,), False, stacked.dtype))

    def vjp_x(self, grad: Tensor, x: Tensor, out: Tensor, dims: tuple[int, ...], call: Call) -> Tensor:
        is_extreme = (x == with_dims_kept(out, call)) | (x != x)
        ties = sum_over(is_extreme, dims, keepdim=True, dtype=dtypes.widened(grad.dtype))
        return choose(is_extreme, with_dims_kept(grad, call) / ties, 0)


class Max(Extremum):
    reducer = Reducer("max", lambda dtype: bounds_of(dtype)[0], larger, np.maximum)


class Min(Extremum):
    reducer = Reducer("min", lambda dtype: bounds_of(dtype)[1], smaller, np.minimum)


sum_, mean_, max_, min_ = Sum(), Mean(), Max(), Min()


def sum_over(x: Tensor, dims: tuple[int, ...], keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    return sum_(x, attributes=(dims, keepdim, dtype or x._meta.dtype))


def sum_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Undo broadcasting from `shape`."""
    own = x._meta.shape
    if own == shape:
        return x
    leading = tuple(range(-len(own), -len(shape)))
    stretched = tuple(dim for dim in range(-len(shape), 0) if shape[dim] != own[dim])
    if not stretched:
        return sum_over(x, leading)
    summed = sum_over(x, leading + stretched, keepdim=True)
    return summed.view(shape) if leading else summed
