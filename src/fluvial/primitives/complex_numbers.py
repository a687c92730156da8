"""Complex numbers as pairs of real ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.core.meta import Meta, meta_of
from fluvial.core.primitive import Call, Labels, Piece
from fluvial.core.promotion import complex_of
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import Kind
from fluvial.ir.dtypes import dtype as DType
from fluvial.primitives.creation import CONTIGUOUS, copy_of
from fluvial.primitives.pointwise import Binary
from fluvial.primitives.views import ViewPrimitive


class ViewAsReal(ViewPrimitive):
    is_holomorphic = False

    def infer(self, x: Meta) -> Meta:
        if not x.dtype.is_complex:
            raise error(RuntimeError, f"expected a complex tensor, but got {x.dtype}.")
        return meta_of((*x.shape, 2), dtypes.real_part(x.dtype), x.device, (*(2 * step for step in x.strides), 1))

    def labels(self, call: Call) -> Labels:
        dims = range(call.operands[0].ndim)
        return Labels([dims], [[*dims, None]])

    def vjp_x(self, grad: Tensor) -> Tensor:
        return as_complex(copy_of(grad, order=CONTIGUOUS))


class ViewAsComplex(ViewPrimitive):
    is_holomorphic = False
    linear_in = ()  # a tangent's strides may not allow the view

    def infer(self, x: Meta) -> Meta:
        if x.dtype not in (dtypes.float32, dtypes.float64):
            raise error(RuntimeError, f"expected float32 or float64, but got {x.dtype}. Convert it with `to`.")
        if x.shape[-1:] != (2,):
            raise error(RuntimeError, f"the last dimension must have size 2, but the shape is {list(x.shape)}.")
        if x.strides[-1] != 1 or any(step % 2 for size, step in zip(x.shape[:-1], x.strides) if size != 1):
            raise error(
                RuntimeError,
                f"the last stride must be 1 and the others even, but they are {x.strides}. Make it contiguous first.",
            )
        return meta_of(x.shape[:-1], complex_of(x.dtype), x.device, [step // 2 for step in x.strides[:-1]])

    def labels(self, call: Call) -> Labels:
        dims = range(call.result.ndim)
        return Labels([[*dims, None]], [dims])

    def on_pieces(self, call: Call, operands: Sequence[Tensor], pieces: Sequence[Piece]) -> Any:
        return self(operands[0].contiguous())

    def vjp_x(self, grad: Tensor) -> Tensor:
        return as_real(grad)


class Complex(Binary):
    """`a + ib`, in which an infinity or a signed zero stays in its own part."""

    accepts = (Kind.FLOAT,)
    linear_in = (("a", "b"),)

    def result_dtype(self, promoted: DType) -> DType:
        return complex_of(promoted)

    def reference(self, a: np.ndarray, b: np.ndarray) -> Any:
        return from_parts(a, b)

    def vjp_a(self, grad: Tensor) -> Tensor:
        return grad

    def vjp_b(self, grad: Tensor) -> Tensor:
        return grad * 1j


def from_parts(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    joined = np.empty(np.shape(real), np.result_type(real, np.complex64))
    joined.real, joined.imag = real, imag
    return joined


as_real, as_complex, complex_ = ViewAsReal(), ViewAsComplex(), Complex()
