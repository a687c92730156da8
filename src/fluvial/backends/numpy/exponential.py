"""The matrix exponential of a whole batch at once, by scaling and squaring. SciPy's takes one matrix at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from fluvial.backends.numpy.lapack import doubled

_TERMS, _GROUP = 20, 4  # up to a norm of 1, the next term is below 1e-18


def _series(a: ndarray) -> ndarray:
    """Taylor's series by Paterson and Stockmeyer's scheme, which takes seven products."""
    square = a @ a
    powers, stride = (np.eye(a.shape[-1]), a, square, square @ a), square @ square
    total = None
    for first in reversed(range(0, _TERMS, _GROUP)):
        group = sum(power * (1 / math.factorial(degree)) for degree, power in enumerate(powers, first))
        total = group if total is None else group + total @ stride
    return np.asarray(total)


def exponential(a: ndarray, *, core: int) -> Sequence[ndarray]:
    if not a.size or a.shape[-1] == 1:
        return [np.exp(a)]
    x = doubled(a).reshape(-1, *a.shape[-2:])
    sizes = abs(x[:, :core, :core])
    norms = np.minimum(sizes.sum(-1).max(-1), sizes.sum(-2).max(-1))
    halvings = np.frexp(norms)[1].clip(0)
    x = _series(x * np.where(np.isfinite(norms), 0.5**halvings, np.nan)[:, None, None])
    for done in range(halvings.max()):
        chosen = slice(None) if done < halvings.min() else halvings > done
        x[chosen] = x[chosen] @ x[chosen]
    return [x.reshape(a.shape)]
