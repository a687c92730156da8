"""Gather and scatter, which every form of indexing by tensors is made from."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluvial.backends.cpu import Explain
from fluvial.core.device import Backend, backend_of
from fluvial.core.errors import error
from fluvial.core.host import read, share_array
from fluvial.core.level import constant_beside, split_like
from fluvial.core.meta import Meta, broadcast_shapes
from fluvial.core.primitive import Call, Labels, Piece, Primitive, label_of
from fluvial.core.tensor import Tensor, blank, operand
from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.nest import Formula, Require
from fluvial.ir.steps import Operand, Step
from fluvial.primitives.creation import blank_like, copy_of, full_like
from fluvial.primitives.joining import labels_except
from fluvial.primitives.logic import choose
from fluvial.primitives.loop import Body
from fluvial.primitives.mutation import can_write_directly, write
from fluvial.primitives.pointwise import Elementwise


def _out_of_range(kind: type[Exception], size: int, index: int) -> Exception:
    return error(kind, f"index {index} is out of bounds for a dimension of size {size}.")


def _labels(call: Call, indexed: Meta) -> tuple[list[int | str], list[int | str]]:
    """The labels of the tensor that is indexed, and of the index."""
    dim = call.named["dim"]
    every = range(-indexed.ndim, 0)
    return ["table" if own == dim else own for own in every], ["index" if own == dim else own for own in every]


def _own_entries(call: Call, index: Tensor, held: Piece) -> tuple[Tensor, Tensor]:
    """For a rank that holds a part of the indexed dimension: indices into that part, and which of them are meant."""
    dim, shape = call.named["dim"], index.shape
    for repeated in range(index.ndim):
        if not index.stride(repeated) and shape[repeated] > 1:
            index = index.narrow(repeated, 0, 1)
    index = checked(index, call.operands[0].shape[dim], fault=call.named["fault"]) - held.start[dim]
    is_own = (index >= 0) & (index < held.shape[dim])
    return choose(is_own, index, 0).expand(shape), is_own


def _neutral(like: Tensor) -> Tensor:
    """Adding it changes nothing, not even the sign of a zero."""
    return full_like(blank(()), operand(-0.0), attributes=(like.dtype, None))


class Gather(Primitive):
    """`out[..., i, ...] = x[..., index[..., i, ...], ...]`. The other dimensions of `x` and `index` are equal.

    A bad index raises `fault`, because PyTorch's functions differ in the exception that they raise.
    """

    linear_in = (("x",),)

    def infer(self, x: Meta, index: Meta, *, dim: int, fault: type[Exception]) -> Meta:
        return x.fresh(index.shape)

    def lower(
        self, backend: Backend, out: Operand, x: Operand, index: Operand, *, dim: int, fault: type[Exception]
    ) -> list[Step]:
        return backend.gather(out, x, index, dim + len(x.shape), functools.partial(_out_of_range, fault, x.shape[dim]))

    def labels(self, call: Call) -> Labels:
        table, index = _labels(call, call.result)
        return Labels([table, index], [index], summed=("table",))

    def on_pieces(self, call: Call, operands: Sequence[Tensor], pieces: Sequence[Piece]) -> Any:
        (x, index), dim = operands, call.named["dim"]
        if x.shape[dim] == call.operands[0].shape[dim]:
            return self(x, index, attributes=call.attributes)
        index, is_own = _own_entries(call, index, pieces[0])
        found = self(x, index, attributes=call.attributes) if x.shape[dim] else _neutral(x).expand(index.shape)
        return choose(is_own, found, _neutral(x))

    def vjp_x(self, grad: Tensor, index: Tensor, call: Call) -> Tensor:
        return scattered(grad, index, call.named["dim"], call.operands[0].shape, like=call.operands[0])


class Scatter(Primitive):
    """A copy of `x` with `out[..., index[..., i, ...], ...] = source[..., i, ...]`."""

    linear_in: tuple[tuple[str, ...], ...] = (("x", "source"),)
    accumulates = False

    def infer(self, x: Meta, index: Meta, source: Meta, *, dim: int, fault: type[Exception]) -> Meta:
        return x.fresh(x.shape)

    def lower(
        self, backend: Backend, out: Operand, x: Operand, *rest: Operand, dim: int, fault: type[Exception]
    ) -> list[Step]:
        return backend.copy(out, x) + self.lower_in_place(backend, out, *rest, dim=dim, fault=fault)

    def lower_in_place(
        self, backend: Backend, out: Operand, index: Operand, source: Operand, *, dim: int, fault: type[Exception]
    ) -> list[Step]:
        explain = functools.partial(_out_of_range, fault, out.shape[dim])
        return self.moves(backend, out, index, source, dim + len(out.shape), explain)

    def moves(
        self, backend: Backend, out: Operand, index: Operand, source: Operand, dim: int, explain: Explain
    ) -> list[Step]:
        return backend.scatter(out, index, source, dim, self.accumulates, explain)

    def labels(self, call: Call) -> Labels:
        return labels_except(call, call.named["dim"])

    def vjp_x(self, grad: Tensor, index: Tensor, call: Call) -> Tensor:
        zeros = full_like(index, operand(0), attributes=(grad.dtype, None))
        return scatter(grad, index, zeros, attributes=call.attributes)

    def vjp_source(self, grad: Tensor, index: Tensor, call: Call) -> Tensor:
        return gather(grad, index, attributes=call.attributes)


class ScatterAdd(Scatter):
    accumulates = True

    def labels(self, call: Call) -> Labels:
        table, index = _labels(call, call.result)
        return Labels([table, index, index], [table], summed=("index",))

    def on_pieces(self, call: Call, operands: Sequence[Tensor], pieces: Sequence[Piece]) -> Any:
        (x, index, source), dim = operands, call.named["dim"]
        if x.shape[dim] != call.operands[0].shape[dim]:
            index, is_own = _own_entries(call, index, pieces[0])
            source = choose(is_own, source, _neutral(source))
            if not x.shape[dim]:
                return copy_of(x)
        return self(x, index, source, attributes=call.attributes)

    def vjp_x(self, grad: Tensor) -> Tensor:  # type: ignore[override]
        return grad


_IS_WITHIN = Formula("is_within", *[lambda index, low, high: (index >= low) & (index < high)] * 2)


class CheckIndex(Elementwise):
    """`index` itself, once it is seen to lie in [low, high)."""

    def infer(self, index: Meta, low: Meta, high: Meta, *, size: int, fault: type[Exception]) -> Meta:
        return index.fresh(index.shape)

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return body.add(Require(args[0], body.apply(_IS_WITHIN, args, dtypes.bool)), dtypes.int64)

    def explain_failure(self, call: Call) -> Callable[[int], Exception]:
        return functools.partial(_out_of_range, call.named["fault"], call.named["size"])


_FROM_END = Formula(
    "from_end", lambda index, size: kl.select(index < 0, index + size, index), lambda index, size: index % size
)


class WrapIndex(CheckIndex):
    """`CheckIndex`, and then a negative index counts back from `high`."""

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return body.apply(_FROM_END, (super().emit(call, body, *args), args[2]), dtypes.int64)


class Ensure(Elementwise):
    """`index` itself, once `holds` is seen to be true everywhere. A kernel checks that, so Python reads nothing."""

    def infer(self, index: Meta, holds: Meta, *, fault: type[Exception], message: str) -> Meta:
        return index.fresh(broadcast_shapes(index.shape, holds.shape))

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return body.add(Require(*args), dtypes.int64)

    def explain_failure(self, call: Call) -> Callable[[int], Exception]:
        return lambda culprit: error(*call.attributes)


gather, scatter, scatter_add = Gather(), Scatter(), ScatterAdd()
check_index, wrap_index, ensure = CheckIndex(), WrapIndex(), Ensure()


def ensured(index: Tensor, holds: Tensor, fault: type[Exception], message: str) -> Tensor:
    return ensure(index, holds, attributes=(fault, message))


def picked(x: Tensor, index: Tensor, dim: int) -> Tensor:
    return gather(x, index, attributes=(dim, IndexError))


def nonzero_places(x: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, a row for each dimension. It reads their values."""
    flat = np.flatnonzero(read(x.to(dtypes.bool)))
    places = np.empty((x.ndim, len(flat)), np.int64)
    for dim in range(x.ndim - 1, 0, -1):
        outer = flat // (x.shape[dim] or 1)
        places[dim], flat = flat - outer * x.shape[dim], outer
    places[:1] = flat
    return constant_beside(share_array(places), x)


