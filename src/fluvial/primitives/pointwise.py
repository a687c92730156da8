"""The pointwise family: broadcasting, promotion, batching and sharding, stated once for all its members."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fluvial.core.device import CPU
from fluvial.core.errors import error
from fluvial.core.meta import Meta, broadcast_shapes, broadcast_strides, memory_order, meta_of, strides_in
from fluvial.core.primitive import Call, Labels
from fluvial.core.promotion import common_dtype, get_default_dtype
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.nest import Formula
from fluvial.ir.values import Value
from fluvial.primitives.loop import Body, LoopPrimitive, Space

REAL = Kind.BOOL, Kind.INTEGER, Kind.FLOAT
NUMERIC = Kind.INTEGER, Kind.FLOAT, Kind.COMPLEX
BITS = Kind.BOOL, Kind.INTEGER


def broadcast_labels(shape: Sequence[int], meta: Meta) -> list[int | None]:
    """Labels for an operand that is broadcast to `shape`: each dimension's place in it."""
    return [dim if size == shape[dim] else None for dim, size in enumerate(meta.shape, len(shape) - meta.ndim)]


def aligned(operands: Sequence[Tensor], batched: Sequence[bool], ndim: int) -> list[Tensor]:
    """Pad batched operands to `ndim` dimensions after the batch, so that broadcasting lines the batches up."""
    return [
        x.view(x.shape[0], *[1] * (ndim + 1 - x.ndim), *x.shape[1:]) if is_batched and x.ndim <= ndim else x
        for x, is_batched in zip(operands, batched)
    ]


class Elementwise(LoopPrimitive):
    """Each element of the result depends on the same element of the broadcast operands."""

    def space(self, call: Call) -> Space:
        result = call.result
        reads = {
            number: broadcast_strides(meta, result.shape)
            for number, meta in enumerate(call.operands)
            if self.operand_names[number] not in self.unread
        }
        # Following an operand's memory, rather than the result's, lets a transposing copy fuse with what it copies.
        leaders = [call.operands[number] for number in reads if call.operands[number].numel == result.numel]
        return Space(result.shape, reads, result.strides).permuted(memory_order(result.shape, [*leaders, result]))

    def labels(self, call: Call) -> Labels:
        shape = call.result.shape
        return Labels([broadcast_labels(shape, meta) for meta in call.operands], [range(len(shape))])

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        return self(*aligned(operands, batched, call.result.ndim), attributes=call.attributes)


class Pointwise(Elementwise):
    """A formula of promoted operands: `reference` in NumPy, and unless it is rare, `native` in the kernel language."""

    native: Callable[..., Value] | None = None
    reference: Callable[..., Any]
    accepts: tuple[Kind, ...] = tuple(Kind)
    promotes_to_float = False

    def __init__(self) -> None:
        super().__init__()
        self.formula = Formula(self.name, self.native, self.reference)

    def recipe(self) -> object:
        """What `native` may depend on, besides the class."""
        return [item for item in vars(self).items() if item[0] not in ("calls", "formula")]

    def promote(self, operands: Sequence[Meta]) -> list[DType]:
        """The dtype in which each operand enters the formula."""
        dtype = common_dtype(operands)
        if self.promotes_to_float and not dtypes.is_inexact(dtype):
            dtype = get_default_dtype()
        if dtype._kind not in self.accepts:
            raise error(RuntimeError, f"{dtype} is not supported. Convert the operands with `to`.")
        if dtype.is_floating_point and all(meta.is_number for meta in operands):
            dtype = dtypes.float64
        return [dtype] * len(operands)

    def result_dtype(self, promoted: DType) -> DType:
        return promoted

    def infer(self, *operands: Meta) -> Meta:
        shape = broadcast_shapes(*(meta.shape for meta in operands))
        dtype = self.result_dtype(self.promote(operands)[-1])
        is_number = all(meta.is_number for meta in operands)
        return meta_of(shape, dtype, CPU, strides_in(shape, memory_order(shape, operands)), is_number=is_number)

    def converted(self, call: Call, body: Body, args: Sequence[int]) -> list[int]:
        # As in PyTorch, a Python number keeps float32's precision in 16-bit arithmetic.
        if "entering" not in call.memo:
            keeps_precision = call.result.dtype is not dtypes.bool
            call.memo["entering"] = [
                dtypes.widened(dtype) if meta.is_number and keeps_precision else dtype
                for meta, dtype in zip(call.operands, self.promote(call.operands))
            ]
        return list(map(body.convert, args, call.memo["entering"]))

    def emit(self, call: Call, body: Body, *args: int) -> int:
        return body.apply(self.formula, self.converted(call, body, args), call.result.dtype)

    def batch(self, call: Call, size: int, operands: Sequence[Tensor], batched: Sequence[bool]) -> Any:
        # A batch of 0-d tensors has a dimension, which would give it more say in promotion than it should have.
        promoted = [
            x if meta.is_number or meta.dtype is dtype else x.to(dtype)
            for x, meta, dtype in zip(operands, call.operands, self.promote(call.operands))
        ]
        return super().batch(call, size, promoted, batched)


class Unary(Pointwise):
    operand_names = ("x",)


class Binary(Pointwise):
    operand_names = ("a", "b")
