"""Gather and scatter, which every form of indexing by tensors is made from."""

from __future__ import annotations

import functools
from collections.abc import Callable

from fluvial.backends.cpu import CpuBackend
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor, operand
from fluvial.ir import dtypes
from fluvial.ir.nest import Formula, Require
from fluvial.ir.steps import Operand, Step
from fluvial.primitives.creation import blank_like, full_like
from fluvial.primitives.joining import labels_except
from fluvial.primitives.loop import Body
from fluvial.primitives.pointwise import Elementwise


def _out_of_range(kind: type[Exception], size: int, index: int) -> Exception:
    return error(kind, f"index {index} is out of bounds for a dimension of size {size}.")


def _labels(call: Call, indexed: Meta) -> tuple[list[int | None], list[int | str]]:
    """The labels of the tensor that is indexed, and of the index."""
    dim = call.named["dim"]
    every = range(-indexed.ndim, 0)
    return [None if own == dim else own for own in every], ["index" if own == dim else own for own in every]


class Gather(Primitive):
    """`out[..., i, ...] = x[..., index[..., i, ...], ...]`. The other dimensions of `x` and `index` are equal.

    A bad index raises `fault`, because PyTorch's functions differ in the exception that they raise.
    """

    linear_in = (("x",),)

    def infer(self, x: Meta, index: Meta, *, dim: int, fault: type[Exception]) -> Meta:
        return x.fresh(index.shape)

    def lower(
        self, backend: CpuBackend, out: Operand, x: Operand, index: Operand, *, dim: int, fault: type[Exception]
    ) -> list[Step]:
        return backend.gather(out, x, index, dim + len(x.shape), functools.partial(_out_of_range, fault, x.shape[dim]))

    def labels(self, call: Call) -> Labels:
        table, index = _labels(call, call.result)
        return Labels([table, index], [index])

    def vjp_x(self, grad: Tensor, index: Tensor, call: Call) -> Tensor:
        return scattered(grad, index, call.named["dim"], call.operands[0].shape)


class Scatter(Primitive):
    """A copy of `x` with `out[..., index[..., i, ...], ...] = source[..., i, ...]`."""

    linear_in = (("x", "source"),)
    accumulates = False

    def infer(self, x: Meta, index: Meta, source: Meta, *, dim: int, fault: type[Exception]) -> Meta:
        return x.fresh(x.shape)

    def lower(
        self, backend: CpuBackend, out: Operand, x: Operand, *rest: Operand, dim: int, fault: type[Exception]
    ) -> list[Step]:
        index, source = rest
        explain = functools.partial(_out_of_range, fault, x.shape[dim])
        return backend.copy(out, x) + backend.scatter(out, index, source, dim + len(x.shape), self.accumulates, explain)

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


gather, scatter, scatter_add, check_index = Gather(), Scatter(), ScatterAdd(), CheckIndex()


def checked(index: Tensor, size: int, *, negative: bool = False, fault: type[Exception] = IndexError) -> Tensor:
    """`index` as int64, checked against `size`. With `negative`, it may be as low as `-size`."""
    low = operand(-size if negative else 0)
    return check_index(index.to(dtypes.int64), low, operand(size), attributes=(size, fault))


def scattered(source: Tensor, index: Tensor, dim: int, shape: tuple[int, ...]) -> Tensor:
    """Zeros of `shape`, with `source` added at `index`."""
    zero = full_like(blank_like(source, attributes=((),)), operand(0), attributes=(source.dtype, None))
    return scatter_add(zero.expand(shape), index, source, attributes=(dim, IndexError))
