"""Primitives that put tensors into parts of a larger one: the adjoints of slicing."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.core.device import Backend
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.nest import Apply, Convert, Formula, LoopNest, Position, Store
from fluvial.ir.steps import Operand, Step


def labels_except(call: Call, *whole: int) -> Labels:
    """Dimensions correspond from the back, and those in `whole` cannot be split."""

    def label(meta: Meta) -> list[int | None]:
        return [None if dim in whole else dim for dim in range(-meta.ndim, 0)]

    return Labels([label(meta) for meta in call.operands], [label(meta) for meta in call.results])


def channels_last_order(x: Meta) -> list[int] | None:
    """How the dimensions of `x` nest, if it is a batch of images with its channels last in memory."""
    order = [0, *range(2, x.ndim), 1]
    return order if x.ndim > 3 and not x.is_contiguous and x.is_dense_in(order) else None


def _part(whole: Operand, shape: Sequence[int], dim: int, start: int, step: int = 1) -> Operand:
    strides = list(whole.strides)
    strides[dim] *= step
    return whole.view(shape, strides, start * whole.strides[dim])


def _with_size(x: Meta, dim: int, size: int) -> list[int]:
    return [size if other == dim else own for other, own in enumerate(x.shape, -x.ndim)]


class Concatenate(Primitive):
    def infer(self, *parts: Meta, dim: int) -> Meta:
        for number, part in enumerate(parts):
            if _with_size(part, dim, 0) != _with_size(parts[0], dim, 0):
                raise error(
                    RuntimeError,
                    f"sizes must match except in dimension {dim + parts[0].ndim}, but tensor 0 is"
                    f" {list(parts[0].shape)} and tensor {number} is {list(part.shape)}.",
                )
        shape = _with_size(parts[0], dim, sum(part.shape[dim] for part in parts))
        return parts[0].fresh(
            shape, order=channels_last_order(parts[0]) if all(map(channels_last_order, parts)) else None
        )

    def lower(self, backend: Backend, out: Operand, *parts: Operand, dim: int) -> list[Step]:
        steps, start = [], 0
        for part in parts:
            steps += backend.copy(_part(out, part.shape, dim, start), part)
            start += part.shape[dim]
        return steps

    def labels(self, call: Call) -> Labels:
        return labels_except(call, call.named["dim"])

    def linear_groups(self, call: Call) -> list[set[int]]:
        return [set(range(len(call.operands)))]

    def vjp(self, grad: Tensor, dim: int, call: Call) -> Sequence[Tensor]:
        return grad.split([meta.shape[dim] for meta in call.operands], dim)


_ZERO = Formula("zero", lambda position: position * 0, lambda position: position * 0)


def zeroing(out: Operand) -> LoopNest:
    body = Position(0), Apply(_ZERO, (0,), dtypes.int64), Convert(1, out.dtype), Store(0, 2)
    return LoopNest(body, out.shape, (False,) * len(out.shape), (out,), ((0,) * len(out.shape),))


class Embed(Primitive):
    """Zeros, of `size` along `dim`, with `x` as their slice from `start` by `step`."""

    linear_in = (("x",),)

    def infer(self, x: Meta, *, dim: int, start: int, step: int, size: int) -> Meta:
        return x.fresh(_with_size(x, dim, size))

    def lower(
        self, backend: Backend, out: Operand, x: Operand, *, dim: int, start: int, step: int, size: int
    ) -> list[Step]:
        return backend.loops(zeroing(out)) + backend.copy(_part(out, x.shape, dim, start, step), x)

    def labels(self, call: Call) -> Labels:
        return labels_except(call, call.named["dim"])

    def vjp_x(self, grad: Tensor, dim: int, start: int, step: int, call: Call) -> Tensor:
        stop = start + call.operands[0].shape[dim] * step
        return grad[(..., slice(start, stop, step), *[slice(None)] * (-1 - dim))]


concatenate, embed = Concatenate(), Embed()
