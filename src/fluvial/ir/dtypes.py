"""Element types, shared by tensors and by the kernel language."""

from __future__ import annotations

import builtins
import enum
from typing import Any

import numpy as np

from fluvial.ir import naming


class Kind(enum.IntEnum):
    """Families of dtypes, in the order in which they promote."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class dtype:
    """The type of a tensor's elements. There is one object per type, so `is` compares them."""

    __slots__ = ("_kind", "_name", "is_complex", "is_floating_point", "is_signed", "itemsize")

    def __init__(self, name: str, kind: Kind) -> None:
        self._name = name
        self._kind = kind
        self.itemsize: int = np.dtype(name.replace("bfloat", "float")).itemsize
        self.is_floating_point = kind is Kind.FLOAT
        self.is_complex = kind is Kind.COMPLEX
        self.is_signed = kind is not Kind.BOOL and not name.startswith("uint")
        BY_NAME[name] = self

    @property
    def _numpy(self) -> np.dtype[Any]:
        if self is not bfloat16:
            return np.dtype(self._name)
        import ml_dtypes  # which can take a second, so only programs that need it wait

        return np.dtype(ml_dtypes.bfloat16)

    def to_real(self) -> dtype:
        """The dtype of each part of a complex number. Any other is returned as it is."""
        return real_part(self)

    def to_complex(self) -> dtype:
        """The complex dtype whose parts hold this floating-point one."""
        if not is_inexact(self):
            raise RuntimeError(f"to_complex: {self} has no complex counterpart. Convert to a floating-point dtype.")
        return complex128 if real_part(self) is float64 else complex64

    def __repr__(self) -> str:
        return f"{naming.library}.{self._name}"


BY_NAME: dict[str, dtype] = {}


def named(name: str) -> dtype:
    return BY_NAME[name]


bool = dtype("bool", Kind.BOOL)
uint8 = dtype("uint8", Kind.INTEGER)
uint16 = dtype("uint16", Kind.INTEGER)
uint32 = dtype("uint32", Kind.INTEGER)
uint64 = dtype("uint64", Kind.INTEGER)
int8 = dtype("int8", Kind.INTEGER)
int16 = dtype("int16", Kind.INTEGER)
int32 = dtype("int32", Kind.INTEGER)
int64 = dtype("int64", Kind.INTEGER)
float16 = dtype("float16", Kind.FLOAT)
bfloat16 = dtype("bfloat16", Kind.FLOAT)
float32 = dtype("float32", Kind.FLOAT)
float64 = dtype("float64", Kind.FLOAT)
complex64 = dtype("complex64", Kind.COMPLEX)
complex128 = dtype("complex128", Kind.COMPLEX)
_BY_NUMPY = {element._numpy: element for element in BY_NAME.values() if element is not bfloat16}


def is_known(numpy_dtype: np.dtype[Any]) -> builtins.bool:
    return numpy_dtype in _BY_NUMPY or (numpy_dtype.name == "bfloat16" and numpy_dtype.isnative)


def of_numpy(numpy_dtype: np.dtype[Any]) -> dtype:
    return _BY_NUMPY.get(numpy_dtype) or BY_NAME[numpy_dtype.name]


def largest(element: dtype) -> float:
    """The greatest finite number of a floating-point type."""
    return float.fromhex("0x1.fep127") if element is bfloat16 else float(np.finfo(element._numpy).max)


def is_inexact(element: dtype) -> builtins.bool:
    """Whether tensors of this type can have gradients."""
    return element._kind >= Kind.FLOAT


def widened(element: dtype) -> dtype:
    """The type that arithmetic on `element` runs in: 16-bit floats are for storage only."""
    return float32 if element is float16 or element is bfloat16 else element


def real_part(element: dtype) -> dtype:
    return {complex64: float32, complex128: float64}.get(element, element)
