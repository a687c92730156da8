"""Pointwise trigonometry, circular and hyperbolic."""

from __future__ import annotations

import math

from fluvial.core.tensor import Tensor, tensor_argument
from fluvial.ops.arguments import check_real
from fluvial.ops.forms import pointwise, synonym, unary_op
from fluvial.primitives import transcendental, trigonometry

__all__ = [
    "acos", "acosh", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan",
    "atan2", "atanh", "cos", "cosh", "deg2rad", "hypot", "rad2deg", "sin", "sinc", "sinh", "tan", "tanh",
]  # fmt: skip

_function = unary_op(__name__)

sin = _function("sin", transcendental.sin, "The sine", "1", "0.8415")
cos = _function("cos", transcendental.cos, "The cosine", "1", "0.5403")
tan = _function("tan", trigonometry.tan, "The tangent", "1", "1.5574")
asin = _function("asin", trigonometry.asin, "The inverse sine", "1", "1.5708")
acos = _function("acos", trigonometry.acos, "The inverse cosine", "-1", "3.1416")
atan = _function("atan", trigonometry.atan, "The inverse tangent", "1", "0.7854")
sinh = _function("sinh", trigonometry.sinh, "The hyperbolic sine", "1", "1.1752")
cosh = _function("cosh", trigonometry.cosh, "The hyperbolic cosine", "1", "1.5431")
tanh = _function("tanh", transcendental.tanh, "The hyperbolic tangent", "1", "0.7616")
asinh = _function("asinh", trigonometry.asinh, "The inverse hyperbolic sine", "1", "0.8814")
acosh = _function("acosh", trigonometry.acosh, "The inverse hyperbolic cosine", "2", "1.3170")
atanh = _function("atanh", trigonometry.atanh, "The inverse hyperbolic tangent", "0.5", "0.5493")
sinc = _function("sinc", trigonometry.sinc, "`sin(πx) / πx`, or its limit,", "0, 0.5", "1.0000, 0.6366")


@pointwise()
def atan2(input: Tensor, other: Tensor) -> Tensor:
    """The angle of the point `(other, input)`, from -π to π. At the origin its derivatives are 0.

    >>> atan2(flow.tensor([1.0]), flow.tensor([-1.0]))
    tensor([2.3562])
    """
    tensor_argument(input), tensor_argument(other)
    return trigonometry.atan2(input, other)


@pointwise()
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """`sqrt(input² + other²)`, without overflow. At the origin its derivatives are 0.

    >>> hypot(flow.tensor([3e30]), flow.tensor([4e30]))
    tensor([5.0000e+30])
    """
    tensor_argument(input), tensor_argument(other)
    return trigonometry.hypot(input, other)


@pointwise()
def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians.

    >>> deg2rad(flow.tensor([180]))
    tensor([3.1416])
    """
    check_real(input)
    return input * (math.pi / 180)


@pointwise()
def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees.

    >>> rad2deg(flow.tensor([1]))
    tensor([57.2958])
    """
    check_real(input)
    return input * (180 / math.pi)


arcsin, arccos, arctan = synonym(asin, "arcsin"), synonym(acos, "arccos"), synonym(atan, "arctan")
arcsinh, arccosh, arctanh = synonym(asinh, "arcsinh"), synonym(acosh, "arccosh"), synonym(atanh, "arctanh")
arctan2 = synonym(atan2, "arctan2")
