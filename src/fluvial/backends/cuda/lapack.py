"""The factorizations that CuPy has, by the names of their twins on the host.

Singular and non-finite matrices are left to those, which know what each should give or raise.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_ROUTINES: dict[str, Callable[..., Sequence[Any]]] = {
    "inverse": lambda linalg, a, checks: [linalg.inv(a)],
    "solve": lambda linalg, a, b, checks: [linalg.solve(a, b)],
    "determinant": lambda linalg, a: [linalg.det(a)],
    "log_determinant": lambda linalg, a: linalg.slogdet(a),
    "cholesky": lambda linalg, a, upper: [_adjoint(linalg.cholesky(_adjoint(a))) if upper else linalg.cholesky(a)],
    "qr": lambda linalg, a, full: linalg.qr(a, "complete" if full else "reduced"),
    "r_of_qr": lambda linalg, a: [linalg.qr(a, "r")],
    "svd": lambda linalg, a, full: linalg.svd(a, full),
    "singular_values": lambda linalg, a: [linalg.svd(a, compute_uv=False)],
    "eigh": lambda linalg, a, upper: linalg.eigh(a, "U" if upper else "L"),
    "eigenvalues": lambda linalg, a, upper: [linalg.eigvalsh(a, "U" if upper else "L")],
}


def _adjoint(a: Any) -> Any:
    return a.conj().swapaxes(-2, -1)


def factorize(name: str, count: int, named: dict[str, Any], xp: Any, *arrays: Any) -> bool:
    """The first `count` arrays are the results. Returns whether it has filled them."""
    if name not in _ROUTINES or not all(x.size and xp.isfinite(x).all() for x in arrays[count:]):
        return not any(x.size for x in arrays[:count])
    try:
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            computed = _ROUTINES[name](xp.linalg, *arrays[count:], **named)
    except np.linalg.LinAlgError:
        return False
    for out, values in zip(arrays, computed):
        out[...] = values
    return all(xp.isfinite(values).all() for values in computed)
