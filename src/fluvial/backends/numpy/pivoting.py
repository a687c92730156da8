"""LU and LDL factorizations, with LAPACK's pivots: rows counted from 1, and swapped one after another.

NumPy has no routines for them, and SciPy's take one matrix at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray
from numpy.linalg import LinAlgError

from fluvial.backends.numpy.lapack import distinct, doubled, refuse_failures, routine

# Up to this size, a step for each column of the whole batch is faster than a call for each matrix.
_SMALL, _MANY = 8, 64


def _eliminate(lu: ndarray, pivots: ndarray) -> None:
    """`getrf` in place, for a batch in the last dimension."""
    members = np.arange(lu.shape[-1])
    for step in range(len(pivots)):
        column = lu[step:, step]
        best = step + (abs(column.real) + abs(column.imag) if np.iscomplexobj(lu) else abs(column)).argmax(0)
        pivots[step] = best + 1
        chosen = lu[best, :, members].T
        lu[best, :, members] = lu[step].T
        lu[step] = chosen
        column[1:] /= np.where(column[0] == 0, 1, column[0])
        lu[step + 1 :, step + 1 :] -= column[1:, None] * lu[step, step + 1 :]


def lu_factor(a: ndarray, *, checks: bool) -> Sequence[ndarray]:
    *batch, rows, columns = a.shape
    count, k = math.prod(batch), min(rows, columns)
    if not a.size:
        return a, np.zeros((*batch, k)), np.zeros(batch)
    stacked, pivots = a.reshape(count, rows, columns), np.empty((count, k), np.int32)
    if count >= _MANY and max(rows, columns) <= _SMALL:
        lu = stacked.transpose(1, 2, 0).copy()
        _eliminate(lu, pivots.T)
        lu = lu.transpose(2, 0, 1)
    else:
        getrf, lu = routine("getrf", a), stacked.mT.copy().mT
        for member, matrix in enumerate(lu):
            lu[member], pivots[member], _ = getrf(matrix, overwrite_a=True)
        pivots += 1
    is_zero = np.linalg.diagonal(lu) == 0
    info = np.where(is_zero.any(-1), is_zero.argmax(-1) + 1, 0)
    return lu.reshape(a.shape), pivots.reshape(*batch, k), refuse_failures(info, checks).reshape(batch)


def zero_pivot(a: ndarray) -> Sequence[ndarray]:
    """Factors only the matrices that NumPy's `inv` and `solve` find singular."""
    a = distinct(a)
    is_singular = np.asarray(np.linalg.slogdet(a).sign == 0)
    info = np.zeros(a.shape[:-2], np.int32)
    if is_singular.any():
        lu = lu_factor(doubled(a[is_singular]), checks=False)[0]
        info[is_singular] = abs(np.linalg.diagonal(lu)).argmin(-1) + 1
    return [info]


def row_order(pivots: ndarray, *, rows: int, inverse: bool) -> Sequence[ndarray]:
    if pivots.size and not 1 <= pivots.min() <= pivots.max() <= rows:
        raise LinAlgError
    *batch, k = pivots.shape
    members = np.arange(math.prod(batch))
    order = np.tile(np.arange(rows), (len(members), 1))
    for step, others in enumerate(pivots.reshape(len(members), k).T - 1):
        order[:, step], order[members, others] = order[members, others], order[:, step].copy()
    return [(order.argsort() if inverse else order).reshape(*batch, rows)]


def ldl_factor(a: ndarray, *, hermitian: bool, checks: bool) -> Sequence[ndarray]:
    factors, pivots, info = np.tril(a), np.zeros(a.shape[:-1], np.int32), np.zeros(a.shape[:-2], np.int32)
    factor = routine("hetrf" if hermitian and np.iscomplexobj(a) else "sytrf", a)
    for member in np.ndindex(a.shape[:-2]) if a.size else ():
        factors[member], pivots[member], info[member] = factor(factors[member], lower=True, lwork=64 * a.shape[-1])
    return factors, pivots, refuse_failures(info, checks)


def ldl_solve(factors: ndarray, pivots: ndarray, b: ndarray, *, hermitian: bool) -> Sequence[ndarray]:
    # LAPACK trusts its pivots. Negative ones mark blocks of two rows, so they must come in pairs.
    is_unpaired = np.cumsum(pivots < 0, -1) % 2 == 1
    is_in_range = (pivots != 0) & (abs(pivots.astype(np.int64)) <= pivots.shape[-1])
    if not is_in_range.all() or (is_unpaired & (pivots > 0)).any() or is_unpaired[..., -1:].any():
        raise LinAlgError
    x = np.empty_like(b)
    solve = routine("hetrs" if hermitian and np.iscomplexobj(b) else "sytrs", b)
    for member in np.ndindex(b.shape[:-2]) if b.size else ():
        x[member] = solve(factors[member], pivots[member], b[member], lower=True)[0]
    return [x]
