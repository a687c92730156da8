"""Factorizations, solvers and determinants. Each works on the last two dimensions, and the others are a batch."""

from __future__ import annotations

from typing import NamedTuple

from fluvial.core.errors import error
from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.forms import with_out
from fluvial.primitives.factorizations import lu, spectral, triangular
from fluvial.primitives.factorizations.base import LinAlgError, matrix_sizes, square_size
from fluvial.primitives.matmul import check_same_dtype

__all__ = [
    "LinAlgError", "cholesky", "det", "eigh", "eigvalsh", "inv", "qr", "slogdet", "solve", "solve_triangular", "svd",
    "svdvals",
]  # fmt: skip


class SvdResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QrResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _flag(name: str, value: bool) -> bool:
    if not isinstance(value, bool):
        raise error(TypeError, f"`{name}` must be True or False, but got {value!r}.")
    return value


def _check_driver(driver: str | None) -> None:
    if driver is not None:
        raise error(RuntimeError, f"driver={driver!r} chooses among CUDA's solvers. Leave it out.")


def _is_upper(UPLO: str) -> bool:
    if UPLO not in ("L", "l", "U", "u"):
        raise error(RuntimeError if isinstance(UPLO, str) else TypeError, f"`UPLO` must be 'L' or 'U', not {UPLO!r}.")
    return UPLO in "Uu"


@with_out
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SvdResult:
    """`A = U @ diag(S) @ Vh`, with `S` descending. Each pair of vectors is unique only up to its sign or phase.

    The vectors that `full_matrices` adds are arbitrary, and count as constants in derivatives. At repeated values,
    derivatives are as for `eigh`.

    >>> U, S, Vh = svd(flow.tensor([[0.0, 2.0], [3.0, 0.0], [0.0, 0.0]]), full_matrices=False)
    >>> U.shape, S
    (fluvial.Size([3, 2]), tensor([3., 2.]))
    """
    _check_driver(driver)
    return SvdResult(*spectral.svd(A, attributes=(_flag("full_matrices", full_matrices),)))


@with_out
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, descending. Their gradient is finite even where they repeat:

    >>> A = flow.eye(2, requires_grad=True)
    >>> flow.autograd.grad(svdvals(A).sum(), A)[0].diagonal()
    tensor([1., 1.])
    """
    _check_driver(driver)
    return spectral.singular_values(A)[0]


@with_out
def eigh(input: Tensor, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    Only the triangle `UPLO` is read. Derivatives take the matrix to stay Hermitian, so the gradient fills both.

    Where eigenvalues are exactly equal, derivatives stay finite by leaving out how their vectors turn into each other.
    The gradient of the values, or of their whole subspace, is still right. That of a matrix function such as a square
    root, and second derivatives of the values, then lack a term.

    >>> eigh(flow.tensor([[2.0, 99.0], [1.0, 2.0]])).eigenvalues
    tensor([1., 3.])
    """
    return EighResult(*spectral.eigh(input, attributes=(_is_upper(UPLO),)))


@with_out
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues that `eigh` gives.

    >>> eigvalsh(flow.tensor([[2.0, 1.0], [99.0, 2.0]]), UPLO="U")
    tensor([1., 3.])
    """
    return spectral.eigenvalues(input, attributes=(_is_upper(UPLO),))[0]


@with_out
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
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` for which `input = L @ L.mH`, or with `upper` its adjoint.

    Only that triangle is read. Derivatives take the matrix to stay Hermitian, so the gradient fills both.

    >>> cholesky(flow.tensor([[4.0, 2.0], [2.0, 10.0]]))
    tensor([[2., 0.],
            [1., 3.]])
    """
    return triangular.cholesky(input, attributes=(_flag("upper", upper),))


def _system(A: Tensor, B: Tensor, left: bool) -> list[Tensor]:
    """The two sides of `A @ X = B`, with one batch shape. `X @ A = B` is transposed into that form."""
    size, (rows, columns) = square_size(tensor_argument(A)), matrix_sizes(tensor_argument(B))
    check_same_dtype(A._meta, B._meta)
    if size != (rows if _flag("left", left) else columns):
        equation = "A @ X = B" if left else "X @ A = B"
        raise error(RuntimeError, f"no X fits {equation}, where A is {size} by {size} and B is {rows} by {columns}.")
    batch = broadcast_shapes(A.shape[:-2], B.shape[:-2])
    sides = (A, B) if left else (A.mT, B.mT)
    return [x if x.shape[:-2] == batch else x.expand(*batch, *x.shape[-2:]) for x in sides]


@with_out
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The `X` for which `A @ X = B`, or without `left`, `X @ A = B`. Batches broadcast.

    `B` holds vectors if it has one dimension, or the shape `A.shape[:-1]`.

    >>> solve(flow.tensor([[2.0, 0.0], [1.0, 1.0]]), flow.tensor([2.0, 4.0]))
    tensor([1., 3.])
    """
    is_vector = tensor_argument(B).ndim == 1 or (B.ndim > 1 and B.shape == tensor_argument(A).shape[:-1])
    if is_vector and not left:
        raise error(RuntimeError, f"`left=False` needs matrices, but B of {list(B.shape)} is vectors. Unsqueeze it.")
    X = lu.solve(*_system(A, B.unsqueeze(-1) if is_vector else B, left), attributes=(True,))
    return X.squeeze(-1) if is_vector else X if left else X.mT


@with_out
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve`, for one triangle of `input`. A zero on its diagonal gives infinities or NaN, and no error.

    >>> solve_triangular(flow.tensor([[2.0, 99.0], [1.0, 1.0]]), flow.tensor([[2.0], [4.0]]), upper=False)
    tensor([[1.],
            [3.]])
    """
    attributes = _flag("upper", upper) == left, _flag("unitriangular", unitriangular)
    X = triangular.solve_triangular(*_system(input, B, left), attributes=attributes)
    return X if left else X.mT


@with_out
def inv(A: Tensor) -> Tensor:
    """The inverse. To multiply by it, `solve` is faster and more accurate.

    >>> inv(flow.tensor([[4.0]]))
    tensor([[0.2500]])
    """
    return lu.inverse(A, attributes=(True,))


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