def _as_long(index: Tensor) -> Tensor:
    return index if index._meta.dtype is dtypes.int64 else index.to(dtypes.int64)


def checked(index: Tensor, size: int, *, fault: type[Exception] = IndexError) -> Tensor:
    """`index` as int64, checked against `size`."""
    return check_index(_as_long(index), operand(0), operand(size), attributes=(size, fault))


def wrapped(index: Tensor, size: int, fault: type[Exception] = IndexError) -> Tensor:
    """`checked`, with negative indices counted from the end."""
    return wrap_index(_as_long(index), operand(-size), operand(size), attributes=(size, fault))


def scatter_into(primitive: Scatter, x: Tensor, index: Tensor, source: Tensor, dim: int) -> None:
    """Scatter in place, by indices that have been `checked`. On plain tensors, it touches only what they name."""
    operands, attributes = (x, index, source), (dim, IndexError)
    if not can_write_directly(*operands):
        write(x, primitive(*operands, attributes=attributes), derived=True)
        return
    call = primitive.call((attributes, x._meta, index._meta, source._meta))
    if "in_place" not in call.memo:
        arrays = [meta.operand(number) for number, meta in enumerate(call.operands)]
        steps = primitive.lower_in_place(backend_of(x.device), *arrays, **call.named)
        call.memo["in_place"] = backend_of(x.device).link(steps, 3, [label_of([call])])
    x._storage.prepare_for_write()
    call.memo["in_place"](x._data, index._data, source._data)
    x._storage.version += 1


def scattered(source: Tensor, index: Tensor, dim: int, shape: tuple[int, ...], like: Meta | None = None) -> Tensor:
    """Zeros of `shape`, with `source` added at `index`. If `like` has `dim` split over ranks, so has the result."""
    zero = full_like(blank_like(source, attributes=((),)), operand(0), attributes=(source.dtype, None))
    zeros = zero.expand(shape) if like is None else split_like(zero.expand(shape), like, dim)
    return scatter_add(zeros, index, source, attributes=(dim, IndexError))
