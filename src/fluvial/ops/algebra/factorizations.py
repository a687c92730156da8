"""The factorizations and solvers that are outside `linalg`. Most are older forms of its functions."""

from __future__ import annotations

from typing import NamedTuple

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.arguments import check_same_dtype, flag
from fluvial.ops.forms import op, with_out
from fluvial.ops.linalg import factorizations, pivoted, products, solvers
from fluvial.ops.linalg.arguments import identity_like, system
from fluvial.primitives.factorizations import triangular
from fluvial.primitives.factorizations.base import matrix_sizes, square_size

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "geqrf", "lu", "lu_solve", "lu_unpack", "orgqr", "ormqr", "qr",
    "svd", "triangular_solve",
]  # fmt: skip


class SvdResult(NamedTuple):
    """The factors of `U @ diag(S) @ V.mH`, with the singular values in descending order."""

    U: Tensor
    S: Tensor
    V: Tensor


class GeqrfResult(NamedTuple):
    """`R` and the Householder vectors in one matrix, and the reflections' scales, in LAPACK's form."""

    a: Tensor
    tau: Tensor


class TriangularSolveResult(NamedTuple):
    """The solution, and a copy of the triangular matrix."""

    solution: Tensor
    cloned_coefficient: Tensor


@op
@autocast_float32
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SvdResult:
    """`linalg.svd`, with `V` for `Vh.mH` and `some` for `not full_matrices`. Without `compute_uv`, both are zeros.

    >>> svd(flow.ones(2, 3)).V.shape
    fluvial.Size([3, 2])
    """
    full_matrices = not flag(some, "some")
    if flag(compute_uv, "compute_uv"):
        U, S, Vh = factorizations.svd(input, full_matrices)
        return SvdResult(U, S, Vh.mH)
    S = factorizations.svdvals(input)
    U, V = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return SvdResult(U, S, V)


@op
def qr(input: Tensor, some: bool = True) -> factorizations.QrResult:
    """`linalg.qr`, which is "reduced" with `some`, and else "complete".

    >>> qr(flow.ones(3, 2), some=False).Q.shape
    fluvial.Size([3, 3])
    """
    return factorizations.qr(input, "reduced" if flag(some, "some") else "complete")


@op
@autocast_float32
def geqrf(input: Tensor) -> GeqrfResult:
    """The QR factorization as LAPACK packs it: `R`, and below it the reflections that `orgqr` turns into `Q`.

    >>> geqrf(flow.tensor([[3.0], [4.0]])).a
    tensor([[-5.0000],
            [ 0.5000]])
    """
    return GeqrfResult(*triangular.reflections(input))


@op
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`.

    >>> orgqr(*geqrf(flow.tensor([[3.0], [4.0]]))).flatten()
    tensor([-0.6000, -0.8000])
    """
    return products.householder_product(input, input2)


@op
@autocast_float32
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """Multiply `input3` by the square `Q` that `geqrf` describes, or by its adjoint, without forming it.

    >>> x = flow.tensor([[3.0], [4.0]])
    >>> ormqr(*geqrf(x), x, transpose=True)[0]
    tensor([-5.])
    """
    rows = matrix_sizes(tensor_argument(input))[0]
    length = matrix_sizes(tensor_argument(input3))[0 if flag(left, "left") else 1]
    check_same_dtype(input, input3, "input3")
    if length != rows or input.shape[:-2] != input3.shape[:-2]:
        raise error(RuntimeError, f"reflectors of {list(input.shape)} cannot be applied to {list(input3.shape)}.")
    adjoint = flag(transpose, "transpose") == left
    result = products.reflected(input, input2, input3 if left else input3.mH, adjoint=adjoint)
    return result if left else result.mH


@op
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`.

    >>> cholesky(flow.tensor([[9.0]]))
    tensor([[3.]])
    """
    return factorizations.cholesky(input, upper=upper)


def _cholesky_solve(factor: Tensor, B: Tensor, upper: bool, checks: bool) -> Tensor:
    factor, B = system(factor, B)
    return triangular.cholesky_solve(factor.mH if flag(upper, "upper") else factor, B, attributes=(checks,))


@op
@autocast_float32
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The `X` for which `A @ X = input`, where `input2` is the Cholesky factor of `A`.

    >>> cholesky_solve(flow.tensor([[18.0]]), flow.tensor([[3.0]]))
    tensor([[2.]])
    """
    return _cholesky_solve(input2, input, upper, checks=False)


@op
@autocast_float32
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`.

    >>> cholesky_inverse(flow.tensor([[2.0]]))
    tensor([[0.2500]])
    """
    square_size(tensor_argument(input))
    return _cholesky_solve(input, identity_like(input), upper, checks=True)


@op
@autocast_float32
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> TriangularSolveResult:
    """`linalg.solve_triangular` of `A`, or of its transpose, for the right-hand side `input`; and a copy of `A`.

    >>> triangular_solve(flow.tensor([[6.0]]), flow.tensor([[3.0]])).solution
    tensor([[2.]])
    """
    A, B = system(A, input)
    is_upper = flag(upper, "upper") != flag(transpose, "transpose")
    X = solvers.solve_triangular(A.mT if transpose else A, B, upper=is_upper, unitriangular=unitriangular)
    return TriangularSolveResult(X, A.clone())


@op
@autocast_float32
def lu(input: Tensor, pivot: bool = True, get_infos: bool = False) -> pivoted.LuFactorResult | pivoted.LuFactorExResult:
    """`linalg.lu_factor_ex`, whose `info` is left out unless asked for.

    >>> lu(flow.tensor([[0.0, 1.0], [1.0, 0.0]]))[1]
    tensor([2, 2], dtype=fluvial.int32)
    """
    result = pivoted.lu_factor_ex(input, pivot=pivot)
    return result if flag(get_infos, "get_infos") else pivoted.LuFactorResult(*result[:2])


@op
@autocast_float32
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`, with the right-hand side first.

    >>> lu_solve(flow.tensor([[6.0]]), *lu(flow.tensor([[3.0]])))
    tensor([[2.]])
    """
    return pivoted.lu_solve(LU_data, LU_pivots, input)


@with_out
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> pivoted.LuResult:
    """The `P`, `L` and `U` that `linalg.lu_factor` has packed. Those that are not asked for are empty.

    >>> lu_unpack(*lu(flow.tensor([[1.0, 3.0], [2.0, 4.0]]))).P
    tensor([[0., 1.],
            [1., 0.]])
    """
    if tensor_argument(LU_data).ndim < 2:
        raise error(RuntimeError, f"expected matrices, but got a tensor of shape {list(LU_data.shape)}.")
    P, L, U = (LU_data.new_empty(0) for _ in range(3))
    if flag(unpack_pivots, "unpack_pivots"):
        P = pivoted.permutation_of(LU_data, LU_pivots)
    if flag(unpack_data, "unpack_data"):
        L, U = pivoted.triangles_of(LU_data)
    return pivoted.LuResult(P, L, U)
