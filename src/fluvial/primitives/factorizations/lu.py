"""What LU factorization gives: solutions, inverses and determinants.

With `checks`, a singular matrix is an error. Rules turn that off, and get NaN for that matrix alone.
"""

from __future__ import annotations

from collections.abc import Sequence

from fluvial.backends.numpy import lapack
from fluvial.core.meta import Meta
from fluvial.core.tensor import Tensor
from fluvial.primitives.arithmetic import conjugate
from fluvial.primitives.diagonals import diagonal
from fluvial.primitives.factorizations.base import Factorization, adjoint, matrices, real_numbers, square_size
from fluvial.primitives.reductions import sum_over

_SINGULAR = "a matrix is singular. Add a little to its diagonal, or use `svd` to leave out its null space."


def _per_matrix(x: Tensor) -> Tensor:
    return x[..., None, None]


def _trace(x: Tensor) -> Tensor:
    return _per_matrix(sum_over(diagonal(x, attributes=(0,)), (-1,)))


class Solve(Factorization):
    """The `x` for which `a @ x = b`."""

    routine = staticmethod(lapack.solve)
    failure = _SINGULAR
    linear_in = (("b",),)

    def infer(self, a: Meta, b: Meta, *, checks: bool) -> Meta:
        return matrices(b, square_size(a), b.shape[-1])

    def vjp(self, grad: Tensor, a: Tensor, out: Tensor, needs: Sequence[bool]) -> Sequence[Tensor | None]:
        of_b = solve(a.mT, grad, attributes=(False,))
        return -of_b @ out.mT if needs[0] else None, of_b


class Inverse(Factorization):
    routine = staticmethod(lapack.inverse)
    failure = _SINGULAR

    def infer(self, a: Meta, *, checks: bool) -> Meta:
        size = square_size(a)
        return matrices(a, size, size)

    def vjp_a(self, grad: Tensor, out: Tensor) -> Tensor:
        return -(out.mT @ grad @ out.mT)


class LogDeterminant(Factorization):
    result_names = ("sign", "magnitude")
    routine = staticmethod(lapack.log_determinant)
    is_holomorphic = False

    def infer(self, a: Meta) -> tuple[Meta, ...]:
        square_size(a)
        return a.fresh(a.shape[:-2]), real_numbers(a)

    def vjp_a(self, grad: Sequence[Tensor], a: Tensor, sign: Tensor) -> Tensor:
        of_sign, of_logarithm = grad
        if a.dtype.is_complex:  # the sign's angle is the logarithm's imaginary part
            turn = of_sign * conjugate(sign)
            of_logarithm = of_logarithm + (turn - conjugate(turn)) / 2
        return _per_matrix(of_logarithm) * adjoint(inverse(a, attributes=(False,)))


class Determinant(Factorization):
    routine = staticmethod(lapack.determinant)

    def infer(self, a: Meta) -> Meta:
        square_size(a)
        return a.fresh(a.shape[:-2])

    def vjp_a(self, grad: Tensor, a: Tensor) -> Tensor:
        return _per_matrix(grad) * cofactors(a)


class Cofactors(Factorization):
    """The determinant's gradient: `det(a) * inv(a).mT`, but defined for singular matrices too."""

    routine = staticmethod(lapack.cofactors)

    def infer(self, a: Meta) -> Meta:
        return a.fresh(a.shape)

    def vjp_a(self, grad: Tensor, a: Tensor) -> Tensor:
        return change_of_cofactors(a, grad)


class ChangeOfCofactors(Factorization):
    """The determinant's Hessian times `direction`. Only the derivatives beyond it need `a` to be invertible."""

    routine = staticmethod(lapack.change_of_cofactors)
    linear_in = (("direction",),)

    def infer(self, a: Meta, direction: Meta) -> Meta:
        return a.fresh(a.shape)

    def vjp_direction(self, grad: Tensor, a: Tensor) -> Tensor:
        return change_of_cofactors(a, grad)

    def vjp_a(self, grad: Tensor, a: Tensor, direction: Tensor) -> Tensor:
        inverted = inverse(a, attributes=(False,))
        p, q = inverted @ direction, inverted @ grad
        mixed = p @ q + q @ p - _trace(p) * q - _trace(q) * p
        third = mixed @ inverted + (_trace(p) * _trace(q) - _trace(p @ q)) * inverted
        return _per_matrix(determinant(a)) * third.mT


solve, inverse, log_determinant = Solve(), Inverse(), LogDeterminant()
determinant, cofactors, change_of_cofactors = Determinant(), Cofactors(), ChangeOfCofactors()
