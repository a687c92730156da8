"""The ranges of dtypes."""

from __future__ import annotations

import math

import numpy as np

from fluvial.core.promotion import get_default_dtype
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType

__all__ = ["finfo", "iinfo"]


class finfo:
    """The range and precision of a floating-point dtype, or of the parts of a complex one.

    >>> finfo(flow.float16).max
    65504.0
    """

    def __init__(self, type: DType | None = None) -> None:
        type = get_default_dtype() if type is None else type
        if not isinstance(type, DType) or not dtypes.is_inexact(type):
            raise TypeError(f"finfo: expected a floating-point dtype, but got {type!r}. For integers, use `iinfo`.")
        real = dtypes.real_part(type)
        found = np.finfo(dtypes.float32._numpy if real is dtypes.bfloat16 else real._numpy)  # they share their exponent
        self.dtype, self.bits = real._name, 8 * real.itemsize
        self.min, self.max = -dtypes.largest(real), dtypes.largest(real)
        self.eps = 2.0**-7 if real is dtypes.bfloat16 else float(found.eps)
        self.tiny = self.smallest_normal = float(found.smallest_normal)
        self.resolution = 10.0 ** -int(-math.log10(self.eps))

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, tiny={self.tiny:g}, dtype={self.dtype})"


class iinfo:
    """The range of an integer dtype.

    >>> iinfo(flow.int8)
    iinfo(min=-128, max=127, dtype=int8)
    """

    def __init__(self, type: DType) -> None:
        if not isinstance(type, DType) or type._kind is not dtypes.Kind.INTEGER:
            raise TypeError(f"iinfo: expected an integer dtype, but got {type!r}. For floats, use `finfo`.")
        self.dtype, self.bits = type._name, 8 * type.itemsize
        self.min: int = -(2 ** (self.bits - 1)) if type.is_signed else 0
        self.max: int = self.min + 2**self.bits - 1

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"
