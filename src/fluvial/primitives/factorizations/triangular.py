"""Factorizations with a triangular factor, and the solver for those."""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.backends.numpy import lapack
from fluvial.core.errors import error
from fluvial.core.meta import Meta
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.primitives.creation import copy_of, indices_along
from fluvial.primitives.diagonals import diagonal, heights
from fluvial.primitives.factorizations.base import (
    Factorization,
    adjoint,
    conjugated,
    matrices,
    matrix_sizes,
    skew,
    square_size,
    whole_numbers,
)
from fluvial.primitives.joining import embed
from fluvial.primitives.logic import choose
from fluvial.primitives.reductions import sum_over


def _lower_half(x: Tensor) -> Tensor:
    """The lower triangle, with half of the diagonal."""
    height = heights(x)
    return choose(height < 0, x, choose(height == 0, x / 2, 0))


def _left_divided(triangle: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    return solve_triangular(triangle, x, attributes=(upper, False))


class SolveTriangular(Factorization):
    """The `x` for which `a @ x = b`. It reads one triangle of `a`, and with `unit` takes ones for its diagonal."""

    routine = staticmethod(lapack.solve_triangular)
    linear_in = (("b",),)

    def infer(self, a: Meta, b: Meta, *, upper: bool, unit: bool) -> Meta:
        return matrices(b, square_size(a), b.shape[-1])

    def vjp(
        self, grad: Tensor, a: Tensor, out: Tensor, upper: bool, unit: bool, needs: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        of_b = solve_triangular(a.mT, grad, attributes=(not upper, unit))
        if not needs[0]:
            return None, of_b
        of_a = -of_b @ out.mT
        depth = heights(of_a) if upper else -heights(of_a)
        return choose(depth > 0 if unit else depth >= 0, of_a, 0), of_b


class Cholesky(Factorization):
    """`a = out @ out.mH`, or with `upper` the reverse. It reads one triangle, and its gradient fills both."""

    routine = staticmethod(lapack.cholesky)
    failure = "a matrix is not positive-definite. If it only misses by rounding, add a little to its diagonal."
    is_holomorphic = False

    def infer(self, a: Meta, *, upper: bool) -> Meta:
        size = square_size(a)
        return matrices(a, size, size)

    def vjp_a(self, grad: Tensor, out: Tensor, upper: bool) -> Tensor:
        # Murray, "Differentiation of the Cholesky decomposition" (2016).
        factor, grad = (out, adjoint(grad)) if upper else (adjoint(out), grad)
        inner = factor @ grad
        inner = choose(heights(inner) <= 0, inner, adjoint(inner)) / 2
        return adjoint(_left_divided(factor, adjoint(_left_divided(factor, inner, upper=True)), upper=True))


class CholeskyWithInfo(Factorization):
    """`info` is the size of the first leading square that is not positive-definite, or 0."""

    result_names = ("factor", "info")
    routine = staticmethod(lapack.cholesky_with_info)
    failure = Cholesky.failure
    is_holomorphic = False

    def infer(self, a: Meta, *, upper: bool, checks: bool) -> tuple[Meta, ...]:
        return cholesky.infer(a, upper=upper), whole_numbers(a)

    def vjp_a(self, grad: Sequence[Tensor], factor: Tensor, upper: bool) -> Tensor:
        return cholesky.vjp_a(grad[0], factor, upper)


class CholeskySolve(Factorization):
    """The `x` for which `factor @ factor.mH @ x = b`. It reads the lower triangle, and its gradient fills both."""

    routine = staticmethod(lapack.cholesky_solve)
    failure = "the factor has a zero on its diagonal, so the matrix is singular."
    linear_in = (("b",),)
    is_holomorphic = False

    def infer(self, factor: Meta, b: Meta, *, checks: bool) -> Meta:
        return matrices(b, *b.shape[-2:])

    def vjp(self, grad: Tensor, factor: Tensor, out: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        of_b = cholesky_solve(factor, grad, attributes=(False,))
        if not needs[0]:
            return None, of_b
        half = of_b @ adjoint(out)
        return -(half + adjoint(half)) @ factor, of_b


class Qr(Factorization):
    """`a = q @ r`. With `full`, more columns make `q` square."""

    result_names = ("q", "r")
    routine = staticmethod(lapack.qr)
    is_holomorphic = False

    def infer(self, a: Meta, *, full: bool) -> tuple[Meta, ...]:
        rows, columns = matrix_sizes(a)
        k = rows if full else min(rows, columns)
        return matrices(a, rows, k), matrices(a, k, columns)

    def vjp_a(self, grad: Sequence[Tensor], q: Tensor, r: Tensor) -> Tensor:
        of_q, of_r = grad
        k, columns = r.shape[-2:]
        if k > columns:
            raise error(
                RuntimeError,
                f"`qr` of {k} by {columns} matrices has no derivative with mode='complete', because the last columns"
                " of Q are not unique. Use mode='reduced'.",
            )
        within = adjoint(q) @ of_q
        turn = q @ _lower_half(skew(within - of_r @ adjoint(r)))
        if q.shape[-2] > k:
            turn = turn + of_q - q @ within
        # Only the first k columns of `a` decide `q`.
        through_q = adjoint(_left_divided(r[..., :k], adjoint(turn), upper=True))
        return q @ of_r + (through_q if k == columns else embed(through_q, attributes=(-1, 0, 1, columns)))


class ROfQr(Factorization):
    result_names = ("r",)
    routine = staticmethod(lapack.r_of_qr)

    def infer(self, a: Meta) -> Meta:
        rows, columns = matrix_sizes(a)
        return matrices(a, min(rows, columns), columns)

    def decompose(self, a: Tensor) -> tuple[Tensor]:
        return (qr(a, attributes=(False,))[1],)


class Reflections(Factorization):
    """`r`, with the vectors of the reflections that make `q` below its diagonal; and their scales."""

    result_names = ("packed", "scales")
    routine = staticmethod(lapack.reflections)

    def infer(self, a: Meta) -> tuple[Meta, ...]:
        sizes = matrix_sizes(a)
        return matrices(a, *sizes), a.fresh((*a.shape[:-2], min(sizes)))

    def decompose(self, a: Tensor) -> tuple[Tensor, Tensor]:
        """Householder's algorithm, with LAPACK's signs."""
        rows, columns, real = indices_along(a[..., :1], -2), indices_along(a[..., :1, :], -1), dtypes.real_part(a.dtype)
        scales = diagonal(a, attributes=(0,)).unsqueeze(-2) * 0
        for step in range(scales.shape[-1]):
            head, tail = a[..., step, step, None, None], choose(rows > step, a[..., step, None], 0)
            rest = sum_over(copy_of(tail * conjugated(tail), real), (-2,), keepdim=True)
            is_done = (rest == 0) & (head == conjugated(head))
            length = choose(is_done, 1, rest + copy_of(head * conjugated(head), real)) ** 0.5
            target = choose(copy_of(head, real) < 0, length, -length)
            scale, vector = choose(is_done, 0, 1 - head / target), choose(rows == step, 1, tail / (head - target))
            a = choose(columns < step, a, a - conjugated(scale) * vector * (adjoint(vector) @ a))
            a = choose((columns == step) & (rows > step), vector, a)
            scales = choose(indices_along(scales, -1) == step, scale, scales)
        return a, scales.squeeze(-2)


cholesky_with_info, cholesky_solve, reflections = CholeskyWithInfo(), CholeskySolve(), Reflections()
solve_triangular, cholesky, qr, r_of_qr = SolveTriangular(), Cholesky(), Qr(), ROfQr()
