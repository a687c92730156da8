"""Pseudoinverses and least squares. Singular values up to a tolerance count as 0, and derivatives keep that rank."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.backends.numpy import lapack
from fluvial.core.meta import Meta
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.primitives.factorizations.base import Factorization, adjoint, matrices, matrix_sizes, real_numbers
from fluvial.primitives.factorizations.spectral import Svd


def _through_pseudoinverse(grad: Tensor, a: Tensor, inverse: Tensor) -> Tensor:
    """Golub and Pereyra (1973), ordered so that no product is a square of the longer side."""
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_through_pseudoinverse(adjoint(grad), adjoint(a), adjoint(inverse)))
    back = adjoint(inverse)
    of_range, of_kernel = adjoint(grad) @ (inverse @ back), back @ (inverse @ adjoint(grad))
    return of_range - a @ (inverse @ of_range) + of_kernel - of_kernel @ (inverse @ a) - back @ (grad @ back)


class Pseudoinverse(Factorization):
    """The tolerances hold a number for each matrix. With `hermitian`, it reads the lower triangle."""

    routine = staticmethod(lapack.pseudoinverse)
    failure = Svd.failure
    is_holomorphic = False

    def infer(self, a: Meta, atol: Meta, rtol: Meta, *, hermitian: bool) -> Meta:
        rows, columns = matrix_sizes(a)
        return a.fresh((*a.shape[:-2], columns, rows))

    def vjp_a(self, grad: Tensor, a: Tensor, out: Tensor) -> Tensor:
        return _through_pseudoinverse(grad, a, out)


class LeastSquares(Factorization):
    """`pseudoinverse(a) @ b`, without the rounding of that matrix. The singular `values` count as constants."""

    result_names = ("x", "rank", "values")
    routine = staticmethod(lapack.least_squares)
    failure = Svd.failure
    is_holomorphic = False

    def infer(self, a: Meta, b: Meta, atol: Meta, rtol: Meta) -> tuple[Meta, ...]:
        rows, columns = matrix_sizes(a)
        return (
            matrices(b, columns, b.shape[-1]),
            a.fresh(a.shape[:-2], dtypes.int64),
            real_numbers(a, min(rows, columns)),
        )

    def vjp(
        self, grad: Sequence[Tensor], a: Tensor, b: Tensor, atol: Tensor, rtol: Tensor, needs: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        inverse = pseudoinverse(a, atol, rtol, attributes=(False,))
        of_a = _through_pseudoinverse(grad[0] @ adjoint(b), a, inverse) if needs[0] else None
        return of_a, adjoint(inverse) @ grad[0], None, None


pseudoinverse, least_squares = Pseudoinverse(), LeastSquares()
