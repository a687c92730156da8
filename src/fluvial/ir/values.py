"""Scalars and vectors of the kernel language, and their arithmetic.

Operands must have one dtype; a Python number takes the other operand's, and a scalar is spread over a vector's lanes.
`//` and `%` truncate, as in C, and are undefined for a zero divisor. Floating-point arithmetic is IEEE's, with no
reassociation and no contraction but `fma`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fluvial.ir import dtypes
from fluvial.ir.code import Register, Type, compute
from fluvial.ir.dtypes import dtype as DType

Number: TypeAlias = "Value | int | float"


def _operator(op: str, reflected: bool = False) -> Callable[[Value, Number], Value]:
    return lambda self, other: _apply(op, other, self) if reflected else _apply(op, self, other)


def _comparison(op: str) -> Callable[[Value, Any], Value]:
    def compare(self: Value, other: Number) -> Value:
        a, b = unify(self, other)
        return Value(compute("compare", Type(dtypes.bool, a.lanes), a.register, b.register, detail=op))

    return compare


class Value:
    """A scalar, or a vector of `lanes` elements, that exists when the kernel runs."""

    __slots__ = ("register",)

    def __init__(self, register: Register) -> None:
        self.register = register

    @property
    def dtype(self) -> DType:
        return self.register.type.element

    @property
    def lanes(self) -> int:
        return self.register.type.lanes

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("div"), _operator("div", True)
    __mod__, __rmod__ = _operator("rem"), _operator("rem", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", True)
    __lt__, __le__, __gt__, __ge__ = _comparison("lt"), _comparison("le"), _comparison("gt"), _comparison("ge")
    __eq__: Any = _comparison("eq")
    __ne__: Any = _comparison("ne")

    def __neg__(self) -> Value:
        return _apply("neg", self) if self.dtype.is_floating_point else 0 - self

    def __invert__(self) -> Value:
        return self ^ (True if self.dtype is dtypes.bool else -1)

    def __abs__(self) -> Value:
        return _apply("abs", self) if self.dtype.is_floating_point else select(self < 0, -self, self)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is unknown while it is traced: use `when`, `select`, `&` or `|`")

    def __getitem__(self, lane: Value | int) -> Value:
        if self.lanes == 1:
            return self
        return Value(compute("extract", Type(self.dtype), self.register, as_index(lane).register))

    def with_lane(self, lane: Value | int, value: Value) -> Value:
        if self.lanes == 1:
            return value
        return Value(compute("insert", self.register.type, self.register, value.register, as_index(lane).register))

    def spread(self, lanes: int) -> Value:
        """This scalar in every lane."""
        if self.lanes == lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"cannot spread {self.lanes} lanes over {lanes}")
        return Value(compute("spread", Type(self.dtype, lanes), self.register))

    def bitcast(self, dtype: DType) -> Value:
        """The same bits, read as `dtype`. The lane count follows from the sizes."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(compute("bitcast", Type(dtype, lanes), self.register))

    def to(self, dtype: DType) -> Value:
        """Convert as C does. A float that an integer type cannot hold gives an unspecified number."""
        if dtype is self.dtype:
            return self
        if self.dtype is dtypes.bfloat16:
            return (self.bitcast(dtypes.uint16).to(dtypes.uint32) << 16).bitcast(dtypes.float32).to(dtype)
        if dtypes.float32 not in (self.dtype, dtype) and {self.dtype, dtype} & {dtypes.float16, dtypes.bfloat16}:
            return self.to(dtypes.float32).to(dtype)
        if dtype is dtypes.bfloat16:
            bits = self.bitcast(dtypes.uint32)
            nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
            return select(self != self, (bits >> 16) | 0x40, nearest_even).to(dtypes.uint16).bitcast(dtype)
        if dtype is dtypes.bool:
            return self != 0
        return Value(compute("convert", Type(dtype, self.lanes), self.register))


