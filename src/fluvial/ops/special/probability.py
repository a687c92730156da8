"""The functions of the normal distribution and of entropy, and zeta."""

from __future__ import annotations

import math

from fluvial.core.tensor import Tensor
from fluvial.ops.forms import with_out
from fluvial.ops.maths.arguments import as_wide_floats, operands
from fluvial.ops.special.forms import of_each
from fluvial.primitives.special import gamma, probability

__all__ = ["entr", "erfcx", "log_ndtr", "ndtr", "ndtri", "xlog1py", "zeta"]

entr = of_each("entr", probability.entr, "`-x log x`, or its limit,", "0, 0.5", "0.0000, 0.3466")
erfcx = of_each("erfcx", probability.erfcx, "`exp(x²) erfc(x)`, without overflow,", "100", "0.0056")
log_ndtr = of_each("log_ndtr", probability.log_ndtr, "The logarithm of `ndtr`", "-20", "-203.9172")
ndtri = of_each("ndtri", probability.ndtri, "The inverse of `ndtr`", "0.975", "1.9600")


@with_out
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution's mass below each element. It keeps its precision in the left tail.

    >>> ndtr(flow.tensor([-8.0]))
    tensor([6.2210e-16])
    """
    x, dtype = as_wide_floats(input)
    return (probability.erfc(x * -math.sqrt(0.5)) * 0.5).to(dtype)


@with_out
def xlog1py(input: Tensor | float, other: Tensor | float) -> Tensor:
    """`input * log1p(other)`, but 0 where `input` is 0, unless `other` is NaN.

    >>> xlog1py(flow.tensor([0.0, 2.0]), flow.tensor([-1.0, 9.0]))
    tensor([0.0000, 4.6052])
    """
    return probability.xlog1py(*operands(input, other))


@with_out
def zeta(input: Tensor | float, other: Tensor | float) -> Tensor:
    """Hurwitz's zeta function: the sum of `(other + k) ** -input` from k = 0 up. Only `other` can be differentiated.

    >>> zeta(flow.tensor([2.0]), 1)
    tensor([1.6449])
    """
    return gamma.zeta(*operands(input, other))
