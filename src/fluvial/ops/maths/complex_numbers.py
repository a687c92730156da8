"""Complex numbers: their parts, their polar form and their conjugates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.promotion import complex_of
from fluvial.core.tensor import Tensor, method, operand, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.forms import op, pointwise, with_out
from fluvial.ops.maths.elementwise import conj
from fluvial.primitives import arithmetic, transcendental, trigonometry
from fluvial.primitives.complex_numbers import as_complex, as_real, complex_
from fluvial.primitives.logic import choose
from fluvial.primitives.mutation import write

__all__ = [
    "angle", "complex", "conj_physical", "imag", "is_conj", "is_neg", "isreal", "polar", "real", "resolve_conj",
    "resolve_neg", "sgn", "view_as_complex", "view_as_real",
]  # fmt: skip


def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor, with the two parts of each number along a new last dimension.

    >>> view_as_real(flow.tensor([1 + 2j]))
    tensor([[1., 2.]])
    """
    return as_real(input)


@autocast_float32
def view_as_complex(input: Tensor) -> Tensor:
    """A view of the pairs along the last dimension as complex numbers.

    >>> view_as_complex(flow.tensor([[1.0, 2.0]]))
    tensor([1.+2.j])
    """
    tensor_argument(input)
    if input.storage_offset() % 2:
        raise error(RuntimeError, f"the storage offset must be even, but is {input.storage_offset()}. Clone it first.")
    return as_complex(input)


def real(input: Tensor) -> Tensor:
    """A view of the real parts. A real tensor is returned as it is.

    >>> real(flow.tensor([1 + 2j]))
    tensor([1.])
    """
    return as_real(input).select(-1, 0) if tensor_argument(input).dtype.is_complex else input


def imag(input: Tensor) -> Tensor:
    """A view of the imaginary parts of a complex tensor.

    >>> z = flow.tensor([1 + 2j])
    >>> z.imag = 5
    >>> z
    tensor([1.+5.j])
    """
    return as_real(input).select(-1, 1)


def _writable(part: Callable[[Tensor], Tensor]) -> property:
    def assign(input: Tensor, value: Any) -> None:
        write(part(input), operand(value))

    return property(part, assign)


def H(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise error(RuntimeError, f"expected a matrix, but got {input.ndim} dimensions. For a batch, use `mH`.")
    return conj(input).mT if input.ndim else conj(input)


method(_writable(real), "real")
method(_writable(imag), "imag")
method(property(H), "H")


def _check_parts(first: Tensor, second: Tensor, out: Tensor | None) -> None:
    a, b = tensor_argument(first).dtype, tensor_argument(second).dtype
    if a is not b or a not in (dtypes.float16, dtypes.float32, dtypes.float64):
        raise error(RuntimeError, f"expected two tensors of float16, float32 or float64 alike, but got {a} and {b}.")
    if out is not None and tensor_argument(out).dtype is not complex_of(a):
        raise error(RuntimeError, f"`out` must be {complex_of(a)} for parts of {a}, but is {out.dtype}.")


_joined: Callable[..., Tensor] = with_out(lambda real, imag: complex_(real, imag))


def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex numbers with these parts.

    >>> complex(flow.tensor([1.0]), flow.tensor([2.0]))
    tensor([1.+2.j])
    """
    _check_parts(real, imag, out)
    return _joined(real, imag, out=out)


@autocast_float32
def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex numbers with these magnitudes and angles.

    >>> polar(flow.tensor([2.0]), flow.tensor([1.0]))
    tensor([1.0806+1.6829j])
    """
    _check_parts(abs, angle, out)
    return _joined(abs * transcendental.cos(angle), abs * transcendental.sin(angle), out=out)


@op
def angle(input: Tensor) -> Tensor:
    """The angle of each element, from -π to π. That of a negative real number is π.

    >>> angle(flow.tensor([1j, -1]))
    tensor([1.5708, 3.1416])
    """
    if tensor_argument(input).dtype.is_complex:
        return trigonometry.atan2(imag(input), real(input))
    # Rounding keeps a NaN, and has the derivative of 0 that is wanted here.
    return choose(input < 0, math.pi, choose(input != input, arithmetic.truncate(input * 1.0), 0))


@pointwise()
def sgn(input: Tensor) -> Tensor:
    """Each element divided by its magnitude, or 0. For real numbers, that is `sign`.

    >>> sgn(flow.tensor([3 + 4j, 0]))
    tensor([0.6000+0.8000j, 0.0000+0.0000j])
    """
    if not tensor_argument(input).dtype.is_complex:
        return arithmetic.sign(input)
    length = choose(input == 0, math.inf, abs(input))
    return complex_(real(input) / length, imag(input) / length)


@method
def isreal(input: Tensor) -> Tensor:
    """Which elements have no imaginary part.

    >>> isreal(flow.tensor([1, 1j]))
    tensor([ True, False])
    """
    return imag(input) == 0 if tensor_argument(input).dtype.is_complex else (input != 0) | True


@pointwise()
def conj_physical(input: Tensor) -> Tensor:
    """The same as `conj`, which is never lazy here.

    >>> conj_physical(flow.tensor([1j]))
    tensor([0.-1.j])
    """
    return conj(input)


@method
def is_conj(input: Tensor) -> bool:
    """Whether the tensor is a lazily conjugated view, which none is.

    >>> is_conj(flow.tensor([1j]).conj())
    False
    """
    tensor_argument(input)
    return False


@method
def is_neg(input: Tensor) -> bool:
    """Whether the tensor is a lazily negated view, which none is.

    >>> is_neg(flow.tensor([1j]).conj().imag)
    False
    """
    tensor_argument(input)
    return False


@method
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since no conjugation is ever pending.

    >>> resolve_conj(flow.tensor([1j]).conj())
    tensor([0.-1.j])
    """
    tensor_argument(input)
    return input


@method
def resolve_neg(input: Tensor) -> Tensor:
    """The tensor itself, since no negation is ever pending.

    >>> resolve_neg(flow.tensor([1j]).conj().imag)
    tensor([-1.])
    """
    tensor_argument(input)
    return input
