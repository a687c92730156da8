"""Singular values and eigenvalues, with their vectors.

The vectors of a repeated value may turn freely within their space, so they have no derivative. A gradient through them
is then NaN or infinite: any finite choice would silently give a wrong one for matrix functions, such as a square root.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from fluvial.backends.numpy import lapack
from fluvial.core.meta import Meta
from fluvial.core.primitive import Call
from fluvial.core.promotion import promote_types
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.primitives.arithmetic import conjugate
from fluvial.primitives.creation import copy_of, indices_along
from fluvial.primitives.diagonals import diagonal, on_diagonal
from fluvial.primitives.factorizations.base import (
    Factorization,
    adjoint,
    matrices,
    matrix_sizes,
    real_numbers,
    skew,
    square_size,
)
from fluvial.primitives.factorizations.lu import solve
from fluvial.primitives.logic import choose


def _reciprocal_or_zero(x: Tensor) -> Tensor:
    return 1 / choose(x == 0, math.inf, x)


def _rotation(twist: Tensor, values: Tensor) -> Tensor:
    """Two vectors turn into each other the faster, the closer their values are."""
    gaps = values.unsqueeze(-2) - values.unsqueeze(-1)
    is_own = indices_along(gaps, -2) == indices_along(gaps, -1)
    return choose(is_own, 0, twist / choose(is_own, 1, 2 * gaps))


class Svd(Factorization):
    """`a = u @ diag(s) @ vh`. With `full`, more vectors make `u` and `vh` square; those count as constants."""

    result_names = ("u", "s", "vh")
    routine = staticmethod(lapack.svd)
    failure = "the algorithm did not converge. Check the matrix for NaN with `isnan`."
    is_holomorphic = fills_missing_gradients = False

    def infer(self, a: Meta, *, full: bool) -> tuple[Meta, ...]:
        rows, columns = matrix_sizes(a)
        k = min(rows, columns)
        return matrices(a, rows, rows if full else k), real_numbers(a, k), matrices(a, columns if full else k, columns)

    def vjp_a(self, grad: Sequence[Tensor | None], u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
        # Townsend, "Differentiating the singular value decomposition" (2016).
        of_u, of_s, of_vh = grad
        k = s.shape[-1]
        u, vh = u[..., :k], vh[..., :k, :]
        if of_s is not None and of_u is None and of_vh is None:
            return (u * of_s.unsqueeze(-2)) @ vh

        left: Any = 0
        right: Any = 0
        outside = []  # what moves the vectors out of their span, if that is not the whole space
        if of_u is not None:
            within = adjoint(u) @ of_u[..., :k]
            left = skew(within)
            if u.shape[-2] > k:
                outside.append(((of_u[..., :k] - u @ within) * _reciprocal_or_zero(s).unsqueeze(-2)) @ vh)
        if of_vh is not None:
            within = of_vh[..., :k, :] @ adjoint(vh)
            right = -skew(within)
            if vh.shape[-1] > k:
                outside.append(u @ ((of_vh[..., :k, :] - within @ vh) * _reciprocal_or_zero(s).unsqueeze(-1)))
        inner = (left - right) * _reciprocal_or_zero(s.unsqueeze(-2) + s.unsqueeze(-1)) / 2
        inner = inner + _rotation(left + right, s)
        return sum(outside, u @ (inner if of_s is None else inner + on_diagonal(of_s, k, k)) @ vh)


class SingularValues(Factorization):
    result_names = ("s",)
    routine = staticmethod(lapack.singular_values)
    failure = Svd.failure

    def infer(self, a: Meta) -> Meta:
        return real_numbers(a, min(matrix_sizes(a)))

    def decompose(self, a: Tensor) -> tuple[Tensor]:
        return (svd(a, attributes=(False,))[1],)


class Eigh(Factorization):
    """`a = vectors @ diag(values) @ vectors.mH`. It reads one triangle, and its gradient is Hermitian."""

    result_names = ("values", "vectors")
    routine = staticmethod(lapack.eigh)
    is_holomorphic = fills_missing_gradients = False

    def infer(self, a: Meta, *, upper: bool) -> tuple[Meta, ...]:
        size = square_size(a)
        return real_numbers(a, size), matrices(a, size, size)

    def vjp_a(self, grad: Sequence[Tensor | None], values: Tensor, vectors: Tensor) -> Tensor:
        of_values, of_vectors = grad
        moves = [] if of_values is None else [vectors * of_values.unsqueeze(-2)]
        if of_vectors is not None:
            moves.append(vectors @ _rotation(skew(adjoint(vectors) @ of_vectors), values))
        return sum(moves[1:], moves[0]) @ adjoint(vectors)


class Eigenvalues(Factorization):
    result_names = ("values",)
    routine = staticmethod(lapack.eigenvalues)

    def infer(self, a: Meta, *, upper: bool) -> Meta:
        return real_numbers(a, square_size(a))

    def decompose(self, a: Tensor, *, upper: bool) -> tuple[Tensor]:
        return (eigh(a, attributes=(upper,))[0],)


class Eig(Factorization):
    """`a @ vectors = vectors @ diag(values)`, in complex numbers, with vectors of length 1."""

    result_names = ("values", "vectors")
    routine = staticmethod(lapack.eig)
    failure = "the algorithm did not converge. Check the matrix for NaN and infinities with `isfinite`."
    is_holomorphic = fills_missing_gradients = False

    def infer(self, a: Meta) -> tuple[Meta, ...]:
        size = square_size(a)
        like = a.fresh(a.shape, promote_types(a.dtype, dtypes.complex64))
        return like.fresh(a.shape[:-1]), matrices(like, size, size)

    def vjp_a(self, grad: Sequence[Tensor | None], values: Tensor, vectors: Tensor, call: Call) -> Tensor:
        # Boeddeker and others, "On the computation of complex-valued gradients" (2017).
        of_values, of_vectors = grad
        size, back = values.shape[-1], adjoint(vectors)
        terms = [] if of_values is None else [on_diagonal(of_values, size, size)]
        if of_vectors is not None:
            within = back @ of_vectors
            stretch = copy_of(diagonal(within, attributes=(0,)), dtypes.real_part(values.dtype))
            terms.append(2 * _rotation(within - back @ (vectors * stretch.unsqueeze(-2)), conjugate(values)))
        return copy_of(solve(back, sum(terms[1:], terms[0]) @ back, attributes=(False,)), call.operands[0].dtype)


class GeneralEigenvalues(Factorization):
    result_names = ("values",)
    routine = staticmethod(lapack.general_eigenvalues)
    failure = Eig.failure

    def infer(self, a: Meta) -> Meta:
        return eig.infer(a)[0]

    def decompose(self, a: Tensor) -> tuple[Tensor]:
        return (eig(a)[0],)


eig, general_eigenvalues = Eig(), GeneralEigenvalues()
svd, singular_values, eigh, eigenvalues = Svd(), SingularValues(), Eigh(), Eigenvalues()
