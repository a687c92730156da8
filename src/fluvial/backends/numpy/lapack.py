"""Factorizations of batches of matrices, on LAPACK. Each function returns its results, or raises `LinAlgError`.

NumPy loops over the batch in C, and computes in double precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.linalg import LinAlgError


def distinct(a: ndarray) -> ndarray:
    """`a` without the repeats of a broadcast batch, so that each matrix is factored once."""
    return a[tuple(slice(None) if stride else slice(1) for stride in a.strides[:-2])]


def doubled(a: ndarray) -> ndarray:
    return a.astype(np.promote_types(a.dtype, np.float64), copy=False)


def routine(name: str, like: ndarray) -> Any:
    """LAPACK's routine for one matrix of `like`'s dtype."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=like.dtype)


def refuse_failures(info: ndarray, checks: bool) -> ndarray:
    if checks and info.any():
        raise LinAlgError
    return info


def _nan_where(excluded: ndarray, function: Callable[[ndarray], Sequence[ndarray]], a: ndarray) -> Sequence[ndarray]:
    """`function(a)`, with NaN for the `excluded` matrices, which it never sees."""
    if not excluded.any():
        return function(a)
    results = function(np.where(excluded[..., None, None], np.eye(*a.shape[-2:], dtype=a.dtype), a))
    return [np.where(np.expand_dims(excluded, tuple(range(excluded.ndim - x.ndim, 0))), np.nan, x) for x in results]


def _on_finite(function: Callable[[ndarray], Sequence[ndarray]], a: ndarray) -> Sequence[ndarray]:
    """LAPACK's iterations may never end on other matrices."""
    return _nan_where(~np.isfinite(a).all((-2, -1)), function, a)


def _refuse_nan(a: ndarray) -> ndarray:
    if np.isnan(a).any():
        raise LinAlgError
    return a


def svd(a: ndarray, *, full: bool) -> Sequence[ndarray]:
    return _on_finite(lambda a: np.linalg.svd(a, full), _refuse_nan(a))


def singular_values(a: ndarray) -> Sequence[ndarray]:
    return _on_finite(lambda a: [np.linalg.svdvals(a)], _refuse_nan(a))


def eigh(a: ndarray, *, upper: bool) -> Sequence[ndarray]:
    return _on_finite(lambda a: np.linalg.eigh(a, "U" if upper else "L"), np.triu(a) if upper else np.tril(a))


def eigenvalues(a: ndarray, *, upper: bool) -> Sequence[ndarray]:
    return _on_finite(lambda a: [np.linalg.eigvalsh(a, "U" if upper else "L")], np.triu(a) if upper else np.tril(a))


def _refuse_infinite(a: ndarray) -> ndarray:
    if not np.isfinite(a).all():
        raise LinAlgError
    return a


def eig(a: ndarray) -> Sequence[ndarray]:
    return np.linalg.eig(_refuse_infinite(a))


def general_eigenvalues(a: ndarray) -> Sequence[ndarray]:
    return [np.linalg.eigvals(_refuse_infinite(a))]


def _inverted(values: ndarray, atol: ndarray, rtol: ndarray) -> ndarray:
    """The reciprocals of singular values or eigenvalues, with 0 for those within the tolerances."""
    threshold = np.maximum(atol, rtol * abs(values).max(-1, initial=0))
    return np.where(abs(values) <= threshold[..., None], 0, 1 / values)


def pseudoinverse(a: ndarray, atol: ndarray, rtol: ndarray, *, hermitian: bool) -> Sequence[ndarray]:
    if hermitian:
        s, u = eigh(distinct(a), upper=False)
        vh = u.conj().mT
    else:
        u, s, vh = svd(distinct(a), full=False)
    return [(vh.conj().mT * _inverted(s, atol, rtol)[..., None, :]) @ u.conj().mT]


def least_squares(a: ndarray, b: ndarray, atol: ndarray, rtol: ndarray) -> Sequence[ndarray]:
    u, s, vh = svd(doubled(distinct(a)), full=False)
    inverted = _inverted(s, atol, rtol)
    return vh.conj().mT @ (inverted[..., None] * (u.conj().mT @ b)), np.count_nonzero(inverted, -1), s


def reflections(a: ndarray) -> Sequence[ndarray]:
    transposed, scales = np.linalg.qr(a, "raw")
    return transposed.mT, scales


def qr(a: ndarray, *, full: bool) -> Sequence[ndarray]:
    return np.linalg.qr(a, "complete" if full else "reduced")


def r_of_qr(a: ndarray) -> Sequence[ndarray]:
    return [np.asarray(np.linalg.qr(a, "r"))]


def cholesky(a: ndarray, *, upper: bool) -> Sequence[ndarray]:
    return [_refuse_nan(np.linalg.cholesky(a, upper=upper))]  # not every LAPACK notices a NaN


def cholesky_with_info(a: ndarray, *, upper: bool, checks: bool) -> Sequence[ndarray]:
    info = np.zeros(a.shape[:-2], np.int32)
    try:
        return cholesky(a, upper=upper)[0], info
    except LinAlgError:  # NumPy does not say which matrix failed, or where
        potrf, factors = routine("potrf", doubled(a)), np.empty_like(a)
    for member in np.ndindex(info.shape):
        factors[member], failed = potrf(a[member], lower=not upper)
        is_nan = np.isnan(factors[member].diagonal()[: failed or None])
        info[member] = is_nan.argmax() + 1 if is_nan.any() else failed
    return factors, refuse_failures(info, checks)


