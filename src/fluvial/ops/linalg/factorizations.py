"""Factorizations and determinants. Each works on the last two dimensions, and the others are a batch."""

from __future__ import annotations

from typing import NamedTuple

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.tensor import Tensor
from fluvial.ops.arguments import flag
from fluvial.ops.forms import with_out
from fluvial.primitives.factorizations import lu, spectral, triangular
from fluvial.primitives.factorizations.base import LinAlgError

__all__ = [
    "LinAlgError", "cholesky", "cholesky_ex", "det", "eig", "eigh", "eigvals", "eigvalsh", "qr", "slogdet", "svd",
    "svdvals",
]  # fmt: skip


class SvdResult(NamedTuple):
    """The factors of `U @ diag(S) @ Vh`, with the singular values in descending order."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class EigResult(NamedTuple):
    """The eigenvalues, and a matrix with an eigenvector for each as its columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class CholeskyExResult(NamedTuple):
    """The factor, and 0 or the order of the first leading minor that is not positive definite."""

    L: Tensor
    info: Tensor


class QrResult(NamedTuple):
    """The factors of `Q @ R`: one with orthonormal columns, and an upper triangular one."""

    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    """The parts of a determinant, which is `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


def _check_driver(driver: str | None) -> None:
    if driver is not None:
        raise error(RuntimeError, f"driver={driver!r} chooses among CUDA's solvers. Leave it out.")


def _is_upper(UPLO: str) -> bool:
    if UPLO not in ("L", "l", "U", "u"):
        raise error(RuntimeError if isinstance(UPLO, str) else TypeError, f"`UPLO` must be 'L' or 'U', not {UPLO!r}.")
    return UPLO in "Uu"


@with_out
@autocast_float32
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SvdResult:
    """`A = U @ diag(S) @ Vh`, with `S` descending. Each pair of vectors is unique only up to its sign or phase.

    The vectors that `full_matrices` adds are arbitrary, and count as constants in derivatives. At repeated values,
    derivatives are as for `eigh`.

    >>> U, S, Vh = svd(flow.tensor([[0.0, 2.0], [3.0, 0.0], [0.0, 0.0]]), full_matrices=False)
    >>> U.shape, S
    (fluvial.Size([3, 2]), tensor([3., 2.]))
    """
    _check_driver(driver)
    return SvdResult(*spectral.svd(A, attributes=(flag(full_matrices, "full_matrices"),)))


@with_out
@autocast_float32
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, descending. Their gradient is finite even where they repeat:

    >>> A = flow.eye(2, requires_grad=True)
    >>> flow.autograd.grad(svdvals(A).sum(), A)[0].diagonal()
    tensor([1., 1.])
    """
    _check_driver(driver)
    return spectral.singular_values(A)[0]


@with_out
@autocast_float32
def eigh(input: Tensor, UPLO: str = "L") -> EigResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    Only the triangle `UPLO` is read. Derivatives take the matrix to stay Hermitian, so the gradient fills both.

    The vectors of exactly equal eigenvalues may turn freely, so a derivative through them is NaN or infinite. The
    gradient of the values alone is still right.

    >>> eigh(flow.tensor([[2.0, 99.0], [1.0, 2.0]])).eigenvalues
    tensor([1., 3.])
    """
    return EigResult(*spectral.eigh(input, attributes=(_is_upper(UPLO),)))


@with_out
@autocast_float32
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues that `eigh` gives.

    >>> eigvalsh(flow.tensor([[2.0, 1.0], [99.0, 2.0]]), UPLO="U")
    tensor([1., 3.])
    """
    return spectral.eigenvalues(input, attributes=(_is_upper(UPLO),))[0]


@with_out
@autocast_float32
def eig(input: Tensor) -> EigResult:
    """The eigenvalues of any square matrix, in no order, and its eigenvectors as columns of length 1. Both are complex.

    >>> eig(flow.tensor([[0.0, -1.0], [1.0, 0.0]])).eigenvalues
    tensor([0.+1.j, 0.-1.j])
    """
    return EigResult(*spectral.eig(input))


@with_out
@autocast_float32
def eigvals(input: Tensor) -> Tensor:
    """The eigenvalues that `eig` gives.

    >>> eigvals(flow.tensor([[2.0, 9.0], [0.0, 3.0]]))
    tensor([2.+0.j, 3.+0.j])
    """
    return spectral.general_eigenvalues(input)[0]


@with_out
@autocast_float32
def qr(A: Tensor, mode: str = "reduced") -> QrResult:
    """`A = Q @ R`, with orthonormal columns in `Q` and an upper triangular `R`.

    `mode="complete"` makes `Q` square, and `mode="r"` leaves it empty. Derivatives need the first `min(rows, columns)`
    columns of `A` to be independent.

    >>> qr(flow.tensor([[3.0], [4.0]])).R.abs()
    tensor([[5.]])
    """
    if mode not in ("reduced", "complete", "r"):
        kind = RuntimeError if isinstance(mode, str) else TypeError
        raise error(kind, f"`mode` must be 'reduced', 'complete' or 'r', not {mode!r}.")
    if mode == "r":
        (R,) = triangular.r_of_qr(A)
        return QrResult(R.new_empty(0), R)
    return QrResult(*triangular.qr(A, attributes=(mode == "complete",)))


@with_out
@autocast_float32
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `input = L @ L.mH`, or with `upper` its adjoint.

    Only that triangle is read. Derivatives take the matrix to stay Hermitian, so the gradient fills both.

    >>> cholesky(flow.tensor([[4.0, 2.0], [2.0, 10.0]]))
    tensor([[2., 0.],
            [1., 3.]])
    """
    return triangular.cholesky(input, attributes=(flag(upper, "upper"),))


@with_out
@autocast_float32
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyExResult:
    """`cholesky`, but failing is no error: `info` is the size of the first leading square that is not definite, or 0.

    >>> cholesky_ex(flow.ones(2, 2)).info
    tensor(2, dtype=fluvial.int32)
    """
    attributes = flag(upper, "upper"), flag(check_errors, "check_errors")
    return CholeskyExResult(*triangular.cholesky_with_info(input, attributes=attributes))


@with_out
def det(A: Tensor) -> Tensor:
    """The determinant. Its first and second derivatives are right at singular matrices too:

    >>> A = flow.tensor([[1.0, 2.0], [2.0, 4.0]], requires_grad=True)
    >>> flow.autograd.grad(det(A), A)[0]
    tensor([[ 4., -2.],
            [-2.,  1.]])
    """
    return lu.determinant(A)


@with_out
def slogdet(A: Tensor) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its magnitude, which does not overflow.

    >>> tuple(slogdet(flow.eye(3) * -1e30))
    (tensor(-1.), tensor(207.2327))
    """
    return SlogdetResult(*lu.log_determinant(A))
