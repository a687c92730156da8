"""Pointers and variables of the kernel language."""

from __future__ import annotations

from fluvial.ir import dtypes
from fluvial.ir.code import Register, Type, compute, perform
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.values import Number, Value, as_index, constant


def _typed(value: Number, dtype: DType, lanes: int = 1) -> Value:
    if not isinstance(value, Value):
        return constant(value, dtype, lanes)
    if value.dtype is not dtype:
        raise TypeError(f"cannot store {value.dtype} as {dtype}: convert with `to`")
    return value.spread(max(lanes, value.lanes))


class Pointer:
    """The address of elements of one dtype. Offsets count elements, and no alignment is assumed.

    Lanes that a mask switches off touch no memory, and load as zero.
    """

    __slots__ = ("register",)

    def __init__(self, register: Register) -> None:
        self.register = register

    @staticmethod
    def at(address: Value, dtype: DType) -> Pointer:
        return Pointer(compute("to_pointer", Type(dtype, is_pointer=True), address.register))

    @property
    def dtype(self) -> DType:
        return self.register.type.element

    def address(self) -> Value:
        return Value(compute("to_address", Type(dtypes.int64), self.register))

    def cast(self, dtype: DType) -> Pointer:
        return Pointer(Register(self.register.number, Type(dtype, is_pointer=True)))

    def __add__(self, offset: Value | int) -> Pointer:
        return Pointer(compute("offset", self.register.type, self.register, as_index(offset).register))

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Value | int, value: Number) -> None:
        (self + offset).store(value)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        return self._read("load", lanes, mask)

    def store(self, value: Number, mask: Value | None = None) -> None:
        self._write("store", value, 1 if mask is None else mask.lanes, mask)

    def gather(self, offsets: Value, mask: Value | None = None) -> Value:
        return self._read("gather", offsets.lanes, mask, offsets.register)

    def scatter(self, offsets: Value, value: Number, mask: Value | None = None) -> None:
        """Of lanes with equal offsets, the last wins."""
        self._write("scatter", value, offsets.lanes, mask, offsets.register)

    def prefetch(self) -> None:
        """A hint, harmless at any address."""
        perform("prefetch", self.register)

    def _read(self, op: str, lanes: int, mask: Value | None, *offsets: Register) -> Value:
        if self.dtype is dtypes.bool:
            return self.cast(dtypes.uint8)._read(op, lanes, mask, *offsets) != 0
        masks = () if mask is None else (mask.spread(lanes).register,)
        return Value(compute(op, Type(self.dtype, lanes), self.register, *offsets, *masks))

    def _write(self, op: str, value: Number, lanes: int, mask: Value | None, *offsets: Register) -> None:
        value = _typed(value, self.dtype, lanes)
        if self.dtype is dtypes.bool:
            value = value.to(dtypes.uint8)
        masks = () if mask is None else (mask.spread(value.lanes).register,)
        perform(op, value.register, self.register, *offsets, *masks)

    def atomic_load(self) -> Value:
        return Value(compute("atomic_load", Type(self.dtype), self.register))

    def atomic_store(self, value: Number) -> None:
        perform("atomic_store", _typed(value, self.dtype).register, self.register)

    def atomic_add(self, value: Number) -> Value:
        """Returns the value from before."""
        return Value(compute("atomic_add", Type(self.dtype), self.register, _typed(value, self.dtype).register))

    def compare_and_swap(self, expected: Number, new: Number) -> Value:
        """Returns whether the swap took place."""
        values = (_typed(value, self.dtype).register for value in (expected, new))
        return Value(compute("compare_and_swap", Type(dtypes.bool), self.register, *values))


def local(dtype: DType, count: Value | int) -> Pointer:
    """Uninitialised memory on the stack, aligned to a cache line. Keep a run-time `count` out of loops."""
    type = Type(dtype, is_pointer=True)
    if isinstance(count, Value):
        return Pointer(compute("local", type, count.register))
    return Pointer(compute("local", type, detail=count))


class Variable:
    """A value that loops and branches can change. It lives in a register."""

    __slots__ = ("_cell", "_type")

    def __init__(self, initial: Value | int) -> None:
        initial = initial if isinstance(initial, Value) else as_index(initial)
        self._type = initial.register.type
        self._cell = compute("variable", Type(initial.dtype, is_pointer=True), detail=self._type)
        self.value = initial

    @property
    def value(self) -> Value:
        return Value(compute("load", self._type, self._cell))

    @value.setter
    def value(self, new: Number) -> None:
        perform("store", _typed(new, self._type.element, self._type.lanes).register, self._cell)