def cholesky_solve(factor: ndarray, b: ndarray, *, checks: bool) -> Sequence[ndarray]:
    factor = distinct(factor)
    refuse_failures(np.linalg.diagonal(factor) == 0, checks)
    (halfway,) = solve_triangular(factor, b, upper=False, unit=False)
    return solve_triangular(factor.conj().mT, halfway, upper=True, unit=False)


def _as_one_system(solver: Callable[[ndarray, ndarray], ndarray], a: ndarray, b: ndarray) -> ndarray:
    """Solve a batch that shares one matrix, with all its right-hand sides side by side."""
    if b.ndim == 2:
        return solver(a, b)
    columns = np.moveaxis(b, -2, 0)
    solved = solver(a.reshape(a.shape[-2:]), columns.reshape(len(columns), math.prod(columns.shape[1:])))
    return np.moveaxis(solved.reshape(columns.shape), 0, -2)


def _is_one_matrix(a: ndarray) -> bool:
    return math.prod(a.shape[:-2]) == 1


def _unless_singular(function: Callable[[ndarray], ndarray], a: ndarray, checks: bool) -> Sequence[ndarray]:
    try:
        return [function(a)]
    except LinAlgError:
        if checks:
            raise
    return _nan_where(np.asarray(np.linalg.slogdet(a).sign == 0), lambda a: [function(a)], a)


def solve(a: ndarray, b: ndarray, *, checks: bool) -> Sequence[ndarray]:
    def solved(a: ndarray) -> ndarray:
        return _as_one_system(np.linalg.solve, a, b) if _is_one_matrix(a) else np.linalg.solve(a, b)

    return _unless_singular(solved, distinct(a), checks)


def inverse(a: ndarray, *, checks: bool) -> Sequence[ndarray]:
    return _unless_singular(np.linalg.inv, a, checks)


def solve_triangular(a: ndarray, b: ndarray, *, upper: bool, unit: bool) -> Sequence[ndarray]:
    a = distinct(a)
    if b.size and _is_one_matrix(a):
        from scipy.linalg import get_blas_funcs

        trsm = get_blas_funcs("trsm", (a,))
        return [_as_one_system(lambda a, b: trsm(1, a, b, lower=not upper, diag=unit), a, b)]
    x = b.copy()
    if x.size:
        _substitute(a, x, upper, unit)
    return [x]


def _substitute(a: ndarray, x: ndarray, upper: bool, unit: bool) -> None:
    """Solve in place, by halves, for the whole batch at once. NumPy and SciPy have no batched routine for it."""
    half = a.shape[-1] // 2
    if half:
        first, second = (slice(half, None), slice(half)) if upper else (slice(half), slice(half, None))
        _substitute(a[..., first, first], x[..., first, :], upper, unit)
        x[..., second, :] -= a[..., second, first] @ x[..., first, :]
        _substitute(a[..., second, second], x[..., second, :], upper, unit)
    elif not unit:
        x /= a


def determinant(a: ndarray) -> Sequence[ndarray]:
    return [np.linalg.det(a)]


def log_determinant(a: ndarray) -> Sequence[ndarray]:
    sign, magnitude = np.linalg.slogdet(a)
    return sign if np.iscomplexobj(a) else np.where(np.isnan(magnitude), 0, sign), magnitude


def _products_of_others(x: ndarray) -> ndarray:
    """For each element, the product of the rest of its row, with no division."""
    before, after = np.ones_like(x), np.ones_like(x)
    before[..., 1:] = np.cumprod(x[..., :-1], -1)
    after[..., :-1] = np.cumprod(x[..., :0:-1], -1)[..., ::-1]
    return before * after


def _diagonalized(a: ndarray) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """`u, s, v, phase`, where `u.mT @ a @ v.mT` is `diag(s)`, and the cofactors are `phase * u @ those of s @ v`."""
    u, s, vh = _on_finite(np.linalg.svd, a)
    return u.conj(), s, vh.conj(), np.asarray(np.linalg.det(u) * np.linalg.det(vh))[..., None, None]


def cofactors(a: ndarray) -> Sequence[ndarray]:
    a = doubled(a)
    scale = np.asarray(np.linalg.det(a))
    # The errors of the two factors cancel even next to a singular matrix (Stewart, "On the adjugate matrix", 1998).
    result = scale[..., None, None] * inverse(a, checks=False)[0].mT
    failed = (abs(scale) < np.finfo(scale.dtype).tiny) | ~np.isfinite(result).all((-2, -1))
    if failed.any():
        u, s, v, phase = _diagonalized(a[failed])
        result[failed] = phase * (u * _products_of_others(s)[..., None, :]) @ v
    return [result]


def change_of_cofactors(a: ndarray, direction: ndarray) -> Sequence[ndarray]:
    u, s, v, phase = _diagonalized(doubled(distinct(a)))
    rotated = u.mT @ direction @ v.mT
    is_diagonal = np.eye(a.shape[-1], dtype=bool)
    # Entry (i, j) is the product of all singular values but those two.
    minors = np.where(is_diagonal, 0, _products_of_others(np.where(is_diagonal, 1, s[..., None, :])))
    change = np.where(is_diagonal, minors @ np.linalg.diagonal(rotated)[..., None], -minors * rotated.mT)
    return [phase * u @ change @ v]
