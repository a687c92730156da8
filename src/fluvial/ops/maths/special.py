"""The special functions that are tensors' methods too. `fluvial.special` has the rest."""

from __future__ import annotations

import math

from fluvial.core.errors import error, published
from fluvial.core.tensor import Tensor, method, tensor_argument
from fluvial.ir import dtypes
from fluvial.ops.arguments import integer, real_number
from fluvial.ops.creation import shaped_like
from fluvial.ops.forms import in_place, pointwise, unary_op, with_out
from fluvial.ops.maths.arguments import as_wide_floats, operands
from fluvial.primitives import transcendental
from fluvial.primitives.creation import flat_indices
from fluvial.primitives.logic import choose
from fluvial.primitives.special import bessel, gamma, probability

__all__ = [
    "digamma", "erf", "erfc", "erfinv", "i0", "igamma", "igammac", "lgamma", "logit", "mvlgamma", "polygamma", "xlogy",
]  # fmt: skip

_function = unary_op(__name__)
_MOST_DIMENSIONS = 2**24  # of `mvlgamma`, which has a term for each

erf = _function("erf", transcendental.erf, "The error function", "1", "0.8427")
erfc = _function("erfc", probability.erfc, "`1 - erf`, without cancellation,", "5", "1.5375e-12")
erfinv = _function("erfinv", probability.erfinv, "The inverse error function", "0.5", "0.4769")
lgamma = _function("lgamma", gamma.lgamma, "The logarithm of the gamma function's magnitude", "4", "1.7918")
digamma = _function("digamma", gamma.digamma, "The derivative of `lgamma`", "1", "-0.5772")
i0 = _function("i0", bessel.bessel_i(0, False), "The modified Bessel function I₀", "1", "1.2661")


@with_out
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`-th derivative of `digamma`.

    >>> polygamma(1, flow.tensor([1.0]))
    tensor([1.6449])
    """
    n = integer(n, "n")
    if n < 0:
        raise error(RuntimeError, f"the order `n` cannot be negative, but got {n}.")
    return gamma.polygamma_of_order(n)(input)


def _polygamma(input: Tensor, n: int) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    return polygamma(n, input)


published(_polygamma, "polygamma")
method(in_place(_polygamma))


@pointwise()
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function in `p` dimensions.

    >>> flow.mvlgamma(flow.tensor([2.0]), 2)
    tensor([0.4516])
    """
    p = integer(p, "p")
    if not 1 <= p <= _MOST_DIMENSIONS:
        raise error(RuntimeError, f"`p` must be from 1 to {_MOST_DIMENSIONS}, but got {p}.")
    if tensor_argument(input).dtype is dtypes.bool:
        raise error(RuntimeError, "expected numbers, but got booleans. Convert them with `to`.")
    x = input if input.is_floating_point() else as_wide_floats(input)[0]
    halves = flat_indices(shaped_like(x, (p,))).to(x.dtype) / 2
    return lgamma(x.unsqueeze(-1) - halves).sum(-1, dtype=x.dtype) + p * (p - 1) / 4 * math.log(math.pi)


@pointwise()
def igamma(input: Tensor, other: Tensor) -> Tensor:
    """The regularized lower incomplete gamma function of order `input`. Only `other` can be differentiated.

    >>> flow.igamma(flow.tensor([1.0]), flow.tensor([1.0]))
    tensor([0.6321])
    """
    return gamma.igamma(input, other)


@pointwise()
def igammac(input: Tensor, other: Tensor) -> Tensor:
    """`1 - igamma(input, other)`, without cancellation.

    >>> flow.igammac(flow.tensor([1.0]), flow.tensor([50.0]))
    tensor([1.9287e-22])
    """
    return gamma.igammac(input, other)


@pointwise()
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, the input is first limited to [eps, 1 - eps].

    >>> logit(flow.tensor([0.0, 0.5]), eps=0.1)
    tensor([-2.1972,  0.0000])
    """
    if eps is None or (eps := real_number(eps, "eps")) < 0:
        return probability.logit(input)
    x, dtype = as_wide_floats(input)
    return probability.logit(choose(x < eps, eps, choose(x > 1 - eps, 1 - eps, x))).to(dtype)


@pointwise()
def xlogy(input: Tensor | float, other: Tensor | float) -> Tensor:
    """`input * log(other)`, but 0 where `input` is 0, unless `other` is NaN.

    >>> xlogy(flow.tensor([0.0, 2.0]), flow.tensor([0.0, 10.0]))
    tensor([0.0000, 4.6052])
    """
    return probability.xlogy(*operands(input, other))
