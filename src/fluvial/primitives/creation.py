"""Primitives that make values from nothing, and copies.

Each makes its result like an operand, and so inherits that operand's batching and layout across ranks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.backends.numpy import philox as numpy_philox
from fluvial.core.device import Backend
from fluvial.core.dispatch import apply
from fluvial.core.meta import Meta, broadcast_shapes, memory_order, meta_of
from fluvial.core.primitive import Call, Piece, Primitive
from fluvial.core.tensor import Tensor, blank, operand
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.nest import Formula
from fluvial.ir.steps import Operand, Step, contiguous_strides
from fluvial.ir.values import Value
from fluvial.kernels import philox
from fluvial.primitives.loop import Body, Space
from fluvial.primitives.pointwise import Elementwise

# An order names how the last dimensions nest in memory, outermost first and counted from the back. Any before them
# nest outside, in turn. None keeps the operand's order.
Order = tuple[int, ...] | None
CONTIGUOUS: Order = ()


def order_of(meta: Meta) -> Order:
    return tuple(dim - meta.ndim for dim in memory_order(meta.shape, [meta]))


def _like(meta: Meta, dtype: DType, order: Order) -> Meta:
    if order is None:
        if meta.is_dense:
            return meta_of(meta.shape, dtype, meta.device, meta.strides)
        return meta.fresh(meta.shape, dtype, memory_order(meta.shape, [meta]))
    return meta.fresh(meta.shape, dtype, [*range(meta.ndim - len(order)), *(dim + meta.ndim for dim in order)])


class Cast(Elementwise):
    """A copy, with any dtype and order in memory."""

    def infer(self, x: Meta, *, dtype: DType, order: Order) -> Meta:
        return _like(x, dtype, order)

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return converted(body, args[0], call.result.dtype)

    def linear_groups(self, call: Call) -> list[set[int]]:
        return [{0}] if call.result.dtype is call.operands[0].dtype else []  # rounding is not linear

    def vjp_x(self, grad: Tensor) -> Tensor:
        return grad


_REAL_PART = Formula("real_part", None, np.real)


def converted(body: Body, source: int, dtype: DType) -> int:
    if body.dtypes[source].is_complex and not dtype.is_complex and dtype is not dtypes.bool:
        source = body.apply(_REAL_PART, (source,), dtypes.real_part(body.dtypes[source]))
    return body.convert(source, dtype)


class FullLike(Elementwise):
    unread = ("like",)

    def infer(self, like: Meta, value: Meta, *, dtype: DType, order: Order) -> Meta:
        return _like(like, dtype, order)

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return converted(body, args[0], call.result.dtype)


class Positions(Elementwise):
    """For each element, the sum of its indices times `weights`. In a global tensor they are indices into the whole."""

    unread = ("like",)

    def infer(self, like: Meta, *, weights: tuple[int, ...]) -> Meta:
        return _like(like, dtypes.int64, None)

    def space(self, call: Call) -> Space:
        result = call.result
        space = Space(result.shape, {}, result.strides, position=call.named["weights"])
        return space.permuted(memory_order(result.shape, [result]))

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return args[0]

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        return self(operands[0], attributes=((0, *call.named["weights"]),))

    def on_pieces(self, call: Call, operands: Sequence[Tensor], pieces: Sequence[Piece]) -> Any:
        first = sum(index * weight for index, weight in zip(pieces[-1].start, call.named["weights"]))
        return self(*operands, attributes=call.attributes) + first


class Blank(Primitive):
    """A tensor of `shape` with no contents, which is batched or global if `like` is."""

    unread = ("like",)

    def infer(self, like: Meta, *, shape: tuple[int, ...]) -> Meta:
        return meta_of(shape, dtypes.bool, like.device, (0,) * len(shape))

    def lower(self, backend: Backend, out: Operand, like: Operand, *, shape: tuple[int, ...]) -> list[Step]:
        return []

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        return self(operands[0], attributes=((size, *call.result.shape),))

    def on_pieces(self, call: Call, operands: Sequence[Tensor], pieces: Sequence[Piece]) -> Any:
        return blank(pieces[-1].shape, call.result.device)


def _uniform32(seed: Value, stream: Value, position: Value) -> Value:
    return (philox.random_word(seed, stream, position) >> 8).to(dtypes.int32).to(dtypes.float32) * 2.0**-24


def _uniform64(seed: Value, stream: Value, position: Value) -> Value:
    high, low = (philox.random_word(seed, stream, 2 * position + half).to(dtypes.int64) for half in (0, 1))
    return (high << 21 | low >> 11).to(dtypes.float64) * 2.0**-53


def _numpy_uniform32(seed: np.ndarray, stream: np.ndarray, position: np.ndarray) -> Any:
    return (numpy_philox.random_word(seed, stream, position) >> 8) * 2.0**-24


def _numpy_uniform64(seed: np.ndarray, stream: np.ndarray, position: np.ndarray) -> Any:
    high, low = (numpy_philox.random_word(seed, stream, 2 * position + half).astype(np.int64) for half in (0, 1))
    return (high << 21 | low >> 11) * 2.0**-53


class Uniform(Elementwise):
    """A random number in [0, 1): a pure function of three integers."""

    formulas = {
        dtypes.float32: Formula("uniform32", _uniform32, _numpy_uniform32),
        dtypes.float64: Formula("uniform64", _uniform64, _numpy_uniform64),
    }

    def infer(self, seed: Meta, stream: Meta, position: Meta, *, dtype: DType) -> Meta:
        shape = broadcast_shapes(stream.shape, position.shape)
        return position.fresh(shape, dtype, memory_order(shape, [position]))

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return body.apply(self.formulas[call.result.dtype], args, call.result.dtype)


class KeyLike(Elementwise):
    """A draw's seed or stream, repeated for each element of `like`, for a kernel that draws numbers itself."""

    unread = ("like",)

    def infer(self, key: Meta, like: Meta) -> Meta:
        return like.fresh(broadcast_shapes(key.shape, like.shape), key.dtype)

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return args[0]


cast, full_like, positions, blank_like = Cast(), FullLike(), Positions(), Blank()
uniform, key_like = Uniform(), KeyLike()


def copy_of(x: Tensor, dtype: DType | None = None, order: Order = None) -> Tensor:
    return apply(cast, x, attributes=(dtype or x._meta.dtype, order))


def zeros_like(x: Tensor) -> Tensor:
    return full_like(x, operand(0), attributes=(x._meta.dtype, None))


def indices_along(like: Tensor, dim: int) -> Tensor:
    """Each element's index along `dim`."""
    dim %= like.ndim or 1
    return positions(like, attributes=(tuple(int(other == dim) for other in range(like.ndim)),))


def flat_indices(like: Tensor) -> Tensor:
    """Each element's index in `like.flatten()`."""
    return positions(like, attributes=(contiguous_strides(like._meta.shape),))
