"""What the factorizations share: their checks, their layouts, and how they reach LAPACK."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluvial.backends.cuda.lapack import factorize
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels, Primitive
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.primitives.arithmetic import conjugate

_DTYPES = dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128


class LinAlgError(RuntimeError):
    """A matrix's values do not allow the factorization.

    >>> try:
    ...     flow.linalg.inv(flow.zeros(2, 2))
    ... except flow.linalg.LinAlgError:
    ...     print("singular")
    singular
    """

    __module__ = "fluvial.linalg"


class Factorization(Primitive):
    """Works on each matrix of a batch. All operands and results have the same leading dimensions."""

    # Takes the operands and attributes, and returns the results.
    routine: Callable[..., Sequence[np.ndarray]]
    failure = "the algorithm did not converge. Rescale the matrix, or convert it to float64."

    def plan(self, call: Call, results: Sequence[Operand], operands: Sequence[Operand]) -> list[Step]:
        count, named = len(results), call.named

        def run(*arrays: np.ndarray) -> None:
            try:
                computed = self.routine(*arrays[count:], **named)
            except np.linalg.LinAlgError:
                raise error(LinAlgError, self.failure) from None
            for out, values in zip(arrays, computed):
                out[...] = values

        return [HostCall(run, (*results, *operands), functools.partial(factorize, self.routine.__name__, count, named))]

    def labels(self, call: Call) -> Labels:
        batch = call.operands[0].ndim - 2

        def label(meta: Meta) -> list[Any]:
            return [dim if dim < batch else None for dim in range(meta.ndim)]

        return Labels([*map(label, call.operands)], [*map(label, call.results)])


def matrix_sizes(a: Meta) -> tuple[int, ...]:
    """The rows and columns of matrices that LAPACK can take."""
    if a.ndim < 2:
        raise error(RuntimeError, f"expected a matrix or a batch of them, but got a tensor of shape {list(a.shape)}.")
    if a.dtype not in _DTYPES:
        raise error(RuntimeError, f"expected float32, float64 or complex numbers, but got {a.dtype}. Use `to`.")
    return a.shape[-2:]


def square_size(a: Meta) -> int:
    rows, columns = matrix_sizes(a)
    if rows != columns:
        raise error(RuntimeError, f"expected square matrices, but got ones of {rows} by {columns}.")
    return rows


def matrices(like: Meta, rows: int, columns: int) -> Meta:
    """A matrix for each of `like`'s, stored by columns as in PyTorch."""
    batch = like.ndim - 2
    return like.fresh((*like.shape[:-2], rows, columns), order=[*range(batch), batch + 1, batch])


def real_numbers(like: Meta, *sizes: int) -> Meta:
    """A real tensor of `sizes` for each of `like`'s matrices."""
    return like.fresh((*like.shape[:-2], *sizes), dtypes.real_part(like.dtype))


def whole_numbers(like: Meta, *sizes: int) -> Meta:
    """Pivots or a status for each of `like`'s matrices, in LAPACK's dtype."""
    return like.fresh((*like.shape[:-2], *sizes), dtypes.int32)


def conjugated(x: Tensor) -> Tensor:
    return conjugate(x) if x.dtype.is_complex else x


def adjoint(x: Tensor) -> Tensor:
    return conjugated(x).mT


def skew(x: Tensor) -> Tensor:
    return x - adjoint(x)
