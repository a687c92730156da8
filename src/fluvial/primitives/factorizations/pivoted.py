"""LU and LDL factorizations themselves, and their pivots."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.backends.numpy import pivoting
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call, Labels
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.primitives.diagonals import heights
from fluvial.primitives.factorizations.base import (
    Factorization,
    conjugated,
    matrices,
    matrix_sizes,
    square_size,
    whole_numbers,
)
from fluvial.primitives.factorizations.triangular import solve_triangular
from fluvial.primitives.indexing import picked
from fluvial.primitives.joining import embed, labels_except
from fluvial.primitives.logic import choose


class RowOrder(Factorization):
    """The row that each place holds after the swaps in `pivots`, or with `inverse` the place of each row."""

    routine = staticmethod(pivoting.row_order)
    failure = "each pivot must be the number of a row, counted from 1, as `lu_factor` gives them."

    def infer(self, pivots: Meta, *, rows: int, inverse: bool) -> Meta:
        return pivots.fresh((*pivots.shape[:-1], rows), dtypes.int64)

    def labels(self, call: Call) -> Labels:
        return labels_except(call, -1)


def swapped_rows(x: Tensor, pivots: Tensor, *, undo: bool = False) -> Tensor:
    order = row_order(pivots, attributes=(x.shape[-2], undo))
    return picked(x, order.unsqueeze(-1).expand(x.shape), -2)


class LuFactor(Factorization):
    """`swapped_rows(a, pivots) = l @ u`, both packed in one matrix. `info` numbers the first pivot that is 0."""

    result_names = ("lu", "pivots", "info")
    routine = staticmethod(pivoting.lu_factor)
    failure = "a matrix is singular, so its factors cannot solve anything. `lu` and `lu_factor_ex` allow that."

    def infer(self, a: Meta, *, checks: bool) -> tuple[Meta, ...]:
        sizes = matrix_sizes(a)
        return matrices(a, *sizes), whole_numbers(a, min(sizes)), whole_numbers(a)

    def vjp_a(self, grad: Sequence[Tensor], lu: Tensor, pivots: Tensor) -> Tensor:
        rows, columns = lu.shape[-2:]
        k = min(rows, columns)
        square, of_square = lu[..., :k, :k], grad[0][..., :k, :k]
        is_lower, is_diagonal = heights(square) < 0, heights(square) == 0

        def through_l(x: Tensor) -> Tensor:
            return solve_triangular(square.mT, x, attributes=(True, True))

        def through_u(x: Tensor) -> Tensor:
            return solve_triangular(square, x.mT, attributes=(True, False)).mT

        # What lies outside the leading square was divided by one of its two factors.
        if columns > k:
            of_rest = through_l(grad[0][..., k:])
            of_square = of_square - choose(is_lower, of_rest @ lu[..., k:].mT, 0)
        elif rows > k:
            of_rest = through_u(grad[0][..., k:, :])
            of_square = of_square - choose(is_lower, 0, lu[..., k:, :].mT @ of_rest)
        lower, upper = choose(is_lower, square, is_diagonal), choose(is_lower, 0, square)
        of_a = through_l(through_u(choose(is_lower, lower.mT @ of_square, of_square @ upper.mT)))
        if rows != columns:
            dim, size = -1 if columns > k else -2, max(rows, columns)
            of_a = embed(of_a, attributes=(dim, 0, 1, size)) + embed(of_rest, attributes=(dim, k, 1, size))
        return swapped_rows(of_a, pivots, undo=True)


class ZeroPivot(Factorization):
    """`LuFactor`'s `info` alone, for just the matrices that `Inverse` and `Solve` fail on."""

    routine = staticmethod(pivoting.zero_pivot)

    def infer(self, a: Meta) -> Meta:
        square_size(a)
        return whole_numbers(a)


def _no_derivative() -> Exception:
    return error(NotImplementedError, "the derivative of LDL factors is not implemented. Use `solve` or `lu_factor`.")


class LdlFactor(Factorization):
    """Bunch and Kaufman's factorization, from the lower triangle, packed as by LAPACK's `sytrf`."""

    result_names = ("factors", "pivots", "info")
    routine = staticmethod(pivoting.ldl_factor)
    failure = "a matrix is singular, so its factors cannot solve anything. `ldl_factor_ex` allows that."

    def infer(self, a: Meta, *, hermitian: bool, checks: bool) -> tuple[Meta, ...]:
        size = square_size(a)
        return matrices(a, size, size), whole_numbers(a, size), whole_numbers(a)

    def vjp_a(self, grad: Sequence[Tensor]) -> Tensor:
        raise _no_derivative()


class LdlSolve(Factorization):
    routine = staticmethod(pivoting.ldl_solve)
    failure = "the pivots must be rows counted from 1, with negative ones in pairs, as `ldl_factor` gives them."
    linear_in = (("b",),)

    def infer(self, factors: Meta, pivots: Meta, b: Meta, *, hermitian: bool) -> Meta:
        return matrices(b, *b.shape[-2:])

    def vjp_factors(self, grad: Tensor) -> Tensor:
        raise _no_derivative()

    def vjp_b(self, grad: Tensor, factors: Tensor, pivots: Tensor, hermitian: bool) -> Tensor:
        transposed = conjugated(factors) if hermitian else factors
        return ldl_solve(transposed, pivots, grad, attributes=(hermitian,))


row_order, lu_factor, zero_pivot, ldl_factor, ldl_solve = RowOrder(), LuFactor(), ZeroPivot(), LdlFactor(), LdlSolve()
