"""LU and LDL factorizations, and the solvers that reuse them."""

from __future__ import annotations

from typing import NamedTuple

from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import flag
from fluvial.ops.arrays.arguments import counting
from fluvial.ops.forms import with_out
from fluvial.ops.linalg.arguments import system
from fluvial.primitives.diagonals import heights
from fluvial.primitives.factorizations import pivoted
from fluvial.primitives.factorizations.triangular import solve_triangular
from fluvial.primitives.logic import choose

__all__ = ["ldl_factor", "ldl_factor_ex", "ldl_solve", "lu", "lu_factor", "lu_factor_ex", "lu_solve"]


class LuResult(NamedTuple):
    """The factors of `P @ L @ U`: a permutation, a lower triangular matrix and an upper triangular one."""

    P: Tensor
    L: Tensor
    U: Tensor


class LuFactorResult(NamedTuple):
    """Both triangular factors in one matrix, and the rows that were swapped, counted from 1."""

    LU: Tensor
    pivots: Tensor


class LuFactorExResult(NamedTuple):
    """What `lu_factor` gives, and an `info` that is 0 unless the matrix is singular."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class LdlFactorResult(NamedTuple):
    """The triangular and the block diagonal factor in one matrix, and the pivots, in LAPACK's form."""

    LD: Tensor
    pivots: Tensor


class LdlFactorExResult(NamedTuple):
    """What `ldl_factor` gives, and an `info` that is 0 unless the matrix is singular."""

    LD: Tensor
    pivots: Tensor
    info: Tensor


def _check_pivots(pivots: Tensor, factors: Tensor) -> None:
    shape = (*factors.shape[:-2], min(factors.shape[-2:]))
    if tensor_argument(pivots).shape != shape or pivots.dtype is not dtypes.int32:
        raise error(RuntimeError, f"the pivots of {factors._meta} must be int32{list(shape)}, but are {pivots._meta}.")


def permutation_of(LU: Tensor, pivots: Tensor) -> Tensor:
    _check_pivots(pivots, LU)
    order = pivoted.row_order(pivots, attributes=(LU.shape[-2], False))
    return (counting(order, LU.shape[-2]).unsqueeze(-1) == order.unsqueeze(-2)).to(LU.dtype)


def triangles_of(LU: Tensor) -> tuple[Tensor, Tensor]:
    k = min(LU.shape[-2:])
    left = LU[..., :k]
    return choose(heights(left) < 0, left, heights(left) == 0), LU[..., :k, :].triu()


@with_out
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LuFactorExResult:
    """`lu_factor`, but a singular matrix is no error. `info` numbers its first pivot that is 0, from 1.

    >>> lu_factor_ex(flow.ones(2, 2)).info
    tensor(2, dtype=fluvial.int32)
    """
    if not flag(pivot, "pivot"):
        raise error(RuntimeError, "`pivot=False` is unstable, and is not supported. Leave it out.")
    return LuFactorExResult(*pivoted.lu_factor(A, attributes=(flag(check_errors, "check_errors"),)))


@with_out
def lu_factor(A: Tensor, *, pivot: bool = True) -> LuFactorResult:
    """The factors of `lu` packed in one matrix, and the row, counted from 1, that each row was swapped with in turn.

    >>> lu_factor(flow.tensor([[1.0, 3.0], [2.0, 4.0]])).pivots
    tensor([2, 2], dtype=fluvial.int32)
    """
    return LuFactorResult(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@with_out
def lu(A: Tensor, *, pivot: bool = True) -> LuResult:
    """`A = P @ L @ U`: a permutation, a lower triangle with ones on its diagonal, and an upper triangle.

    >>> lu(flow.tensor([[1.0, 3.0], [2.0, 4.0]])).U
    tensor([[2., 4.],
            [0., 1.]])
    """
    LU, pivots, _ = lu_factor_ex(A, pivot=pivot)
    return LuResult(permutation_of(LU, pivots), *triangles_of(LU))


@with_out
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve`, for the matrix that `lu_factor` has factored, or for its `adjoint`.

    >>> lu_solve(*lu_factor(flow.tensor([[1.0, 3.0], [2.0, 4.0]])), flow.tensor([[4.0], [6.0]]))
    tensor([[1.],
            [1.]])
    """
    factors, X = system(LU, B, left)
    _check_pivots(pivots, LU)
    if flag(adjoint, "adjoint"):
        factors = factors.mH
    if left != adjoint:
        X = solve_triangular(factors, pivoted.swapped_rows(X, pivots), attributes=(False, True))
        X = solve_triangular(factors, X, attributes=(True, False))
    else:  # transposed, the factors come in the other order
        X = solve_triangular(factors, X, attributes=(False, False))
        X = pivoted.swapped_rows(solve_triangular(factors, X, attributes=(True, True)), pivots, undo=True)
    return X if left else X.mT


@with_out
def ldl_factor_ex(input: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> LdlFactorExResult:
    """`ldl_factor`, but a singular matrix is no error. `info` numbers its first pivot that is 0, from 1.

    >>> ldl_factor_ex(flow.ones(2, 2)).info
    tensor(2, dtype=fluvial.int32)
    """
    attributes = flag(hermitian, "hermitian"), flag(check_errors, "check_errors")
    return LdlFactorExResult(*pivoted.ldl_factor(input, attributes=attributes))


@with_out
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> LdlFactorResult:
    """Factor a symmetric or `hermitian` matrix, which need not be definite, for `ldl_solve`. It reads the lower half.

    >>> ldl_factor(flow.tensor([[2.0, 1.0], [1.0, -1.0]])).LD
    tensor([[ 2.0000,  0.0000],
            [ 0.5000, -1.5000]])
    """
    return LdlFactorResult(*ldl_factor_ex(input, hermitian=hermitian, check_errors=True)[:2])


@with_out
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """`solve`, for the matrix that `ldl_factor` has factored.

    >>> ldl_solve(*ldl_factor(flow.tensor([[0.0, 1.0], [1.0, 0.0]])), flow.tensor([[2.0], [3.0]]))
    tensor([[3.],
            [2.]])
    """
    factors, B = system(LD, B)
    _check_pivots(pivots, LD)
    return pivoted.ldl_solve(factors, pivots.expand(factors.shape[:-1]), B, attributes=(flag(hermitian, "hermitian"),))
