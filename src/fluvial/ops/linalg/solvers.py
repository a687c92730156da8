"""Solutions and inverses of square systems."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.arguments import flag, integer, integers
from fluvial.ops.forms import with_out
from fluvial.ops.linalg.arguments import holds_vectors, system
from fluvial.primitives.factorizations import lu, triangular
from fluvial.primitives.factorizations.pivoted import zero_pivot

__all__ = ["inv", "inv_ex", "solve", "solve_ex", "solve_triangular", "tensorinv", "tensorsolve"]


class SolveExResult(NamedTuple):
    """The solution, and an `info` that is 0 unless the matrix is singular."""

    result: Tensor
    info: Tensor


class InvExResult(NamedTuple):
    """The inverse, and an `info` that is 0 unless the matrix is singular."""

    inverse: Tensor
    info: Tensor


def _solved(A: Tensor, B: Tensor, left: bool, checks: bool) -> Tensor:
    is_vector = holds_vectors(B, A)
    if is_vector and not left:
        raise error(RuntimeError, f"`left=False` needs matrices, but B of {list(B.shape)} is vectors. Unsqueeze it.")
    X = lu.solve(*system(A, B.unsqueeze(-1) if is_vector else B, left), attributes=(checks,))
    return X.squeeze(-1) if is_vector else X if left else X.mT


@with_out
@autocast_float32
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` for which `A @ X = B`, or without `left`, `X @ A = B`. Batches broadcast.

    `B` holds vectors if it has one dimension, or the shape `A.shape[:-1]`.

    >>> solve(flow.tensor([[2.0, 0.0], [1.0, 1.0]]), flow.tensor([2.0, 4.0]))
    tensor([1., 3.])
    """
    return _solved(A, B, left, True)


@with_out
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolveExResult:
    """`solve`, but a singular matrix gives NaN, and in `info` the number of its first pivot that is 0.

    >>> tuple(solve_ex(flow.ones(2, 2), flow.ones(2)))
    (tensor([nan, nan]), tensor(2, dtype=fluvial.int32))
    """
    return SolveExResult(_solved(A, B, left, flag(check_errors, "check_errors")), zero_pivot(A if left else A.mT))


@with_out
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve`, for one triangle of `input`. A zero on its diagonal gives infinities or NaN, and no error.

    >>> solve_triangular(flow.tensor([[2.0, 99.0], [1.0, 1.0]]), flow.tensor([[2.0], [4.0]]), upper=False)
    tensor([[1.],
            [3.]])
    """
    attributes = flag(upper, "upper") == flag(left, "left"), flag(unitriangular, "unitriangular")
    X = triangular.solve_triangular(*system(input, B, left), attributes=attributes)
    return X if left else X.mT


@with_out
@autocast_float32
def inv(A: Tensor) -> Tensor:
    """The inverse. To multiply by it, `solve` is faster and more accurate.

    >>> inv(flow.tensor([[4.0]]))
    tensor([[0.2500]])
    """
    return lu.inverse(A, attributes=(True,))


@with_out
@autocast_float32
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InvExResult:
    """`inv`, but a singular matrix gives NaN, and in `info` the number of its first pivot that is 0.

    >>> inv_ex(flow.tensor([[[2.0]], [[0.0]]])).info
    tensor([0, 1], dtype=fluvial.int32)
    """
    return InvExResult(lu.inverse(A, attributes=(flag(check_errors, "check_errors"),)), zero_pivot(A))


def _as_square(A: Tensor, row_dims: int) -> Tensor:
    rows, columns = A.shape[:row_dims], A.shape[row_dims:]
    if math.prod(rows) != math.prod(columns):
        raise error(RuntimeError, f"the dimensions {list(rows)} and {list(columns)} must hold equally many elements.")
    return A.reshape(math.prod(rows), math.prod(columns))


@with_out
@autocast_float32
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse under `tensordot`, of a tensor whose first `ind` dimensions count as rows.

    >>> tensorinv(flow.eye(6).view(2, 3, 6)).shape
    fluvial.Size([6, 2, 3])
    """
    if not 0 < integer(ind, "ind") <= tensor_argument(input).ndim:
        raise error(RuntimeError, f"`ind` must be in [1, {input.ndim}], but got {ind}.")
    return inv(_as_square(input, ind)).reshape(input.shape[ind:] + input.shape[:ind])


@with_out
@autocast_float32
def tensorsolve(input: Tensor, other: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The `X` for which `tensordot(input, X, X.ndim) = other`, once the `dims` of `input` are moved to its end.

    >>> tensorsolve(flow.eye(6).view(6, 2, 3), flow.ones(6)).shape
    fluvial.Size([2, 3])
    """
    tensor_argument(input)
    if dims is not None:
        moved = integers(dims, "dims")
        input = input.movedim(moved, tuple(range(-len(moved), 0)))
    A = _as_square(input, tensor_argument(other).ndim)
    return solve(A, other.flatten()).reshape(input.shape[other.ndim :])
