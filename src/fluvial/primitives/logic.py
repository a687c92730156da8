"""Comparisons, bitwise operations and selection."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.tensor import Tensor, operand
from fluvial.ir import dtypes
from fluvial.ir import language as kl
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.values import Value
from fluvial.primitives.pointwise import BITS, REAL, Binary, Pointwise, Unary


class Comparison(Binary):
    def promote(self, operands: Sequence[Meta]) -> list[DType]:
        promoted = super().promote(operands)
        # A Python integer that the tensor's dtype cannot hold must not wrap around.
        may_wrap = promoted[0]._kind is Kind.INTEGER and promoted[0].itemsize < 8
        return [dtypes.int64] * 2 if may_wrap and any(meta.is_number for meta in operands) else promoted

    def result_dtype(self, promoted: DType) -> DType:
        return dtypes.bool


class Equal(Comparison):
    native = reference = staticmethod(operator.eq)


class NotEqual(Comparison):
    native = reference = staticmethod(operator.ne)


class Less(Comparison):
    accepts = REAL
    native = reference = staticmethod(operator.lt)


class LessEqual(Comparison):
    accepts = REAL
    native = reference = staticmethod(operator.le)


class And(Binary):
    accepts = BITS
    native = reference = staticmethod(operator.and_)


class Or(Binary):
    accepts = BITS
    native = reference = staticmethod(operator.or_)


class Xor(Binary):
    accepts = BITS
    native = reference = staticmethod(operator.xor)


class Not(Unary):
    native = reference = staticmethod(operator.invert)

    def promote(self, operands: Sequence[Meta]) -> list[DType]:
        if dtypes.is_inexact(operands[0].dtype):
            raise error(TypeError, f"expected integers or booleans, but got {operands[0].dtype}. Use `logical_not`.")
        return super().promote(operands)


class Shift(Binary):
    """A count that is negative, or beyond the width, shifts every bit out, where C would leave it undefined."""

    accepts = (Kind.INTEGER,)

    def limited(self, count: Value) -> tuple[Value, Value]:
        """Whether `count` is in range; and itself, or else the greatest that is."""
        last = 8 * count.dtype.itemsize - 1
        is_in_range = (count >= 0) & (count <= last)
        return is_in_range, kl.select(is_in_range, count, last)


class ShiftLeft(Shift):
    reference = np.left_shift

    def native(self, a: Value, b: Value) -> Value:
        is_in_range, count = self.limited(b)
        return kl.select(is_in_range, a << count, 0)


class ShiftRight(Shift):
    reference = np.right_shift

    def native(self, a: Value, b: Value) -> Value:
        is_in_range, count = self.limited(b)
        return kl.select(is_in_range, a >> count, a >> count >> 1)


class Where(Pointwise):
    operand_names = ("condition", "a", "b")
    linear_in = (("a", "b"),)
    native, reference = staticmethod(kl.select), staticmethod(np.where)

    def promote(self, operands: Sequence[Meta]) -> list[DType]:
        condition, a, b = operands
        if condition.dtype is not dtypes.bool:
            raise error(RuntimeError, f"the condition must be boolean, but is {condition.dtype}. Compare it first.")
        # A boolean changes no promotion, except that with it two Python numbers give a tensor.
        return [dtypes.bool, *super().promote([a, b, condition])[:2]]

    def vjp_a(self, grad: Tensor, condition: Tensor) -> Tensor:
        return choose(condition, grad, 0)

    def vjp_b(self, grad: Tensor, condition: Tensor) -> Tensor:
        return choose(condition, 0, grad)


equal, not_equal, less, less_equal = Equal(), NotEqual(), Less(), LessEqual()
and_, or_, xor, not_, where = And(), Or(), Xor(), Not(), Where()
shift_left, shift_right = ShiftLeft(), ShiftRight()


def choose(condition: Tensor, a: Any, b: Any) -> Tensor:
    """`where`, for tensors or numbers."""
    return where(condition, operand(a), operand(b))
