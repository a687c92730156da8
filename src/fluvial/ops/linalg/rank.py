"""What singular values decide: ranks, condition numbers, pseudoinverses and least squares."""

from __future__ import annotations

import math
from typing import NamedTuple

from fluvial.core.autocasting import autocast_float32
from fluvial.core.errors import error
from fluvial.core.meta import broadcast_shapes
from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import flag, real_number
from fluvial.ops.forms import with_out
from fluvial.ops.limits import finfo
from fluvial.ops.linalg.arguments import holds_vectors, with_batch
from fluvial.ops.linalg.factorizations import eigvalsh, svdvals
from fluvial.ops.linalg.norms import matrix_norm
from fluvial.ops.maths.complex_numbers import real
from fluvial.primitives.factorizations.base import matrix_sizes, square_size
from fluvial.primitives.factorizations.least_squares import least_squares, pseudoinverse
from fluvial.primitives.factorizations.lu import inverse
from fluvial.primitives.logic import choose
from fluvial.primitives.matmul import check_same_dtype

__all__ = ["cond", "lstsq", "matrix_rank", "pinv"]

Tolerance = float | Tensor | None


class LstsqResult(NamedTuple):
    """The solution, its squared errors, and the matrix's rank and singular values. Those not computed are empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _with_tolerances(A: Tensor, atol: Tolerance, rtol: Tolerance, hermitian: bool = False) -> list[Tensor]:
    """`A` and its two tolerances, with one batch shape. Without either, values within rounding of 0 count as 0."""
    sizes = matrix_sizes(tensor_argument(A))
    if flag(hermitian, "hermitian"):
        square_size(A._meta)

    def as_tensor(tolerance: float | Tensor, name: str) -> Tensor:
        if not isinstance(tolerance, Tensor):
            return A.new_full((), real_number(tolerance, name), dtype=dtypes.float64)
        if tolerance.dtype.is_complex:
            raise error(RuntimeError, f"`{name}` must be real, but is {tolerance.dtype}.")
        return tolerance.detach().double()

    absolute = as_tensor(0 if atol is None else atol, "atol")
    relative = as_tensor(finfo(A.dtype).eps * max(sizes) if rtol is None else rtol, "rtol")
    if rtol is None and atol is not None:
        relative = choose(absolute > 0, 0, relative)
    batch = broadcast_shapes(A.shape[:-2], absolute.shape, relative.shape)
    return [with_batch(A, batch), absolute.expand(batch), relative.expand(batch)]


def _check_alone(name: str, atol: Tolerance, rtol: Tolerance) -> None:
    if atol is not None or rtol is not None:
        raise error(TypeError, f"`{name}` cannot be given with `atol` or `rtol`. Leave it out.")


@with_out
@autocast_float32
def matrix_rank(
    input: Tensor, tol: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """How many singular values exceed both `atol`, and `rtol` times the largest. `tol` is `atol` with `rtol=0`.

    >>> matrix_rank(flow.tensor([[1.0, 2.0], [2.0, 4.0]]))
    tensor(1)
    """
    if tol is not None:
        _check_alone("tol", atol, rtol)
        atol, rtol = tol, 0
    A, absolute, relative = _with_tolerances(input, atol, rtol, hermitian)
    values = eigvalsh(A.detach()).abs() if hermitian else svdvals(A.detach())
    if values.shape[-1]:
        absolute = absolute.maximum(relative * values.amax(-1))
    return (values > absolute.unsqueeze(-1)).sum(-1)


@with_out
def pinv(
    input: Tensor, rcond: Tolerance = None, hermitian: bool = False, *, atol: Tolerance = None, rtol: Tolerance = None
) -> Tensor:
    """The pseudoinverse, from the singular values that `matrix_rank` counts. `rcond` is another name for `rtol`.

    >>> pinv(flow.tensor([[1.0, 1.0]]))
    tensor([[0.5000],
            [0.5000]])
    """
    if rcond is not None:
        _check_alone("rcond", atol, rtol)
        rtol = rcond
    return pseudoinverse(*_with_tolerances(input, atol, rtol, hermitian), attributes=(bool(hermitian),))


@with_out
@autocast_float32
def lstsq(input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LstsqResult:
    """The smallest `X` that minimizes the norm of `input @ X - b`, with `rcond` as in `pinv`.

    It always comes from the singular values, and `driver` says which other results are filled in: "gelsy" gives the
    rank; "gels" the squared residuals of tall matrices; "gelsd" and "gelss" the rank, the singular values, and those
    residuals if every matrix has full rank.

    >>> lstsq(flow.ones(3, 1), flow.tensor([1.0, 2.0, 6.0])).solution
    tensor([3.])
    """
    rows, columns = matrix_sizes(tensor_argument(input))
    driver = "gelsy" if driver is None else driver.lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise error(RuntimeError, f"`driver` must be 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}.")
    is_vector = holds_vectors(b, input)
    B = b.unsqueeze(-1) if is_vector else b
    if not 0 <= input.ndim - b.ndim <= 1 or B.ndim != input.ndim or B.shape[-2] != rows:
        raise error(RuntimeError, f"no X fits A @ X = B, where A is {list(input.shape)} and B is {list(b.shape)}.")
    check_same_dtype(input._meta, b._meta)
    batch = broadcast_shapes(input.shape[:-2], B.shape[:-2])
    if rcond is not None and real_number(rcond, "rcond") < 0:  # LAPACK's way to ask for the machine's precision
        rcond = finfo(input.dtype).eps
    A, atol, rtol = _with_tolerances(with_batch(input, batch), None, 0 if driver == "gels" else rcond)
    X, rank, values = least_squares(A, with_batch(B, batch), atol, rtol)
    own = tuple(slice(size) for size in input.shape[:-2])
    rank, values = rank[own], values.detach()[own]
    has_values = driver in ("gelsd", "gelss")
    has_residuals = rows > columns and (driver == "gels" or (has_values and (rank == columns).all()))
    misses = A @ X - B if has_residuals else X[..., :0]
    residuals = real(misses * misses.conj()).sum(-2)
    return LstsqResult(
        X.squeeze(-1) if is_vector else X,
        residuals if has_residuals else residuals.flatten(),
        rank.new_empty(0) if driver == "gels" else rank,
        values if has_values else values.new_empty(0),
    )


@with_out
@autocast_float32
def cond(input: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number: a matrix's `matrix_norm` times its inverse's. By default, the 2-norm.

    >>> cond(flow.tensor([[4.0, 0.0], [0.0, 0.5]]))
    tensor(8.)
    """
    if 0 in matrix_sizes(tensor_argument(input)) and p in (None, 1, -1, 2, -2, math.inf, -math.inf):
        return input.new_zeros(input.shape[:-2], dtype=dtypes.real_part(input.dtype))
    if p is None or p in (2, -2):
        values = svdvals(input)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    square_size(input._meta)
    if p == "nuc":
        values = svdvals(input)
        return (values.sum(-1) * values.reciprocal().sum(-1)).nan_to_num(math.inf, math.inf)
    return (matrix_norm(input, p) * matrix_norm(inverse(input, attributes=(False,)), p)).nan_to_num(math.inf, math.inf)