def constant(value: float | Sequence[float], dtype: DType, lanes: int = 1) -> Value:
    """A number in every lane, or a sequence with one number for each."""
    values = tuple(value) if isinstance(value, Sequence) else (value,) * lanes
    if dtypes.widened(dtype) is not dtype:
        return constant(values, dtypes.float32).to(dtype)
    return Value(compute("constant", Type(dtype, len(values)), detail=values))


def as_index(value: Value | int) -> Value:
    return value.to(dtypes.int64) if isinstance(value, Value) else constant(value, dtypes.int64)


def unify(*operands: Number, lanes: int = 1) -> list[Value]:
    """Give `operands` one type. Python numbers alone become int64, or float64 if one is a float."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    if len({value.dtype for value in values}) > 1:
        raise TypeError(f"mixed dtypes {[value.dtype for value in values]}: convert with `to`")
    has_float = any(isinstance(operand, float) for operand in operands)
    dtype = values[0].dtype if values else dtypes.float64 if has_float else dtypes.int64
    if has_float and not dtype.is_floating_point:
        raise TypeError(f"a Python float cannot be combined with {dtype}: convert with `to`")
    lanes = max([lanes, *(value.lanes for value in values)])
    return [x.spread(lanes) if isinstance(x, Value) else constant(x, dtype, lanes) for x in operands]


def _apply(op: str, *operands: Number) -> Value:
    values = unify(*operands)
    if dtypes.widened(values[0].dtype) is not values[0].dtype:
        raise TypeError(f"{values[0].dtype} is for storage only: convert to float32 before `{op}`")
    return Value(compute(op, values[0].register.type, *(value.register for value in values)))


def select(condition: Value, if_true: Number, if_false: Number) -> Value:
    a, b = unify(if_true, if_false, lanes=condition.lanes)
    return Value(compute("select", a.register.type, condition.register, a.register, b.register))


def minimum(a: Number, b: Number) -> Value:
    """`b` if either is NaN, which makes it one machine instruction."""
    a, b = unify(a, b)
    return select(a < b, a, b)


def maximum(a: Number, b: Number) -> Value:
    """`b` if either is NaN, which makes it one machine instruction."""
    a, b = unify(a, b)
    return select(a > b, a, b)


def fma(a: Number, b: Number, c: Number) -> Value:
    """`a * b + c`, rounded once where the processor can."""
    a, b, c = unify(a, b, c)
    return _apply("fma", a, b, c) if a.dtype.is_floating_point else a * b + c


def copysign(magnitude: Number, sign: Number) -> Value:
    return _apply("copysign", magnitude, sign)


def sqrt(x: Value) -> Value:
    return _apply("sqrt", x)


def floor(x: Value) -> Value:
    return _apply("floor", x)


def ceil(x: Value) -> Value:
    return _apply("ceil", x)


def trunc(x: Value) -> Value:
    return _apply("trunc", x)


def rint(x: Value) -> Value:
    """Round to the nearest integer, ties to even."""
    return _apply("rint", x)


def opaque(index: Value) -> Value:
    """The same integer, of which the optimiser then knows nothing. It keeps a loop's addressing as it is written."""
    return Value(compute("opaque", index.register.type, index.register))


def shuffle(a: Value, b: Value, picks: Sequence[int]) -> Value:
    """Lanes picked from `a` followed by `b`."""
    if len(picks) == 1:
        return (a, b)[picks[0] // a.lanes][picks[0] % a.lanes]
    return Value(compute("shuffle", Type(a.dtype, len(picks)), a.register, b.register, detail=tuple(picks)))


def fold_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Combine all lanes into a scalar, pairwise."""
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = combine(shuffle(vector, vector, range(half)), shuffle(vector, vector, range(half, 2 * half)))
    return vector


def any_lane(mask: Value) -> Value:
    return mask if mask.lanes == 1 else Value(compute("any", Type(dtypes.bool), mask.register))


def first_lanes(count: Value | int, lanes: int) -> Value:
    """The mask of the first `count` lanes. `count` may be negative, or more than `lanes`."""
    clamped = maximum(minimum(as_index(count), lanes), 0).to(dtypes.int32)
    return constant(range(lanes), dtypes.int32) < clamped
