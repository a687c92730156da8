"""Views: new shapes and strides on the same storage."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from fluvial.core.errors import error
from fluvial.core.meta import Meta, broadcast_strides, meta_of
from fluvial.core.primitive import Call, Labels, Piece, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.steps import contiguous_strides
from fluvial.primitives.joining import concatenate, embed, labels_except
from fluvial.primitives.pointwise import broadcast_labels


class ViewPrimitive(Primitive):
    is_view = True
    linear_in: tuple[tuple[str, ...], ...] = (("x",),)


class Detach(ViewPrimitive):
    def infer(self, x: Meta) -> Meta:
        return x

    def labels(self, call: Call) -> Labels:
        return labels_except(call)


class Permute(ViewPrimitive):
    """Reorders the last `len(order)` dimensions."""

    def infer(self, x: Meta, *, order: tuple[int, ...]) -> Meta:
        dims = self.all_dims(x, order)
        return x.view([x.shape[dim] for dim in dims], [x.strides[dim] for dim in dims])

    def all_dims(self, x: Meta, order: tuple[int, ...]) -> list[int]:
        return [*range(-x.ndim, -len(order)), *order]

    def labels(self, call: Call) -> Labels:
        (x,) = call.operands
        return Labels([range(-x.ndim, 0)], [self.all_dims(x, call.named["order"])])

    def vjp_x(self, grad: Tensor, order: tuple[int, ...]) -> Tensor:
        return permute(grad, attributes=(tuple(order.index(dim) - len(order) for dim in sorted(order)),))


def viewed_strides(x: Meta, shape: Sequence[int]) -> tuple[int, ...] | None:
    """The strides with which `x` has `shape`, or None if it would have to be copied."""
    if not x.ndim or not x.numel:
        return x.strides if x.shape == shape else contiguous_strides(shape)
    strides = [0] * len(shape)
    dim = len(shape) - 1
    # Going from the back, each run of dimensions that is evenly strided can be cut up anew.
    run, taken, step = 1, 1, x.strides[-1]
    for own in reversed(range(x.ndim)):
        run *= x.shape[own]
        if own == 0 or (x.shape[own - 1] != 1 and x.strides[own - 1] != run * step):
            while dim >= 0 and (taken < run or shape[dim] == 1):
                strides[dim] = taken * step
                taken *= shape[dim]
                dim -= 1
            if taken != run:
                return None
            run, taken, step = 1, 1, x.strides[own - 1]
    return tuple(strides)


def _group_leaders(shape: Sequence[int]) -> Iterator[int | None]:
    """For each dimension, the product of the sizes before it; None for a dimension of size 1."""
    before = 1
    for size in shape:
        yield None if size == 1 else before
        before *= size


class Reshape(ViewPrimitive):
    def infer(self, x: Meta, *, shape: tuple[int, ...]) -> Meta:
        strides = viewed_strides(x, shape)
        if strides is None:
            raise error(
                RuntimeError,
                f"a tensor of shape {list(x.shape)} and strides {x.strides} cannot be viewed as {list(shape)}."
                " Use `reshape`, which copies when it must.",
            )
        return x.view(shape, strides)

    def labels(self, call: Call) -> Labels:
        # A split survives between dimensions that have equally many elements outside them.
        if not call.result.numel:
            return super().labels(call)
        before, after = (list(_group_leaders(meta.shape)) for meta in (call.operands[0], call.result))
        shared = set(before) & set(after)
        before, after = ([label if label in shared else None for label in side] for side in (before, after))
        return Labels([before], [after])

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        return operands[0].view(size, *call.result.shape)

    def on_pieces(self, call: Call, operands: Sequence[Tensor], pieces: Sequence[Piece]) -> Any:
        return operands[0].reshape(pieces[-1].shape)

    def vjp_x(self, grad: Tensor, call: Call) -> Tensor:
        return grad.reshape(call.operands[0].shape)


class Expand(ViewPrimitive):
    def infer(self, x: Meta, *, shape: tuple[int, ...]) -> Meta:
        if len(shape) < x.ndim or any(size not in (1, wanted) for size, wanted in zip(x.shape[::-1], shape[::-1])):
            raise error(
                RuntimeError, f"cannot expand {list(x.shape)} to {list(shape)}: only sizes of 1 can be stretched."
            )
        return x.view(shape, broadcast_strides(x, shape))

    def labels(self, call: Call) -> Labels:
        kept = broadcast_labels(call.result.shape, call.operands[0])
        return Labels([kept], [[dim if dim in kept else None for dim in range(call.result.ndim)]])

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        padding = [1] * (call.result.ndim - call.operands[0].ndim)
        return operands[0].view(size, *padding, *call.operands[0].shape).expand(size, *call.result.shape)

    def on_pieces(self, call: Call, operands: Sequence[Tensor], pieces: Sequence[Piece]) -> Any:
        return operands[0].expand(pieces[-1].shape)

    def vjp_x(self, grad: Tensor) -> Tensor:
        return grad


def _resized(x: Meta, dim: int, size: int, step: int = 1) -> Meta:
    shape, strides = list(x.shape), list(x.strides)
    shape[dim], strides[dim] = size, strides[dim] * step
    return x.view(shape, strides)


def _skip(call: Call, index: int) -> int:
    (x,) = call.operands
    return index * x.strides[call.named["dim"]] * x.dtype.itemsize


class Slice(ViewPrimitive):
    def infer(self, x: Meta, *, dim: int, start: int, length: int, step: int) -> Meta:
        return _resized(x, dim, length, step)

    def skips(self, call: Call) -> Sequence[int]:
        return (_skip(call, call.named["start"]),)

    def labels(self, call: Call) -> Labels:
        return labels_except(call, call.named["dim"])

    def vjp_x(self, grad: Tensor, dim: int, start: int, step: int, call: Call) -> Tensor:
        return embed(grad, attributes=(dim, start, step, call.operands[0].shape[dim]))


class Select(ViewPrimitive):
    def infer(self, x: Meta, *, dim: int, index: int) -> Meta:
        place = x.ndim + dim
        return x.view(x.shape[:place] + x.shape[place + 1 :], x.strides[:place] + x.strides[place + 1 :])

    def skips(self, call: Call) -> Sequence[int]:
        return (_skip(call, call.named["index"]),)

    def labels(self, call: Call) -> Labels:
        labels = labels_except(call, call.named["dim"]).operands[0]
        return Labels([labels], [[label for label in labels if label is not None]])

    def vjp_x(self, grad: Tensor, dim: int, index: int, call: Call) -> Tensor:
        return embed(grad.unsqueeze(dim), attributes=(dim, index, 1, call.operands[0].shape[dim]))


class Split(ViewPrimitive):
    """Slices that cover the operand, whose gradients therefore join without any zeros."""

    result_names = ("parts",)

    def infer(self, x: Meta, *, dim: int, sizes: tuple[int, ...]) -> tuple[Meta, ...]:
        return tuple(_resized(x, dim, size) for size in sizes)

    def skips(self, call: Call) -> Sequence[int]:
        skips, start = [], 0
        for size in call.named["sizes"]:
            skips.append(_skip(call, start))
            start += size
        return skips

    def labels(self, call: Call) -> Labels:
        return labels_except(call, call.named["dim"])

    def vjp_x(self, grad: Sequence[Tensor], dim: int) -> Tensor:
        return concatenate(*grad, attributes=(dim,))


class Reinterpret(ViewPrimitive):
    """The same bytes as another dtype. If the item size changes, so does the last dimension."""

    linear_in = ()

    def infer(self, x: Meta, *, dtype: DType) -> Meta:
        old, new = x.dtype.itemsize, dtype.itemsize
        if old == new:
            return meta_of(x.shape, dtype, x.device, x.strides)
        lengths = (*x.strides[:-1], *x.shape[-1:])
        if not x.ndim or x.strides[-1] != 1 or math.gcd(*lengths) * old % new:
            raise error(
                RuntimeError,
                f"{x} with strides {x.strides} cannot be viewed as {dtype}: its rows must be contiguous, and a whole"
                f" number of {new}-byte elements. Make it contiguous, or convert it with `to`.",
            )
        *strides, last = (length * old // new for length in lengths)
        return meta_of((*x.shape[:-1], last), dtype, x.device, (*strides, 1))

    def labels(self, call: Call) -> Labels:
        return labels_except(call, -1)


detach, permute, reshape, expand = Detach(), Permute(), Reshape(), Expand()
slice_, select, split, reinterpret = Slice(), Select(), Split(), Reinterpret()
