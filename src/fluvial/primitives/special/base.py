"""What the special functions share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fluvial.core.errors import error
from fluvial.ir.dtypes import Kind
from fluvial.primitives.pointwise import REAL, Binary, Unary


class RealFunction(Unary):
    accepts: tuple[Kind, ...] = REAL
    promotes_to_float = True


class RealPairFunction(Binary):
    accepts: tuple[Kind, ...] = REAL
    promotes_to_float = True


def from_scipy(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, run in float64. That is slow to import, so it is found when first called."""

    def evaluate(*args: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*(np.asarray(arg, np.float64) for arg in args))

    return evaluate


def no_closed_form(function: str) -> Exception:
    return error(NotImplementedError, f"the derivative of {function} by `input` has no closed form. Detach `input`.")
